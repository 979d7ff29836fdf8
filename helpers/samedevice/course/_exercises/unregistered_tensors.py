"""Sheet 01."""

from typing import Any

import torch

from .._checking import require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._registry import exercise


@exercise("01.1", "A module moves and saves what is registered, and nothing else.")
def who_moves(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "words": "An embedding is a module. What does assigning a module to `self` do?",
        "prior": "Does `requires_grad=True` put a tensor on one of the module's three lists?",
        "counts": "Buffers are one of the module's three lists.",
        "totals": "Does a move change a buffer, or put a new tensor in its place?",
        "transitions": "What type has a parameter times 0.1?",
        "experts": "Does a module look inside a tuple?",
        "entries saved": "Count the tensors that moved: the same ones are saved.",
    }
    compare(prediction, experiment, nudges)


@exercise("01.2", "What was measured on data, and is not trained, belongs in a buffer.")
def price_bands(PriceBands: Any) -> None:
    edges, prices = torch.arange(1.0, 8.0) ** 2, torch.linspace(0.5, 60, 24)
    model = probes.build(PriceBands, edges.clone())
    scores = probes.tour(model, prices)
    probes.require_parameters(
        model,
        8,
        fewer="Each of the eight bands has a learned score.",
        more="The edges are measured, not learned. As a parameter, even a frozen one, they are "
        "handed to optimizers and to any code that unfreezes the model.",
    )
    same_band = torch.bucketize(prices, edges).diff() == 0
    require(
        scores.shape == (24, 1) and torch.equal(scores.flatten().diff() == 0, same_band),
        "Prices should get the same score exactly when they lie between the same two edges.",
    )
    served = probes.reload(model, probes.build(PriceBands, torch.zeros(7)))
    require(
        probes.close(probes.run(served, "cpu", prices), scores),
        "A model with placeholder edges loaded the checkpoint without a complaint, and gives "
        "other scores. The edges are not in the `state_dict`.",
    )


@exercise("01.3", "Register everything, name no device, and let the caller move the whole.")
def committee(Committee: Any) -> None:
    model, x = probes.build(Committee), torch.randn(5, 4)
    probes.tour(model, x)
    probes.require_parameters(
        model,
        3 * 10 + 3,
        fewer="Each of the three members has 10, and `trust` has 3.",
        more="There should be three members with 10 each, and 3 in `trust`.",
    )
    probes.require_gradients(model, x)
    with step("reading `members` and `trust`", "Keep those two names."), torch.no_grad():
        model.trust.copy_(torch.tensor([0.2, 0.3, 0.5]).log())
        first, second, third = (member(x) for member in model.members)
    require(
        probes.close(probes.run(model, "cpu", x), 0.2 * first + 0.3 * second + 0.5 * third),
        "The verdict should still be the members' outputs, weighted by the softmax of `trust`.",
    )


@exercise("01.4", "BatchNorm is built the same way: measured buffers, and learned parameters.")
def peak_norm(PeakNorm: Any) -> None:
    first = torch.tensor([[2.0, -4.0, 0.5], [-1.0, 3.0, 0.25]])
    second, peak = torch.tensor([[8.0, 1.0, -0.5]]), torch.tensor([8.0, 4.0, 1.0])
    model = probes.build(PeakNorm, 3)
    probes.run(model, "cpu", torch.ones(1, 3))
    probes.require_parameters(
        model,
        3,
        fewer="`gain` is learned, with one value for each of the 3 channels.",
        more="Only `gain` is learned. An optimizer has no business with `peak`.",
    )
    probes.move(model, "cuda:1")
    for x, expected in [(first, torch.tensor([2.0, 4.0, 1.0])), (second, peak)]:
        output = probes.run(model, "cuda:1", x.clone().requires_grad_())
        require(
            probes.close(output, x / expected),
            f"In training mode, the batch {x.tolist()} should leave `peak` at {expected.tolist()} "
            f"and give {(x / expected).tolist()}, but gave {probes.rounded(output)}.",
        )
    probes.require_no_graph(model)

    probes.move(model, "cpu")
    large = torch.full((2, 3), 16.0)
    require(
        probes.close(probes.tour(model, large), large / peak),
        "In eval mode, a large input changed `peak`. Only training should.",
    )
    require(
        probes.close(probes.run(probes.reload(model, PeakNorm(3)), "cpu", large), large / peak),
        "After a checkpoint is loaded into a new layer, `peak` is back at its start.",
    )
    probes.require_gradients(model, large)
