"""Remember the line that made or moved a tensor. Only factories and transfers pay for this."""

from typing import NamedTuple

from torch import Tensor

from .._callers import Location, user_line
from ._machine import machine
from ._marks import no_torch_function, storages
from ._observers import observers


class Origin(NamedTuple):
    file: str
    line: int
    verb: str  # "made" or "moved"

    @property
    def location(self) -> Location:
        return Location(self.file, self.line)


def record_origin(tensor: Tensor, verb: str) -> None:
    if (machine.settings.explain or observers) and (location := user_line()) is not None:
        with no_torch_function():
            for storage in storages(tensor)[:1]:
                storage._origin = Origin(*location, verb)


def origin_of(tensor: Tensor) -> Origin | None:
    with no_torch_function():
        return next((getattr(storage, "_origin", None) for storage in storages(tensor)), None)
