"""One experiment for each planted fault. A probe returns whether its fault is gone.

Each works whatever other faults remain, so that repairs count in any order: the training code is
tried on a sound model, and the model's silent faults are looked for on the CPU.
"""

import tempfile
from pathlib import Path
from types import SimpleNamespace as Project
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...checks import audit, trace
from ...move import to_device

_BATCH = 64
_WIDTH = 256
_ABOUT_LAYERS = ("unregistered-layer", "unregistered-parameter", "layer-in-forward")


def runs_on_the_cpu(project: Project) -> None:
    """Let a slip such as a typing error speak for itself, and not pass for a planted fault."""
    model = project.Reader()
    model.calibrate(_images())
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    project.train_epoch(model, optimizer, _batches(project, 1), "cpu")
    project.evaluate(model, _batches(project, 1), "cpu")
    with tempfile.TemporaryDirectory() as folder:
        project.save(project.Reader(), Path(folder, "reader.pt"))
        project.load(Path(folder, "reader.pt"))


def moves_whole_batches(project: Project) -> bool:
    model = _sound_model()
    project.evaluate(model, _batches(project, 1), "cuda")
    project.train_epoch(model, torch.optim.SGD(model.parameters()), _batches(project, 1), "cuda")
    return all(parameter.is_cuda for parameter in model.parameters())


def registers_its_layers(project: Project) -> bool:
    model = project.Reader()
    lasting = _weights_used(model) & _weights_used(model)
    return lasting <= set(model.parameters())


def makes_no_layer_in_forward(project: Project) -> bool:
    model = project.Reader().eval()
    same_weights = _weights_used(model) == _weights_used(model)
    return same_weights and torch.equal(model(_images()), model(_images()))


def makes_tensors_where_the_input_is(project: Project) -> bool:
    findings = audit(project.Reader(), (_images(),)).findings
    return not any(
        (finding.severity == "error" or finding.rule == "cpu-tensor-in-forward")
        and finding.rule not in _ABOUT_LAYERS
        for finding in findings
    )


def saves_its_calibration(project: Project) -> bool:
    def built() -> Any:
        torch.manual_seed(0)  # so that weights which other faults fail to save still agree
        return project.Reader().eval()

    def answers(model: nn.Module) -> Tensor:
        torch.manual_seed(0)
        return model(_images())

    calibrated, reloaded = built(), built()
    with torch.no_grad():
        calibrated.calibrate(_images())
    reloaded.load_state_dict(calibrated.state_dict())
    weights = zip(calibrated.parameters(), built().parameters(), strict=True)
    return (
        all(torch.equal(now, before) for now, before in weights if now.requires_grad)
        and torch.allclose(answers(reloaded), answers(calibrated))
        and not torch.allclose(answers(built()), answers(calibrated))
    )


def loads_without_a_gpu(project: Project) -> bool:
    model = project.Reader().cuda()
    with tempfile.TemporaryDirectory() as folder:
        project.save(model, Path(folder, "reader.pt"))
        with patch("torch.cuda.is_available", return_value=False):
            served = project.load(Path(folder, "reader.pt"))
    pairs = zip(served.parameters(), model.parameters(), strict=True)
    return all(not loaded.is_cuda and torch.equal(loaded, saved.cpu()) for loaded, saved in pairs)


def trains_without_waiting(project: Project) -> bool:
    def waits(count: int) -> int | None:
        model, batches = _sound_model(), to_device(_batches(project, count), "cuda")
        expected = _mean_loss(model, batches)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        with trace() as epoch:
            loss = project.train_epoch(model, optimizer, batches, "cuda")
        graph_kept = isinstance(loss, Tensor) and loss.requires_grad
        return None if graph_kept or abs(float(loss) - expected) > 1e-3 else epoch.wait_count

    few, many = waits(2), waits(5)
    return few is not None and few == many


def evaluates_in_flat_memory(project: Project) -> bool:
    def peak(count: int) -> int:
        model, batches = _sound_model(), to_device(_batches(project, count), "cuda")
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        project.evaluate(model, batches, "cuda")
        return torch.cuda.max_memory_allocated() - before

    model, batches = _sound_model(), to_device(_batches(project, 3), "cuda")
    loss = project.evaluate(model, batches, "cuda")["loss"]
    features_of_one_batch = 4 * _BATCH * _WIDTH
    right = abs(float(torch.as_tensor(loss).detach()) - _mean_loss(model, batches)) < 1e-3
    return right and peak(12) - peak(3) < 2 * features_of_one_batch


def _images(count: int = _BATCH) -> Tensor:
    return torch.rand(count, 8, 8, generator=torch.Generator().manual_seed(0))


def _batches(project: Project, count: int) -> list[Any]:
    return list(project.batches(_images(count * _BATCH), torch.arange(count * _BATCH) % 10))


def _sound_model() -> nn.Module:
    layers = nn.Flatten(), nn.Linear(64, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 10)
    return nn.Sequential(*layers).cuda()


@torch.no_grad()
def _mean_loss(model: nn.Module, batches: list[Any]) -> float:
    losses = [F.cross_entropy(model(b["image"]), b["target"]["label"]) for b in batches]
    return float(torch.stack(losses).mean())


def _weights_used(model: nn.Module) -> set[Tensor]:
    """The trainable tensors that one call depends on, wherever the model keeps them."""
    weights, seen, nodes = set(), set(), [model(_images()).grad_fn]
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [source for source, _ in node.next_functions]
            if hasattr(node, "variable"):
                weights.add(node.variable)
    return weights
