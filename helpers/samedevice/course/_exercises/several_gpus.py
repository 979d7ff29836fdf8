"""Sheet 06."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .._checking import require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._ranks import AllReduce, play
from ._registry import exercise

_SETUPS = ("on the CPU", "on one GPU", "under DataParallel")


def _set_up(model: nn.Module, setup: str) -> tuple[nn.Module, str]:
    device = "cpu" if setup == "on the CPU" else "cuda:0"
    probes.move(model, device)
    return nn.DataParallel(model) if setup == "under DataParallel" else model, device


@exercise("06.1", "Gradients are joined. Batch statistics and most writes are not.")
def two_gauges(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "highest": "One replica uses the original's own tensor. Which readings does it get?",
        "lines in the log": "Replicas are shallow copies. How many lists are there?",
        "last centred reading": "Which readings does `x.mean()` see in the last replica?",
        "gradient of gain": "Backward runs through both replicas. What becomes of their results?",
        "warmed_up": "Which object is `self` when the flag is assigned?",
    }
    compare(prediction, experiment, nudges)


@exercise("06.2", "Join sums and counts, and divide once.")
def mean_of_means(NextWord: Any, batch_loss: Any) -> None:
    model = probes.build(NextWord)
    for lengths in ([6, 5, 1, 2], [3, 4, 2, 0, 0]):
        words, targets = torch.randint(20, (2, len(lengths), 6))
        targets[torch.arange(6) >= torch.tensor(lengths)[:, None]] = -100
        with step("reading `logits`", "Keep that layer as it is."):
            expected = F.cross_entropy(model.cpu().logits(words).flatten(0, 1), targets.flatten())
            (gradient,) = torch.autograd.grad(expected, model.logits.weight)
        for setup in _SETUPS:
            wrapped, device = _set_up(model, setup)
            model.zero_grad()
            advice = "DataParallel joins tensors, and tuples or dicts of them, but not numbers."
            with step(f"computing the loss {setup}", advice, when="not iterable"):
                loss = batch_loss(wrapped, words.to(device), targets.to(device))
            probes.require_tensor(loss, device, f"The loss {setup}")
            require(
                probes.close(loss, expected),
                f"For sentences of {lengths} real words, the loss {setup} is "
                f"{probes.rounded(loss)}, but the mean over those "
                f"words is {expected.item():.3f}. Every real word should count the same, and "
                "padding not at all.",
            )
            with step(f"running backward {setup}", "The loss has to keep its graph."):
                loss.backward()
            require(
                probes.close(model.logits.weight.grad, gradient),
                f"The loss {setup} is right, but its gradient is not.",
            )


@exercise("06.3", "Return what the update needs, and apply it once, outside `forward`.")
def lost_tally(Router: Any, route: Any) -> None:
    for setup in _SETUPS:
        router = probes.build(Router)
        model, device = _set_up(router, setup)
        expected = torch.zeros(3)
        for rows in (8, 5):
            x = torch.randn(rows, 4, device=device) * 5
            advice = "`route` gets a bare router in some runs, and a wrapped one in others."
            with step(f"routing {setup}", advice, when="AttributeError"):
                scores = route(model, x)
            with step("reading `gate` and `usage`", "Keep those two names."):
                wanted, usage = router.gate(x), router.usage
            require(probes.close(scores, wanted), "`route` should return the gate's scores.")
            expected += wanted.argmax(dim=1).cpu().bincount(minlength=3)
            require(
                probes.close(usage, expected),
                f"After {expected.sum():.0f} rows {setup}, `usage` is {usage.tolist()}, but "
                f"should be {expected.long().tolist()}.",
            )
        require("usage" in router.state_dict(), "`usage` is no longer saved with the router.")


@exercise("06.4", "Every rank makes every call, even one that has nothing to add.", gpus=3)
def all_ranks(global_mean: Any) -> None:
    gpus = ["cuda:0", "cuda:1", "cuda:2"]
    for sizes, devices in [([2, 2, 2], gpus), ([5, 1], ["cpu", "cpu"]), ([3, 0, 1], gpus)]:
        _check_ranks(global_mean, sizes, devices)


def _check_ranks(global_mean: Any, sizes: list[int], devices: list[str]) -> None:
    features = torch.randn(sum(sizes), 4)

    def work(rank: int, all_reduce: AllReduce) -> Any:
        own = features.split(sizes)[rank]
        given = own.to(devices[rank], copy=True)
        with step(f"running rank {rank}, with {len(own)} rows on {devices[rank]}"):
            mean = global_mean(given, all_reduce)
        require(probes.close(given, own), "The rank's own `features` were overwritten.")
        return mean

    for rank, mean in enumerate(play(work, devices)):
        probes.require_tensor(mean, devices[rank], f"Rank {rank}'s result")
        require(
            probes.close(mean, features.mean(dim=0)),
            f"With {sizes} rows on the ranks, rank {rank}'s result is not the mean of all "
            f"{sum(sizes)} rows. Each row should count the same, whichever rank has it.",
        )
