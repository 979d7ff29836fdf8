"""Logits whose backward sees the bank as it was at the call, at the cost of the rows changed."""

import threading
import weakref
from typing import Any

import torch
from torch import Tensor

from ._modes import eager, full_precision, graph_is_retained, write_count
from ._ranks import is_distributed
from ._scores import blocks


class Snapshot:
    """The rows at one moment: the live tensor, and what has been overwritten in it since."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows
        self.overwritten: list[tuple[Tensor, Tensor]] = []  # slots and old rows, oldest first
        self.rows_kept = 0
        self.writes_seen = write_count(rows)

    def is_intact(self) -> bool:
        """Whether the bank's own methods made every write since."""
        return self.writes_seen == write_count(self.rows)

    def remember(self, slots: Tensor, old: Tensor) -> None:
        """Account for the one write that replaced `old` at `slots`."""
        self.overwritten.append((slots, old))
        self.rows_kept += len(slots)
        self.writes_seen += 1
        # A graph that is held and never run must not collect rows for ever.
        if self.rows_kept > 2 * len(self.rows):
            self.let_go()

    def let_go(self) -> None:
        """Switch to a copy of its own, after which writes to the bank do not matter."""
        intact = self.is_intact()
        rows = self.rows.clone()
        for slots, old in reversed(self.overwritten):
            rows.index_copy_(0, slots, old)
        self.rows, self.overwritten, self.rows_kept = rows, [], 0
        self.writes_seen = write_count(rows) if intact else -1

    def score(self, queries: Tensor) -> Tensor:
        """`queries @ rows.T`"""
        scores = queries @ self.rows.T
        for slots, old in reversed(self.overwritten):
            scores = scores.index_copy(1, slots, queries @ old.T)
        return scores

    def mix(self, weights: Tensor) -> Tensor:
        """`weights @ rows`"""
        if not self.overwritten:
            return weights @ self.rows
        # Changed rows are left out, not added and taken away, which would leave rounding noise.
        pending = self.rows.new_ones(len(self.rows))
        mixed = weights.new_zeros(len(weights), self.rows.shape[1])
        for slots, old in self.overwritten:
            mixed = mixed + (weights[:, slots] * pending[slots]) @ old
            pending.index_fill_(0, slots, 0)
        for block in blocks(len(weights), self.rows):
            part = weights.narrow(1, block.start, block.stop - block.start)  # a slice fails in vmap
            mixed = mixed + (part * pending[block]) @ self.rows[block]
        return mixed


class History:
    """The snapshots that some graph still needs. Copies of a bank start with none."""

    def __init__(self) -> None:
        self._snapshots: weakref.WeakSet[Snapshot] = weakref.WeakSet()
        self._lock = threading.Lock()  # DataParallel's replicas share this object

    def __reduce__(self) -> tuple[Any, ...]:
        return History, ()

    def logits(self, queries: Tensor, rows: Tensor) -> Tensor:
        with self._lock:
            current = (s for s in self._of(rows) if not s.overwritten and s.is_intact())
            snapshot = next(current, None) or Snapshot(rows)
            self._snapshots.add(snapshot)
        return _Product.apply(queries, snapshot, False)

    def write(self, rows: Tensor, slots: Tensor, new: Tensor) -> None:
        """`rows[slots] = new`, for distinct slots."""
        with self._lock:
            watching = self._of(rows)
            old = rows.index_select(0, slots) if watching else new
            rows.index_copy_(0, slots, new)
            for snapshot in watching:
                snapshot.remember(slots, old)

    def before_replacing_all(self, rows: Tensor) -> None:
        with self._lock:
            for snapshot in self._of(rows):
                snapshot.let_go()

    def _of(self, rows: Tensor) -> list[Snapshot]:
        return [snapshot for snapshot in self._snapshots if snapshot.rows is rows]


class _Product(torch.autograd.Function):
    """A product with a snapshot, or with its transpose. Each is the other's derivative."""

    generate_vmap_rule = True

    @staticmethod
    def forward(left: Tensor, snapshot: Snapshot, mixing: bool) -> Tensor:
        with full_precision(left.device):
            return snapshot.mix(left) if mixing else snapshot.score(left)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.snapshot, ctx.mixing = inputs

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:  # type: ignore[override]
        return _Product.apply(tangent, ctx.snapshot, ctx.mixing)

    @staticmethod
    @eager
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        snapshot = ctx.snapshot
        if snapshot is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time. Pass retain_graph=True to "
                "the first backward."
            )
        # DDP writes equal values over every buffer at each forward, and torch 2.11 counts that.
        if not snapshot.is_intact() and not is_distributed():
            raise RuntimeError(
                "bank.features was modified by an inplace operation between bank(x) and backward, "
                "so the gradient is lost. Write with update() or fill(), or after backward."
            )
        if not graph_is_retained():
            ctx.snapshot = None  # as autograd frees saved tensors, though the loss is still held
        return _Product.apply(grad, snapshot, not ctx.mixing), None, None
