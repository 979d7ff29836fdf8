"""MemoryBank: one running feature for each label."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _inputs, _rules
from ._features import UnitRows
from ._history import History
from ._inputs import IGNORED
from ._loss import REDUCTIONS, contrast, reduce
from ._modes import eager, full_precision, making_buffers
from ._scores import written_rows
from ._stored import State, shape_mismatch


class MemoryBank(UnitRows):
    """A buffer with one unit-length row for each label, compared with features by cosine.

    >>> bank = MemoryBank(num_slots=10, dim=4)
    >>> x, labels = torch.randn(3, 4, requires_grad=True), torch.tensor([7, 2, 7])
    >>> loss = bank.loss(x, labels)
    >>> bank.update(x, labels)  # before or after backward: the gradient is the same
    >>> loss.backward()
    >>> bank.written.nonzero().flatten()
    tensor([2, 7])

    Args:
        num_slots: The number of rows. Labels run from 0 to `num_slots - 1`.
        dim: The width of a feature.
        momentum: The share of the old row that an update keeps, from 0 to 1.
        temperature: What cosines are divided by to make logits.
        rule: What moves a row when its label repeats in a batch: every sample in turn
            ("sequential"), their "mean", or the one least like the row ("hardest").
        persistent: Whether the bank is part of `state_dict()`.
        sync: Whether a write joins the batches of all ranks, under `torch.distributed`.
        process_group: The ranks to join. `None` means all of them.
    """

    _RESIZABLE = ("features",)
    _SETTINGS = ("temperature", "momentum", "rule", "grown_by")

    def __init__(
        self,
        num_slots: int,
        dim: int,
        *,
        momentum: float = 0.2,
        temperature: float = 0.05,
        rule: str = "sequential",
        persistent: bool = True,
        sync: bool = True,
        process_group: Any = None,
    ) -> None:
        num_slots = _inputs.positive_count("num_slots", num_slots)
        super().__init__(num_slots, dim, temperature, persistent, sync, process_group)
        self.momentum = momentum
        self.rule = rule
        self._grown_by = 0
        self._history = History()

    @property
    def num_slots(self) -> int:
        """The number of rows."""
        return self.features.shape[0]

    @property
    def momentum(self) -> float:
        """The share of the old row that an update keeps. It can be set at any time."""
        return self._momentum

    @momentum.setter
    def momentum(self, value: float) -> None:
        self._momentum = _checked_momentum(value)

    @property
    def rule(self) -> str:
        """What moves a row when its label repeats. It can be set at any time."""
        return self._rule

    @rule.setter
    def rule(self, value: str) -> None:
        self._rule = _inputs.one_of("rule", value, list(_rules.RULES))

    @property
    def written(self) -> Tensor:
        """For each slot, whether it holds a feature."""
        return written_rows(self.features)

    @eager
    def forward(self, x: Tensor) -> Tensor:
        """Cosines over the temperature, `[batch, num_slots]`. An unwritten row scores 0."""
        with full_precision(self.features.device):
            queries = self._unit("x", x) / self.temperature
            if not torch.is_grad_enabled() or torch.jit.is_tracing():
                return queries @ self.features.T
            return self._history.logits(queries, self.features)

    @eager
    def loss(
        self,
        x: Tensor,
        labels: Tensor,
        *,
        weight: Tensor | None = None,
        ignore_index: int = IGNORED,
        reduction: str = "mean",
    ) -> Tensor:
        """`F.cross_entropy(bank(x), labels, ...)`, without ever holding all the logits.

        The mean over no samples is 0. A label out of range raises on a CPU. On a GPU, finding out
        would wait, so that sample's loss is NaN.
        """
        rows = self.features
        _inputs.one_of("reduction", reduction, REDUCTIONS)
        self._check_features("x", x)
        labels = _inputs.batch_labels(labels, x)
        if weight is not None:
            _inputs.check_floats("weight", weight, [self.num_slots], rows.device)
        ignored = labels == _inputs.whole_number("ignore_index", ignore_index)
        slots = labels.clamp(0, self.num_slots - 1)
        stray = (slots != labels) & ~ignored
        if rows.device.type == "cpu" and stray.any():
            raise self._out_of_range(int(labels[stray][0]), ignore_index)

        with full_precision(rows.device):
            # An ignored sample may be padding full of NaN, and 0 * NaN would reach its gradient.
            queries = _inputs.unit_queries(x.masked_fill(ignored[:, None], 0), rows.dtype)
            losses = contrast(queries, rows[slots], rows, self.temperature, own_slots=slots)
            weights = torch.ones_like(losses) if weight is None else weight[slots].to(rows.dtype)
            weights = weights.masked_fill(ignored, 0).masked_fill(stray, torch.nan)
            return reduce(losses * weights, weights, reduction)

    @eager
    def update(self, x: Tensor, labels: Tensor) -> None:
        """Move each label's row towards its samples. Does nothing in eval mode.

        Label -100 is ignored. A sample that is not finite, or all zero, is counted in `skipped`.
        """
        if self.training:
            rule = _rules.RULES[self.rule]
            self._write("update", x, lambda: _inputs.batch_labels(labels, x), rule, self.momentum)

    @eager
    def fill(self, x: Tensor, labels: Tensor | None = None) -> None:
        """Set each label's row to the mean of its samples, in any mode and with no momentum.

        Without `labels`, `x` holds one feature for every slot. Samples are skipped as in `update`.
        """

        def label() -> Tensor:
            if labels is not None:
                return _inputs.batch_labels(labels, x)
            self._check_features("x, without labels,", x, self.num_slots)
            return torch.arange(self.num_slots, device=x.device)

        self._write("fill", x, label, _rules.mean, 0.0)

    @eager
    def grow(self, num_slots: int) -> None:
        """Add unwritten rows until there are `num_slots` in all."""
        self._refuse_in_replica("grow()")
        extra = _inputs.whole_number("num_slots", num_slots) - self.num_slots
        if extra < 0:
            raise ValueError(
                f"grow() takes the new total, which must be at least the present {self.num_slots} "
                f"slots; got {num_slots}."
            )
        if extra:
            with making_buffers():
                self.features = torch.cat([self.features, self.features.new_zeros(extra, self.dim)])
            self._grown_by += extra

    @eager
    def clear(self) -> None:
        """Forget every row, and the count of skipped samples."""
        self._history.before_replacing_all(self.features)
        super().clear()

    @eager
    def __getitem__(self, labels: _inputs.Integers) -> Tensor:
        """A copy of the rows of `labels`, with zeros for -100. The check waits for a GPU once."""
        labels = _inputs.integers("labels", labels, self.features.device)
        ignored = labels == IGNORED
        slots = labels.clamp(0, self.num_slots - 1)
        if (stray := (slots != labels) & ~ignored).any():
            raise self._out_of_range(int(labels[stray][0]), IGNORED)
        rows = self.features.index_select(0, slots.flatten()).view(*labels.shape, self.dim)
        return rows.masked_fill_(ignored[..., None], 0)

    def extra_repr(self) -> str:
        return (
            f"{self.num_slots}, {self.dim}, momentum={self.momentum}, "
            f"temperature={self.temperature}, rule={self.rule!r}"
        )

    def _write(
        self, call: str, x: Tensor, label: Callable[[], Tensor], rule: _rules.Rule, momentum: float
    ) -> None:
        rows = self.features
        with torch.no_grad(), full_precision(rows.device):
            samples, labels = self._joined("x", x, label, call)
            # The one wait. With the labels on the host, nothing else depends on device values.
            labels_and_usable = torch.stack([labels, _inputs.has_direction(samples)]).tolist()
            positions, skipped = self._group(*labels_and_usable)
            if positions:
                by_count = sorted(positions, key=lambda slot: len(positions[slot]), reverse=True)
                slots = _inputs.upload(by_count, rows.device)
                changed = rows.index_select(0, slots)
                rule(changed, samples, [positions[slot] for slot in by_count], momentum)
                self._history.write(rows, slots, changed)
            if skipped:
                self.skipped.add_(skipped)

    def _group(self, labels: list[int], usable: list[int]) -> tuple[dict[int, list[int]], int]:
        """The positions of each label's usable samples, and the number of unusable ones."""
        positions = defaultdict(list)
        for position, label in enumerate(labels):
            positions[label].append(position)
        positions.pop(IGNORED, None)
        for extreme in (min(positions, default=0), max(positions, default=0)):
            if not 0 <= extreme < self.num_slots:
                raise self._out_of_range(extreme, IGNORED)
        if all(usable):
            return positions, 0
        kept = {slot: [at for at in group if usable[at]] for slot, group in positions.items()}
        skipped = sum(map(len, positions.values())) - sum(map(len, kept.values()))
        return {slot: group for slot, group in kept.items() if group}, skipped

    def _out_of_range(self, label: int, ignored: int) -> IndexError:
        fix = (
            f"grow({label + 1}) makes room" if label > 0 else f"{ignored} marks a sample to ignore"
        )
        return IndexError(
            f"Label {label} is out of range: this bank's labels run from 0 to "
            f"{self.num_slots - 1}, and {fix}."
        )

    def _write_settings(self) -> str:
        return f", momentum {self.momentum} and rule {self.rule!r}"

    def _settings(self) -> dict[str, float]:
        return {
            **super()._settings(),
            "momentum": self.momentum,
            "rule": list(_rules.RULES).index(self.rule),
            "grown_by": self._grown_by,
        }

    def _check_settings(self, settings: dict[str, float], rows: Tensor) -> None:
        super()._check_settings(settings, rows)
        _checked_momentum(settings["momentum"])
        _inputs.one_of("rule", settings["rule"], range(len(_rules.RULES)))
        grown_by = settings["grown_by"]
        if not 0 <= grown_by < max(len(rows), 1):
            raise ValueError(f"grown_by is {grown_by}, which {len(rows)} rows cannot have.")
        # The script that built and grew a bank must be able to build it again and resume.
        built_alike = len(rows) - grown_by == self.num_slots - self._grown_by
        if len(rows) != self.num_slots and not built_alike:
            raise ValueError(shape_mismatch("features", rows, self.features))

    def _before_load(self, state: State) -> None:
        super()._before_load(state)
        self._history.before_replacing_all(self.features)

    def _restore_settings(self, settings: dict[str, float]) -> None:
        super()._restore_settings(settings)
        self.momentum = settings["momentum"]
        self.rule = list(_rules.RULES)[int(settings["rule"])]
        self._grown_by = int(settings["grown_by"])


def _checked_momentum(value: float) -> float:
    momentum = _inputs.finite_number("momentum", value)
    if not 0 <= momentum <= 1:
        raise ValueError(
            f"momentum is the share of the old row kept, so it must be from 0 to 1; got {momentum}."
        )
    return momentum
