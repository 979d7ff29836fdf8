"""Sheet 08."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from ...simulator import simulate
from .._checking import DEVICE_ERROR, require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._registry import exercise


@exercise("08.1", "Files remember devices, and `load_state_dict` follows the model.")
def follow_the_tensors(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "loaded tensor": "No `map_location` was given. What does the file remember?",
        "new layer after loading": "Does loading replace the layer's tensors, or fill them?",
        "gradient after the move": "A gradient is held by its parameter.",
        "velocity after the move": "Does a layer know that it has an optimizer?",
        "velocity after reloading": "Loading puts each state next to its parameter.",
    }
    compare(prediction, experiment, nudges)


def _take_step(model: nn.Linear, optimizer: Any, x: Tensor) -> None:
    optimizer.zero_grad()
    model(x.to(model.weight.device)).square().mean().backward()
    optimizer.step()


@exercise("08.2", "Load to the CPU, move the model, and only then load the optimizer.")
def resume_elsewhere(resume: Any) -> None:
    original, batches = nn.Linear(3, 2).to("cuda:1"), torch.randn(3, 8, 3)
    optimizer = torch.optim.Adam(original.parameters(), lr=0.1)
    for x in batches[:2]:
        _take_step(original, optimizer, x)
    with probes.checkpoint_path() as path:
        torch.save({"model": original.state_dict(), "optimizer": optimizer.state_dict()}, path)
        _take_step(original, optimizer, batches[2])
        expected = original.weight.detach().cpu()
        for device in ("cuda:0", "cpu"):
            model = nn.Linear(3, 2)
            doing = f'resuming with device="{device}", on a machine with one GPU'
            advice = "The file remembers where its tensors were. This machine has no such device."
            with (
                simulate(1, explain=False),
                step(doing, advice, when="deserialize"),
                probes.gpu_memory() as usage,
            ):
                resumed = resume(model, path, device)
            require(
                device != "cpu" or usage.peak == 0,
                'With device="cpu", tensors were put on a GPU. Without one, that would fail.',
            )
            require(isinstance(resumed, torch.optim.Optimizer), "Return the optimizer.")
            probes.require_tensor(model.weight, device, "After resuming, the model's weight")
            advice = "The optimizer's state is not where the parameters are. When was it placed?"
            with step(f"taking the next step on {device}", advice, when=DEVICE_ERROR):
                _take_step(model, resumed, batches[2])
            require(
                probes.close(model.weight, expected),
                "The next step differs from that of a run that was never interrupted. Both the "
                "weights and the optimizer's state have to be restored.",
            )


def _network() -> nn.Module:
    encoder = nn.Sequential(OrderedDict(module=nn.Linear(2, 2)))
    layers = OrderedDict(attention_module=nn.Linear(2, 2), encoder=encoder, output=nn.Linear(2, 2))
    return nn.Sequential(layers)


@exercise("08.3", "Remove exactly the prefix, and let strict loading check your work.")
def the_prefix(load_weights: Any) -> None:
    source = _network().cuda()
    for origin, saver in [("a DataParallel wrapper", nn.DataParallel(source)), ("a model", source)]:
        model = _network()
        advice = "Only the wrapper's own prefix should go, and only if it is there."
        with step(f"loading a checkpoint that was saved from {origin}", advice):
            load_weights(model, saver.state_dict())
        for key, value in model.state_dict().items():
            require(
                probes.close(value, source.state_dict()[key]),
                f"From a checkpoint of {origin}, `{key}` was not loaded, and is still random.",
            )
    incomplete = {key: value for key, value in source.state_dict().items() if key != "output.bias"}
    require(
        probes.raises(load_weights, _network(), incomplete),
        "A checkpoint that lacks `output.bias` loaded without an error.",
    )


@exercise("08.4", "Shapes on `meta`, memory from `to_empty`, and values from the checkpoint.")
def load_once(load_large: Any) -> None:
    built_on = []

    def make_model() -> nn.Module:
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        built_on.append(next(model.parameters()).device)
        return model

    source = make_model()
    source(torch.randn(8, 4))
    state = source.state_dict()
    for device in probes.TOUR:
        built_on.clear()
        advice = "A tensor on `meta` has no values, so nothing can be copied out of it."
        with step(f"loading a model onto {device}", advice, when="meta"):
            model = load_large(make_model, {key: t.clone() for key, t in state.items()}, device)
        require(
            built_on and isinstance(model, nn.Sequential),
            "`load_large` should return the model that `make_model()` builds.",
        )
        for place in built_on:
            require(
                place.type == "meta",
                f"The model was first built on {place}, with memory and random values that the "
                "checkpoint then replaces.",
            )
        for key, value in model.state_dict().items():
            probes.require_tensor(value, device, f"`{key}`")
            require(
                probes.close(value, state[key]),
                f"`{key}` does not hold the checkpoint's values. Did it have memory to load them "
                "into, and did it keep that memory?",
            )
        require(all(p.requires_grad for p in model.parameters()), "The model cannot be trained.")
