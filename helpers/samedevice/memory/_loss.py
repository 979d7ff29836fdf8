"""Cross-entropy over many rows that never holds all the logits."""

import math
from typing import Any

import torch
from torch import Tensor

from ._modes import eager, graph_is_retained
from ._scores import blocks

REDUCTIONS = ("mean", "sum", "none")

# A weight this far below the largest changes no sum, and its subnormal products would be slow.
_NEGLIGIBLE_BITS = 90


def reduce(losses: Tensor, weights: Tensor | None, reduction: str) -> Tensor:
    """As `F.cross_entropy` reduces, except that the mean of nothing is 0 and not NaN."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    if weights is None:
        return losses.sum() / max(len(losses), 1)
    total = weights.sum()
    return losses.sum() / total.masked_fill(total == 0, 1)


def contrast(
    queries: Tensor,
    positives: Tensor,
    rows: Tensor,
    temperature: float,
    *,
    own_slots: Tensor | None = None,
    filled: Tensor | None = None,
) -> Tensor:
    """Each unit query's cross-entropy, with its positive as the target and `rows` as the rest.

    `own_slots` names a row for each query to leave out; rows from `filled` on are left out of all.
    The gradient is finished in the same pass, so backward never reads `rows`.
    """
    # Scores are in bits, since exp2 takes half the time of exp on a CPU.
    scale = math.log2(math.e) / temperature
    scaled = queries.detach() * scale
    target = (scaled * positives.detach()).sum(dim=1, keepdim=True)
    wants_gradient = torch.is_grad_enabled() and (queries.requires_grad or positives.requires_grad)
    pull = torch.zeros_like(scaled) if wants_gradient else None
    sums = _RunningSoftmax(target, pull, may_underflow=2 * scale > _NEGLIGIBLE_BITS)
    for block in blocks(len(queries), rows):
        part = rows[block].detach()
        scores = scaled @ part.T
        if own_slots is not None:
            wanted = own_slots[:, None] - block.start
            column = wanted.clamp(0, len(part) - 1)
            scores.scatter_add_(1, column, _barred(column == wanted, scores))
        if filled is not None:
            slots = torch.arange(block.start, block.stop, device=rows.device)
            scores += _barred(slots >= filled, scores)
        sums.add(scores, part)
        del scores  # or two blocks would be alive at once

    gap = sums.peak - target
    total = sums.mass + (-gap).exp2()
    losses = (gap + total.log2()).squeeze(1) * math.log(2)
    by_query = by_positive = None
    if pull is not None:
        by_query = (pull - sums.mass * positives.detach()) / (total * temperature)
        by_positive = -sums.mass / (total * temperature) * queries.detach()
    # Applied even with no gradient in sight, so that vmap and jvp raise instead of giving 0.
    return _KnownGradient.apply(losses, queries, positives, by_query, by_positive)


def _barred(mask: Tensor, like: Tensor) -> Tensor:
    return like.new_zeros(mask.shape).masked_fill_(mask, -math.inf)


class _RunningSoftmax:
    """Over the rows seen so far, the sum of 2 ** (score - peak), and of the rows times that."""

    def __init__(self, target: Tensor, pull: Tensor | None, may_underflow: bool) -> None:
        self.peak, self.mass, self.pull = target, torch.zeros_like(target), pull
        self.may_underflow = may_underflow

    def add(self, scores: Tensor, rows: Tensor) -> None:
        """Take in one block, overwriting its scores."""
        peak = torch.maximum(self.peak, scores.amax(dim=1, keepdim=True))
        shrink, self.peak = (self.peak - peak).exp2_(), peak
        scores.sub_(peak)
        if self.may_underflow:
            torch.threshold_(scores, -_NEGLIGIBLE_BITS, -math.inf)
        self.mass = torch.addcmul(scores.exp2_().sum(dim=1, keepdim=True), self.mass, shrink)
        if self.pull is not None:
            self.pull.mul_(shrink).addmm_(scores, rows)


class _KnownGradient(torch.autograd.Function):
    """Ties losses to their queries and positives, by slopes that were worked out already."""

    @staticmethod
    def forward(
        losses: Tensor, queries: Tensor, positives: Tensor, by_query: Any, by_positive: Any
    ) -> Tensor:
        return losses.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[1:3])
        # Not saved: activation checkpointing would work them out again, from later rows.
        ctx.slopes = inputs[3:]

    @staticmethod
    @eager
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        inputs, slopes = ctx.saved_tensors, ctx.slopes
        if not graph_is_retained():
            ctx.slopes = None
        if torch.is_grad_enabled():
            slopes = [_NoSecondDerivative.apply(slope, *inputs) for slope in slopes]
        return None, grad.unsqueeze(1) * slopes[0], grad.unsqueeze(1) * slopes[1], None, None


class _NoSecondDerivative(torch.autograd.Function):
    """`once_differentiable` lets a gradient penalty through, with its main term missing."""

    generate_vmap_rule = True

    @staticmethod
    def forward(slope: Tensor, queries: Tensor, positives: Tensor) -> Tensor:
        return slope.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise RuntimeError(
            "The streamed loss can be differentiated only once. For second derivatives, take "
            "F.cross_entropy of dense logits, such as bank(x)."
        )
