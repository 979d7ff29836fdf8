"""Sheet 09."""

import gc
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from ... import checks
from .._checking import require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._registry import exercise


@exercise("09.1", "A kept tensor holds its graph and its whole storage.")
def cost_of_keeping(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "mean": "You could still call backward on it. What would that need?",
        "mean, on the CPU": "Gradients can travel back through a copy.",
        "mask": "Can a gradient flow through a comparison? How large is the result itself?",
        "row, detached": "Indexing a row copies nothing. Whose memory does the row use?",
        "row, detached and cloned": "It has 1,024 numbers of its own, at 4 bytes each.",
    }
    gc.collect()  # now, and not while the experiment measures
    compare(prediction, experiment, nudges)


@exercise("09.2", "A stored loss holds its graph, on whichever device the number is.")
def hardest(hardest_batch: Any) -> None:
    model = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 8)).cuda()
    peaks = []
    for count, worst in [(4, 2), (40, 17)]:
        batches = [torch.randn(64, 8) * (5 if at == worst else 1) for at in range(count)]
        call = partial(hardest_batch, model, batches, "cuda:0")
        with probes.gpu_memory() as usage:
            found = probes.require_model_stays(model, "cuda:0", call, f"trying {count} batches")
        require(
            probes.close(found, worst),
            f"Batch {worst} of {count} is rebuilt worst, but the function returned {found!r}.",
        )
        peaks.append(usage.peak)
    require(
        peaks[1] <= peaks[0] + 40 * 4096,  # a loss may hold its 2 KiB of terms; activations take 64
        f"4 batches need {probes.kib(peaks[0])} of the GPU, and 40 need {probes.kib(peaks[1])}. "
        "Something that is kept for each batch still holds that batch's activations.",
    )
    require(
        torch.is_grad_enabled() and all(p.requires_grad for p in model.parameters()),
        "The memory is flat, but gradients are left switched off, so the caller cannot train.",
    )


@exercise("09.3", "A slice is a view of the whole. To keep a part, copy it.")
def search_index(build_index: Any) -> None:
    encoder = nn.Sequential(nn.Embedding(50, 16), nn.LogSoftmax(dim=1)).cuda()  # mixes the words
    tokens = torch.randint(50, (30, 8, 128), device="cuda")
    with step("indexing 30 batches"), probes.gpu_memory() as usage, checks.trace() as call:
        index = build_index(encoder, list(tokens))
    probes.require_tensor(index, "cuda:0", "The index")
    require(
        probes.close(index, encoder(tokens.flatten(0, 1))[:, 0]),
        "The index should have one row for each document: the vector of its first word, "
        "when the encoder reads the whole document.",
    )
    require(not index.requires_grad, "The index carries a graph. Keep `no_grad`.")
    one_batch = 8 * 128 * 16 * 4
    require(
        usage.peak <= 4 * one_batch,
        f"The index takes {probes.kib(index.nbytes)} and one batch's output "
        f"{probes.kib(one_batch)}, but building it needed {probes.kib(usage.peak)}. Each entry of "
        "the list still holds the whole output that it was cut from.",
    )
    require(
        call.copy_count == 0,
        "The memory is fine, but the vectors make a round trip to the host, with a wait for each "
        "batch. They can get memory of their own without leaving the GPU.",
    )


@exercise("09.4", "Backward frees a part's activations, so call it once for each part.")
def accumulation(accumulate: Any) -> None:
    model = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2)).cuda()
    x, y = torch.randn(1000, 4, device="cuda"), torch.randn(1000, 2, device="cuda")
    y[-40:] += 5  # so that the last part's weight matters
    with probes.gpu_memory() as whole:
        expected = F.mse_loss(model(x), y)
        expected.backward()
    gradients = [torch.as_tensor(parameter.grad).clone() for parameter in model.parameters()]
    sizes: list[int] = []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))

    for rows in (100, 96):
        model.zero_grad()
        sizes.clear()
        call = partial(accumulate, model, x, y, rows)
        with probes.gpu_memory() as usage:
            loss = probes.require_model_stays(
                model, "cuda:0", call, f"taking {rows} rows at a time"
            )
        largest = max(sizes, default=0)
        require(largest <= rows, f"With rows={rows}, the model was given {largest} rows at once.")
        require(
            usage.peak <= whole.peak / 4,
            f"Parts of {rows} rows needed {probes.kib(usage.peak)}, and all 1,000 at once need "
            f"{probes.kib(whole.peak)}. Earlier parts' activations are still alive.",
        )
        require(
            all(map(probes.close, (p.grad for p in model.parameters()), gradients)),
            f"With 1,000 samples and rows={rows}, the gradients are not those of the whole batch. "
            "Each sample should count 1/1,000, whichever part it is in.",
        )
        require(probes.close(loss, expected), "Return the mean loss of the whole batch.")
        require(not getattr(loss, "requires_grad", False), "The returned loss still has a graph.")

    accumulate(model, x, y, 500)
    require(
        probes.close(model.get_parameter("0.weight").grad, 2 * gradients[0]),
        "Like `backward()`, it should add to the gradients that are there. Zeroing them is the "
        "caller's decision.",
    )
