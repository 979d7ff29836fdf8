"""Sheet 02."""

from typing import Any

import torch

from ... import checks
from .._checking import DEVICE_ERROR, require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._registry import exercise


@exercise("02.1", "A layer can be made on the spot only if it holds nothing.")
def harmless_layers(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "Softmax": "Does it hold any tensor?",
        "LayerNorm": "It has a scale and a shift. On which device does a new layer put them?",
        "LayerNorm, no affine": "Without its scale and shift, what is left to move?",
        "Linear, moved": "The device is right. What about the weights of the second call?",
        "MaxPool1d": "Its window size is a Python number. Does it hold any tensor?",
    }
    compare(prediction, experiment, nudges)


@exercise("02.2", "`__init__` makes the layers, and `forward` only calls them.")
def recommender(Recommender: Any) -> None:
    model, viewers, genres = probes.build(Recommender), torch.arange(24), torch.arange(24) % 12
    probes.require_parameters(
        model,
        30 * 8 + 12 * 8,
        fewer="A layer that is made during a call is new and random each time, and no optimizer "
        "or checkpoint ever sees it.",
        more="Keep the sizes: 30 viewers and 12 genres, 8 numbers each.",
    )
    scores = probes.tour(model, viewers, genres)
    require(scores.shape == (24,), "The model should give one score for each viewer and film.")
    probes.require_gradients(model, viewers, genres)
    require(
        not probes.close(probes.run(model.train(), "cpu", viewers, genres), scores),
        "In training mode the scores are those of eval mode, so the dropout is gone. Keep it, in "
        "a form that `.train()` and `.eval()` can switch.",
    )


@exercise("02.3", "A model has to be complete before anyone moves it or makes its optimizer.")
def heartbeat(Heartbeat: Any) -> None:
    model, recordings = probes.build(Heartbeat), torch.randn(6, 1, 32)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    output = probes.run(model, "cpu", recordings)
    require(output.shape == (6, 3), "The model should give three scores for each recording.")
    optimized = {id(parameter) for parameter in optimizer.param_groups[0]["params"]}
    for name, parameter in model.named_parameters():
        require(
            id(parameter) in optimized,
            f"`{name}` appeared during the first call, after the optimizer was made, so it is "
            "never updated.",
        )
    probes.require_parameters(
        model,
        (4 * 5 + 4) + (4 * 28 * 3 + 3),
        fewer="Both the filters and the head must be trained.",
        more="Keep the filters, and one linear layer for the head.",
    )
    probes.require_gradients(model, recordings)
    scores = probes.tour(model, recordings)
    require(
        probes.close(probes.run(probes.reload(model, Heartbeat()), "cpu", recordings), scores),
        "A new model that loads the checkpoint gives other scores.",
    )


@exercise("02.4", "The copies grow with the batch, and the saving with the table.")
def catalogue(Catalogue: Any) -> None:
    model, ids = probes.build(Catalogue), torch.tensor([3, 19_999, 3, 250])
    with step("reading `products` and `scorer`", "Keep those two layers as they are."):
        table_bytes = model.products.weight.nbytes
        expected = model.scorer(model.products(ids)).detach()

    for device in probes.TOUR:
        with step(f'calling `place("{device}")`'), probes.gpu_memory() as usage:
            model.place(device)
        require(
            usage.peak < table_bytes and not model.products.weight.is_cuda,
            f"`place` put {probes.kib(usage.peak)} on the GPU, the whole table included. It does "
            "not fit there, even if it comes straight back.",
        )
        probes.require_tensor(model.scorer.weight, device, f'After `place("{device}")`, `scorer`')

        advice = "The table is on the CPU and the scorer is not, so something has to cross."
        with (
            step(f"scoring with the scorer on {device}", advice, when=DEVICE_ERROR),
            checks.trace() as call,
        ):
            scores = model(ids)
        probes.require_tensor(scores, device, f"With the scorer on {device}, the output")
        require(
            call.bytes_copied <= len(ids) * 16 * 4,
            f"Scoring {len(ids)} products copied {call.bytes_copied:,} bytes. Their rows have "
            f"only {len(ids) * 16 * 4}.",
        )
        require(probes.close(scores, expected), "The output should be `scorer` of the ids' rows.")

        model.zero_grad()
        with step("running backward"):
            scores.sum().backward()
        require(
            model.products.weight.grad is not None,
            "The table gets no gradient. `.to()` passes gradients back, but `.detach()`, `.data` "
            "and `no_grad` do not.",
        )
