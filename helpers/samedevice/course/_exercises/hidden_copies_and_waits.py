"""Sheet 07."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .._checking import require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._registry import exercise


@exercise("07.1", "Python waits for values, for shapes that depend on them, and for copies.")
def count_the_waits(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "len": "Does the host have to ask the GPU for a tensor's shape?",
        "argmax": "Where does the result end up, and does Python look at it?",
        "if": "Who takes the decision, Python or the GPU?",
        "where": "Who takes the decision, Python or the GPU?",
        "mask": "How long is `x[x > 0]`, and who has to know that to allocate it?",
        "constant": "The 2.0 starts out on the host. How does it reach the GPU?",
        "floats": "How many values are fetched, and are they fetched together?",
        "tolist": "How many copies does it take to fetch a whole tensor?",
    }
    compare(prediction, experiment, nudges)


@exercise("07.2", "Compute everything and mask it: fixed shapes need no wait.")
def loss_with_gaps(depth_loss: Any) -> None:
    for device in probes.TOUR:
        for share, case in [(0.6, "some pixels"), (0.0, "no pixel")]:
            measured = (torch.rand(2, 5, 5) * 12 + 1) * (torch.rand(2, 5, 5) < share)
            predicted = (torch.rand(2, 5, 5) * 12).requires_grad_()
            pixels = zip(predicted.flatten(), measured.flatten(), strict=True)
            errors = [(guess - depth).abs().clamp(max=5) for guess, depth in pixels if depth > 0]
            expected = torch.stack(errors).mean() if errors else predicted.sum() * 0
            (gradient,) = torch.autograd.grad(expected, predicted)

            inputs = predicted.to(device), measured.to(device)
            advice = "Look for decisions, for masks used as indices, and for constants copied over."
            with probes.waiting_at_most(0, f"computing the loss on {device}", advice):
                loss = depth_loss(*inputs)
            probes.require_tensor(loss, device, f"With inputs on {device}, the loss")
            require(
                probes.close(loss, expected),
                f"With {case} measured, the loss should be {expected.item():.3f}, but is "
                f"{probes.rounded(loss)}. It is the mean over the "
                "measured pixels only, each capped at 5, and 0 if there are none.",
            )
            with step("running backward", "The loss has to keep its graph."):
                loss.backward()
            require(
                probes.close(predicted.grad, gradient),
                f"With {case} measured, the loss is right, but its gradient is not.",
            )


@exercise("07.3", "Keep the totals on the GPU, and fetch them once.", stale_reads=True)
def evaluation_loop(evaluate: Any) -> None:
    model, images, labels = nn.Linear(6, 3), torch.randn(19, 6), torch.randint(3, (19,))
    scores = model(images)
    loss, accuracy = F.cross_entropy(scores, labels), (scores.argmax(1) == labels).float().mean()
    parts = zip(images.split(8), labels.split(8), strict=True)
    batches = [(x.pin_memory(), y.pin_memory()) for x, y in parts]
    for device in probes.TOUR:
        call = partial(evaluate, model.to(device), batches, device)
        doing = f"evaluating 3 batches on {device}"
        with probes.waiting_at_most(1, doing, "Copies to the GPU count too."):
            result = probes.require_model_stays(model, device, call, doing)
        require(
            isinstance(result, tuple | list)
            and [isinstance(x, float) for x in result] == [True, True],
            "`evaluate` should return two Python floats: the loss and the accuracy.",
        )
        require(
            probes.close(result[0], loss) and probes.close(result[1], accuracy),
            f"For batches of 8, 8 and 3 samples, the result should be ({loss.item():.3f}, "
            f"{accuracy.item():.3f}), but is ({result[0]:.3f}, {result[1]:.3f}). Every sample "
            "counts the same, and a copy to the host has to arrive before it is read.",
        )


@exercise("07.4", "Queue every copy, wait once, and only then read.", stale_reads=True)
def fetch_many(fetch: Any) -> None:
    originals = {
        "loss": torch.tensor(0.25),
        "confusion": torch.arange(9).view(3, 3) + 2**40,
        "norms": torch.rand(5, dtype=torch.float64),
        "finite": torch.tensor([True, False]),
    }
    tensors = {name: tensor.cuda() for name, tensor in originals.items()}
    with probes.waiting_at_most(1, "fetching 4 tensors", "Queue the copies without waiting."):
        fetched = fetch(dict(tensors))
    require(
        isinstance(fetched, dict) and set(fetched) == set(originals),
        "The result should be a dict with the same keys.",
    )
    for name, original in originals.items():
        probes.require_tensor(fetched[name], "cpu", f'In the result, "{name}"')
        require(
            (fetched[name].dtype, fetched[name].shape) == (original.dtype, original.shape),
            f'"{name}" should keep its dtype and its shape.',
        )
        require(
            torch.equal(fetched[name], original),
            f'"{name}" should be {original.tolist()}, but reads as {fetched[name].tolist()}. Had '
            "its copy arrived? Only a wait that comes after a copy makes it safe to read.",
        )
