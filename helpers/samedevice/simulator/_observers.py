"""Let the checks watch what happens on the simulated GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor


class Fault(NamedTuple):
    """A device error that is about to be raised."""

    error: Exception
    operation: str
    strays: tuple[Tensor, ...]
    device: torch.device  # where the strays should be


class Observer:
    """Override what you need. Methods are called on whichever thread does the work."""

    def mixed(self, fault: Fault) -> bool:
        """Return True to carry on as if the strays were in the right place."""
        return False

    def created(self, tensor: Tensor) -> None:
        """A factory that the user called made a tensor, on any device."""

    def moved(self, source: Tensor, result: Tensor) -> None:
        """`.to`, `.cuda`, `.cpu` or the like crossed devices."""


observers: list[Observer] = []


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)
