"""What the bank and the queue share: unit rows in full precision, the same on every rank."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _inputs
from ._modes import eager, full_precision
from ._ranks import Batch, Ranks
from ._scores import best_rows
from ._stored import State, Stored


class UnitRows(Stored):
    """`features` holds rows of length 1, or zeros where nothing was written."""

    features: Tensor
    skipped: Tensor
    saved_settings: Tensor

    _SETTINGS: tuple[str, ...] = ("temperature",)  # the order of `saved_settings`

    def __init__(
        self,
        count: int,
        dim: int,
        temperature: float,
        persistent: bool,
        sync: bool,
        process_group: Any,
    ) -> None:
        super().__init__(dim, persistent)
        self.temperature = temperature
        self.sync = bool(_inputs.one_of("sync", sync, (True, False)))
        self.process_group = process_group
        dtype = _at_least_float32(torch.get_default_dtype())
        self.register_buffer("features", torch.zeros(count, self.dim, dtype=dtype), persistent)
        self.register_buffer("skipped", torch.zeros((), dtype=torch.int64), persistent)
        # Settings are Python numbers, since reading a GPU tensor waits. This buffer only holds
        # their place in the state: many loaders refuse an entry that is not a buffer.
        self.register_buffer("saved_settings", torch.zeros(len(self._SETTINGS)), persistent)

    @property
    def temperature(self) -> float:
        """What cosines are divided by. It can be set at any time."""
        return self._temperature

    @temperature.setter
    def temperature(self, value: float) -> None:
        self._temperature = _checked_temperature(value)

    @property
    def process_group(self) -> Any:
        """The ranks whose batches are joined. `None` means all of them."""
        return self._ranks.group

    @process_group.setter
    def process_group(self, group: Any) -> None:
        self._ranks = Ranks(group)

    @eager
    def topk(self, x: Tensor, k: int) -> torch.return_types.topk:
        """Logits (`values`) and slots (`indices`) of each sample's `k` nearest rows, best first.

        Only written rows count, so there are fewer than `k` columns while fewer are written.
        Finding that out waits for a GPU once. The result carries no gradient.
        """
        k = _inputs.positive_count("k", k)
        with torch.no_grad(), full_precision(self.features.device):
            queries = self._unit("x", x) / self.temperature
            return torch.return_types.topk(best_rows(queries, self.features, k))

    def clear(self) -> None:
        """Forget every row, and the count of skipped samples."""
        self._refuse_in_replica("clear()")
        self.features.zero_()
        self.skipped.zero_()

    def _check_features(self, name: str, x: Tensor, batch: int | None = None) -> None:
        _inputs.check_floats(name, x, (batch, self.dim), self.features.device)

    def _unit(self, name: str, x: Tensor, batch: int | None = None) -> Tensor:
        self._check_features(name, x, batch)
        return _inputs.unit_queries(x, self.features.dtype)

    def _joined(self, name: str, x: Tensor, label: Callable[[], Tensor], call: str) -> Batch:
        """The unit samples and the labels of every rank's batch."""
        self._refuse_in_replica(f"{call}()")

        def read() -> Batch:
            self._check_features(name, x)
            return _inputs.unit_samples(x, self.features.dtype), label()

        if not self.sync or self._ranks.count() == 1:
            return read()
        setup = f"{call}() on {list(self.features.shape)} {self.features.dtype} rows"
        return self._ranks.join(read, self.features.device, setup + self._write_settings())

    def _write_settings(self) -> str:
        """The settings that decide the result of a write."""
        return ""

    def _converted(self, before: Tensor, after: Tensor) -> Tensor:
        # In half precision, a step of a thousandth towards a sample would be rounded away.
        if before.is_floating_point() and after.dtype != _at_least_float32(after.dtype):
            return before.to(after.device, torch.float32)
        return super()._converted(before, after)

    def _settings(self) -> dict[str, float]:
        return {"temperature": self.temperature}

    def _check_settings(self, settings: dict[str, float], rows: Tensor) -> None:
        _checked_temperature(settings["temperature"])

    def _restore_settings(self, settings: dict[str, float]) -> None:
        self.temperature = settings["temperature"]

    def _settings_in(self, state: State) -> dict[str, float]:
        return dict(zip(self._SETTINGS, state["saved_settings"].tolist(), strict=True))

    def _to_save(self) -> State:
        values = [self._settings()[name] for name in self._SETTINGS]
        settings = torch.tensor(values, dtype=torch.float64, device="cpu")
        if self.features.device.type != "mps":  # which has no float64
            settings = settings.to(self.features.device, non_blocking=True)
        return {**super()._to_save(), "saved_settings": settings}

    def _check_values(self, state: State) -> None:
        self._check_settings(self._settings_in(state), state["features"])
        if not state["features"].sum(dtype=self.features.dtype).isfinite():
            raise ValueError("features holds NaN or infinity, which would spoil every loss.")

    def _before_load(self, state: State) -> None:
        super()._before_load(state)
        if not state["saved_settings"].is_meta:
            self._restore_settings(self._settings_in(state))

    def _after_load(self) -> None:
        # assign=True adopts the state's tensors, whatever their precision.
        self.features = self.features.to(_at_least_float32(self.features.dtype))
        self.saved_settings = self.saved_settings.float()


def _at_least_float32(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32


def _checked_temperature(value: float) -> float:
    temperature = _inputs.finite_number("temperature", value)
    if temperature < 1e-30:  # any lower, and logits would come close to overflowing
        raise ValueError(f"temperature must be positive (1e-30 at least), got {temperature}.")
    return temperature
