"""FeatureQueue: the most recent features, first in and first out."""

from typing import Any

import torch
from torch import Tensor

from . import _inputs
from ._features import UnitRows
from ._inputs import IGNORED
from ._loss import REDUCTIONS, contrast, reduce
from ._modes import eager, full_precision
from ._stored import State


class FeatureQueue(UnitRows):
    """A ring of unit-length keys that serve as negatives, as in MoCo.

    >>> queue = FeatureQueue(size=4, dim=2)
    >>> queue.push(torch.randn(3, 2), labels=torch.tensor([0, 1, 2]))
    >>> queue.push(torch.randn(2, 2), labels=torch.tensor([3, 4]))
    >>> len(queue), queue.labels
    (4, tensor([4, 1, 2, 3]))

    Args:
        size: The most keys that it holds.
        dim: The width of a key.
        temperature: What cosines are divided by to make logits.
        persistent: Whether the queue is part of `state_dict()`.
        sync: Whether `push` joins the batches of all ranks, under `torch.distributed`.
        process_group: The ranks to join. `None` means all of them.
    """

    labels: Tensor
    pushed: Tensor

    def __init__(
        self,
        size: int,
        dim: int,
        *,
        temperature: float = 0.07,
        persistent: bool = True,
        sync: bool = True,
        process_group: Any = None,
    ) -> None:
        size = _inputs.positive_count("size", size)
        super().__init__(size, dim, temperature, persistent, sync, process_group)
        self.register_buffer("labels", torch.full((size,), IGNORED), persistent)
        # A buffer, so that the position goes wherever DDP or an averaged model copies the rows.
        self.register_buffer("pushed", torch.zeros((), dtype=torch.int64), persistent)

    @property
    def size(self) -> int:
        """The most keys that it holds."""
        return self.features.shape[0]

    def __len__(self) -> int:
        """The number of keys held, which are in the first slots. Waits for a GPU once."""
        return min(int(self.pushed), self.size)

    @eager
    def push(self, keys: Tensor, labels: Tensor | None = None) -> None:
        """Add keys, in place of the oldest once it is full. Does nothing in eval mode.

        A key that is not finite, or all zero, is counted in `skipped`. Labels are any integers,
        and -100 where none were given.
        """
        if not self.training:
            return

        def label() -> Tensor:
            if labels is None:
                return self.labels.new_full((len(keys),), IGNORED)
            return _inputs.batch_labels(labels, keys)

        with torch.no_grad(), full_precision(self.features.device):
            samples, all_labels = self._joined("keys", keys, label, "push")
            usable = _inputs.has_direction(samples).nonzero().squeeze(1)  # the one wait
            kept = usable[-self.size :]  # a batch larger than the queue overwrites its own start
            turns = torch.arange(len(usable) - len(kept), len(usable), device=usable.device)
            slots = (self.pushed + turns) % self.size
            self.features.index_copy_(0, slots, samples[kept])
            self.labels.index_copy_(0, slots, all_labels[kept])
            self.pushed.add_(len(usable))
            self.skipped.add_(len(samples) - len(usable))

    @eager
    def loss(self, queries: Tensor, positives: Tensor, *, reduction: str = "mean") -> Tensor:
        """InfoNCE: cross-entropy for picking each query's positive from among the queued keys.

        Gradients reach both arguments. An empty queue, or an empty batch, gives 0.
        """
        _inputs.one_of("reduction", reduction, REDUCTIONS)
        with full_precision(self.features.device):
            queries = self._unit("queries", queries)
            positives = self._unit("positives", positives, len(queries))
            losses = contrast(
                queries, positives, self.features, self.temperature, filled=self.pushed
            )
            return reduce(losses, None, reduction)

    @eager
    def clear(self) -> None:
        """Forget every key, and the count of skipped ones."""
        super().clear()
        self.labels.fill_(IGNORED)
        self.pushed.zero_()

    def extra_repr(self) -> str:
        return f"{self.size}, {self.dim}, temperature={self.temperature}"

    def _check_values(self, state: State) -> None:
        super()._check_values(state)
        if state["pushed"] < 0:
            raise ValueError(f"pushed counts keys, so it cannot be {int(state['pushed'])}.")
