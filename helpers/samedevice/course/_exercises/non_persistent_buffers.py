"""Sheet 04."""

from typing import Any

import torch
from torch import Tensor, nn

from .._checking import require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._registry import exercise


@exercise("04.1", "A non-persistent buffer moves, but is neither saved nor loaded.")
def restart(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "device of used.window": "Persistent or not, it is a registered buffer.",
        "keys saved": "Parameters are saved too. Which buffers are?",
        "restarted.calls": "If the checkpoint does not hold it, where does its value come from?",
        "restarted.frames": "It grew by the length of each batch. Is it in the checkpoint?",
        "a saved window is accepted": "Loading expects exactly the keys that saving writes.",
    }
    compare(prediction, experiment, nudges)


def _require_kept(model: nn.Module, size: int, what: str, largest_input: Tensor) -> None:
    """A constant of `size` numbers is in a buffer, or the answer does without it."""
    require(
        all(parameter.numel() < size for parameter in model.parameters()),
        f"{what} is a parameter, so it is saved and handed to optimizers. It is a constant.",
    )
    if any(buffer.numel() >= size for buffer in model.buffers()):
        return
    model.cuda()
    with probes.gpu_memory() as usage:
        probes.run(model, "cuda:0", largest_input)
    model.cpu()
    require(
        usage.peak < size,
        f"{what} is built in `forward`, so every call pays for that. Build it once, and keep it.",
    )


@exercise("04.2", "Save what came from data, and rebuild what came from a formula.")
def summariser(Summariser: Any) -> None:
    counts, tokens = torch.arange(1.0, 51.0), torch.randint(50, (4, 9))
    model = probes.build(Summariser, counts)
    output = probes.tour(model, tokens)
    _require_kept(model, 256 * 256, "The mask", torch.randint(50, (1, 256)))
    probes.require_parameters(
        model, 50 * 4, fewer="The words are learned.", more="Only the words are learned."
    )
    with step("reading `words`", "Keep that layer as it is."):
        expected = (model.words(tokens) / counts[tokens, None].sqrt()).cumsum(dim=1)
    require(probes.close(output, expected), "The model should compute what it did before.")

    with step("saving the model"):
        size = len(probes.saved(model.state_dict()).getvalue())
    require(
        size < 32 * 1024,
        f"The checkpoint takes {probes.kib(size)}, nearly all of it for something that "
        "`__init__` makes anyway.",
    )
    served = probes.reload(model, Summariser(torch.ones(50)))
    require(
        probes.close(probes.run(served, "cpu", tokens), expected),
        "A server built the model with placeholder word counts and loaded the checkpoint. It "
        "gives other answers: something that the code cannot rebuild was not saved.",
    )
    probes.require_in_parallel(model, expected, tokens)


def _stage(**constants: Tensor) -> nn.Module:
    stage = nn.BatchNorm1d(2)
    for name, constant in constants.items():
        stage.register_buffer(name, constant, persistent=False)
    return stage


def _pipeline() -> nn.Module:
    """Has a non-persistent `grid` at two depths, and a persistent one at a third."""
    model = _stage(grid=torch.ones(2))
    model.add_module("stages", nn.Sequential(_stage(grid=torch.ones(2), taps=torch.ones(3))))
    model.add_module("head", _stage())
    model.get_submodule("head").register_buffer("grid", torch.ones(2))
    return model


@exercise("04.3", "Forgive the keys that you know about, and stay strict about the rest.")
def old_checkpoints(load_old: Any) -> None:
    current = {key: value + 5 for key, value in _pipeline().state_dict().items()}
    old = {name: buffer + 5 for name, buffer in _pipeline().named_buffers()} | current
    for age, state in [("an old", old), ("a current", current)]:
        model, given = _pipeline().cuda(), dict(state)
        advice = "A model's non-persistent buffers can have any name, and be in any submodule."
        with step(f"loading {age} checkpoint", advice):
            load_old(model, given)
        require(set(given) == set(state), "Keys were removed from the caller's `state`.")
        for key, value in (dict(model.named_buffers()) | model.state_dict()).items():
            if key in current:
                require(probes.close(value, current[key]), f"`{key}` was not loaded.")
            else:
                require(
                    probes.close(value, torch.ones(value.shape)),
                    f"`{key}` is non-persistent, but took the old checkpoint's value, and with it "
                    "any damage.",
                )

    incomplete = {key: value for key, value in old.items() if key != "head.weight"}
    for fault, state in [
        ("lacks `head.weight`", incomplete),
        (
            "holds `tail.weight`, a layer that the model lacks,",
            old | {"tail.weight": torch.ones(2)},
        ),
    ]:
        require(
            probes.raises(load_old, _pipeline(), state),
            f"A checkpoint that {fault} loaded without an error. It belongs to another model, "
            "and nobody would find out.",
        )


@exercise("04.4", "No checkpoint restores a non-persistent buffer, so the code has to.")
def positions(Positions: Any, sinusoids: Any) -> None:
    model, x = probes.build(Positions, 20, 6), torch.randn(4, 7, 6)
    expected = x + sinusoids(20, 6)[:7]
    given = x.clone()
    probes.run(model, "cpu", given)
    require(torch.equal(given, x), "`forward` changed its input. Return a new tensor.")
    require(
        probes.close(probes.tour(model, x), expected),
        "For an input with 7 words, the output should be the input plus the table's first 7 rows.",
    )
    _require_kept(model, 20 * 6, "The table", x)
    require(not model.state_dict(), "The table is in the `state_dict`, though code can rebuild it.")

    for device in probes.TOUR:
        with step("building the layer on `meta`"), torch.device("meta"):
            model = Positions(20, 6)
        for buffer in model.to_empty(device=device).buffers():
            buffer.fill_(7)  # uninitialised memory can hold the right values by luck
        with step(f'calling `rebuild()` after `to_empty(device="{device}")`'):
            model.rebuild()
        for name, buffer in model.named_buffers():
            probes.require_tensor(buffer, device, f"After `rebuild()`, `{name}`")
        require(not model.state_dict(), "After `rebuild()`, the table is in the `state_dict`.")
        require(
            probes.close(probes.run(model, device, x), expected),
            f"After `to_empty` and `rebuild()` on {device}, the table does not hold its values.",
        )
