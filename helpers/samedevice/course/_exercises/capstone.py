"""Sheet 10."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .._checking import require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._registry import exercise
from ._suspects import FAULTY, SOUND, Batch, Sound


def _batch() -> Batch:
    return {
        "readings": torch.randn(6, 60, 4).pin_memory(),
        "site": (torch.arange(6) % 5).pin_memory(),
        "label": torch.randint(2, (6,)).pin_memory(),
        "name": [f"turbine {number}" for number in range(6)],
    }


@exercise("10.1", "That a model runs on a CPU says little about it.")
def symptoms(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "runs on the CPU": "With everything on one device, what could raise?",
        "runs on a GPU": "Is every tensor in `forward` registered, or made on the right device?",
        "same answer twice": "Is anything random made during the call?",
        "attributes saved": "Which are registered, and which of those are persistent?",
    }
    compare(prediction, experiment, nudges)


@exercise("10.2", "Every tensor is now a parameter, a saved buffer or a rebuilt one.")
def the_model(Turbine: Any) -> None:
    spread, batch = torch.tensor([0.5, 2.0, 4.0, 9.0]), _batch()
    model = probes.build(Turbine, spread.clone())
    probes.move(model, "cuda:0")
    probes.run(model, "cuda:0", batch)
    probes.move(model, "cpu")
    scores = probes.tour(model, batch)
    probes.require_parameters(
        model,
        (4 * 8 + 8) + (8 * 8 + 8) + 5 * 8 + (8 * 2 + 2),
        fewer="The two blocks, the sites' embedding and the head are all learned.",
        more="Only the two blocks, the sites' embedding and the head are learned.",
    )
    probes.require_gradients(model, batch)

    with step("reading `blocks` and `head`", "Keep those two names, and one `nn.Embedding`."):
        (sites,) = (layer for layer in model.modules() if isinstance(layer, nn.Embedding))
        scaled = (batch["readings"] / spread).transpose(1, 2)
        x = F.avg_pool1d(scaled, 5, stride=1, padding=2).transpose(1, 2)
        for block in model.blocks:
            x = block(x).tanh()
        expected = model.head(torch.linspace(0, 1, 60).softmax(dim=0) @ x + sites(batch["site"]))
    require(probes.close(scores, expected), "The model no longer computes what it was meant to.")
    probes.require_in_parallel(model, expected, batch)

    served = probes.reload(model, Turbine(torch.ones(4)))
    require(
        probes.close(probes.run(served, "cpu", batch), expected),
        "A server built the model with a placeholder for `spread` and loaded the checkpoint. It "
        "gives other scores, and no error.",
    )
    learned = dict(model.named_parameters())
    for key, value in model.state_dict().items():
        require(
            key in learned or value.numel() <= len(spread),
            f"The checkpoint holds `{key}`, which the code can rebuild.",
        )


@exercise("10.3", "One wait an epoch, and a checkpoint that loads anywhere or says why not.")
def training_and_serving(train_epoch: Any, save: Any, serve: Any) -> None:
    for device in probes.TOUR:
        _check_epoch(train_epoch, device)
    model = Sound().cuda()
    for what, saver in [("a model", model), ("a DataParallel wrapper", nn.DataParallel(model))]:
        with probes.checkpoint_path() as path:
            with step(f"saving {what}", "`save` gets a wrapped model in some runs only."):
                save(saver, path)
            require(model.head.weight.is_cuda, "`save` moved the model, which is still training.")
            with step(f"serving the checkpoint of {what}"), probes.gpu_memory() as usage:
                served = serve(Sound(), path)
            require(usage.peak == 0, "`serve` put tensors on a GPU, and the server has none.")
            require(isinstance(served, Sound), "`serve` should return the model that it was given.")
            require(
                probes.close(served.head.weight, model.head.weight),
                f"From the checkpoint of {what}, the served model got no weights, and nothing "
                "said so. Compare the file's keys with the model's.",
            )
    with probes.checkpoint_path() as path:
        save(nn.Linear(4, 2), path)
        require(
            probes.raises(serve, Sound(), path),
            "The checkpoint of a quite different model loaded without an error.",
        )


def _check_epoch(train_epoch: Any, device: str) -> None:
    model, batches = Sound(), [_batch() for _ in range(12)]
    twin, losses = deepcopy(model), []
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.5)
    for batch in batches:
        optimizer.zero_grad()
        losses.append(F.cross_entropy(twin(batch), batch["label"]))
        losses[-1].backward()
        optimizer.step()

    in_use: list[int] = []
    model.register_forward_pre_hook(lambda *_: in_use.append(torch.cuda.memory_allocated(0)))
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.5)
    call = partial(train_epoch, model, optimizer, batches, device)
    doing = f"training on {len(batches)} batches on {device}"
    with probes.waiting_at_most(1, doing, "Copies to the GPU count too."):
        mean = probes.require_model_stays(model, device, call, doing)
    require(probes.close(model.head.weight, twin.head.weight), "Take one step for each batch.")
    require(
        isinstance(mean, float) and probes.close(mean, torch.stack(losses).mean()),
        "`train_epoch` should return the mean of the batches' losses, as a Python float.",
    )
    require(
        in_use[-1] - in_use[2] < 2 * batches[0]["readings"].nbytes,
        "The GPU's memory grows with every batch. Are the moved batches being kept?",
    )


@exercise("10.4", "That test needs no GPU, so it can run on every change.", gpus=1)
def the_guard(guard: Any) -> None:
    batch = _batch()
    del batch["name"]  # DataParallel does not split it, and a strict test may rightly object
    for Model in SOUND:
        advice = "A test that fails on sound code is soon switched off."
        with step(f"guarding a sound model, which has {Model.has}", advice):
            guard(Model, dict(batch))
    missed = [Model.has for Model in FAULTY if not probes.raises(guard, Model, dict(batch))]
    require(
        not missed,
        f"Your test caught {len(FAULTY) - len(missed)} of {len(FAULTY)} faulty models. It raised "
        "nothing for a model with:" + "".join(f"\n  - {fault}" for fault in missed),
    )
