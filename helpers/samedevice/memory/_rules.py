"""How a batch changes the rows of its labels.

A rule takes the old rows, the unit samples, each row's sample positions (longest list first) and
the momentum, and changes the rows in place. None reads a value back from the device or adds in an
order that could vary, so that every rank gets the same bits.
"""

from collections.abc import Callable
from itertools import accumulate, chain, zip_longest

import torch
import torch.nn.functional as F
from torch import Tensor

from ._inputs import upload

Groups = list[list[int]]


def _lengths(rows: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.linalg.vector_norm(rows, 2, 1, True, out=out).clamp_min_(1e-12)


def _blend(rows: Tensor, samples: Tensor, momentum: float) -> None:
    rows.mul_(momentum).add_(samples, alpha=1 - momentum)
    rows.div_(_lengths(rows))


def sequential(rows: Tensor, samples: Tensor, groups: Groups, momentum: float) -> None:
    """Each sample in turn. Round k takes the k-th sample of every label that has one."""
    rounds = [r if r[-1] is not None else r[: r.index(None)] for r in zip_longest(*groups)]
    sizes = list(map(len, rounds))
    ordered = samples.index_select(0, upload(list(chain(*rounds)), samples.device))
    lengths = rows.new_ones(len(rows), 1)
    count, active, active_lengths = len(groups), rows, lengths
    for size, turn in zip(sizes, ordered.mul_(1 - momentum).split_with_sizes(sizes), strict=True):
        if size < count:  # the labels still in play are always the first ones
            count, active, active_lengths = size, rows[:size], lengths[:size]
        # Each round's division by the length rides along with the next round's sum.
        torch.addcdiv(turn, active, active_lengths, value=momentum, out=active)
        _lengths(active, out=active_lengths)
    rows.div_(lengths)


def mean(rows: Tensor, samples: Tensor, groups: Groups, momentum: float) -> None:
    """One step towards the mean of each label's samples."""
    positions = upload(list(chain(*groups)), samples.device)
    starts = upload([0, *accumulate(map(len, groups[:-1]))], samples.device)
    # index_add_ would add in a different order on each GPU.
    _blend(rows, F.embedding_bag(positions, samples, starts, mode="mean"), momentum)


def hardest(rows: Tensor, samples: Tensor, groups: Groups, momentum: float) -> None:
    """One step towards the sample least like the row: the first, if several are."""
    positions = upload(list(chain(*groups)), samples.device)
    owners = upload([row for row, group in enumerate(groups) for _ in group], samples.device)
    likeness = (samples[positions] * rows[owners]).sum(dim=1)
    least = likeness.new_full((len(rows),), torch.inf).scatter_reduce_(0, owners, likeness, "amin")
    candidates = positions.masked_fill(likeness > least[owners], len(samples))
    chosen = owners.new_full((len(rows),), len(samples))
    _blend(rows, samples[chosen.scatter_reduce_(0, owners, candidates, "amin")], momentum)


Rule = Callable[[Tensor, Tensor, Groups, float], None]

# A saved state holds a rule's position here, so new rules go last.
RULES: dict[str, Rule] = {"sequential": sequential, "mean": mean, "hardest": hardest}
