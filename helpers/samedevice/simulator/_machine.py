"""The state of the simulated machine, and of each thread on it."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from .._callers import user_line
from ._memory import DEFAULT_CAPACITY, Gpu
from ._places import CPU, NOWHERE

# A function, its arguments and its keyword arguments.
Call = tuple[Any, tuple[Any, ...], dict[str, Any] | None]


class SimulatorWarning(UserWarning):
    """The simulated GPU did something else than a real one would."""


@dataclass(frozen=True, eq=False)
class Settings:
    gpus: int
    memory: int | None
    explain: bool
    stale_reads: bool


class Machine:
    def __init__(self) -> None:
        self.nested: list[Settings] = []  # innermost last
        self.running = False
        self.gpus: list[Gpu] = []  # may be more than the innermost settings show
        self.said: set[str] = set()
        self.forked = False  # this process was forked from one that had used a GPU

    @property
    def settings(self) -> Settings:
        return self.nested[-1]

    def apply_settings(self) -> None:
        needed = max((settings.gpus for settings in self.nested), default=0)
        while len(self.gpus) > needed:
            self.gpus.pop().retire()
        self.gpus.extend(Gpu(index) for index in range(len(self.gpus), needed))
        for gpu in self.gpus:
            gpu.capacity = self.settings.memory or DEFAULT_CAPACITY
        self.running = bool(self.nested)


class ThreadState(threading.local):
    device = 0  # torch.cuda.current_device()
    call: Call | None = None  # the user's call that the operators now running are part of
    target: int | None = None  # the place that this call asked for
    hidden = False  # tensors report the CPU, where they really are
    lenient: int | None = None  # while C++ code that cannot see places runs: its likely place


machine = Machine()
thread = ThreadState()

HOST = torch.device("cpu")
FORK_MESSAGE = (
    "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, you must "
    "use the 'spawn' start method"
)


def current_gpu() -> int:
    return thread.device if thread.device < machine.settings.gpus else 0


def check_ordinal(index: int) -> int:
    if machine.forked:
        raise RuntimeError(FORK_MESSAGE)
    if not 0 <= index < machine.settings.gpus:
        raise torch.AcceleratorError(
            "CUDA error: invalid device ordinal\n"
            "GPU device may be out of range, do you have enough GPUs?"
        )
    return index


def place_named(device: Any) -> int | None:
    """The place that a `device` argument names, or None for one such as meta."""
    if isinstance(device, int):
        if device < 0:
            raise RuntimeError("Device index must not be negative")
        return check_ordinal(device)
    if not isinstance(device, torch.device):
        with torch._C.DisableTorchFunction():
            device = torch.device(device)
    if device.type == "cuda":
        return check_ordinal(current_gpu() if device.index is None else device.index)
    return CPU if device.type == "cpu" else None


def device_at(place: int) -> torch.device:
    if thread.hidden:
        return HOST
    if place == NOWHERE:
        place = current_gpu() if thread.lenient in (None, NOWHERE) else thread.lenient
    return HOST if place == CPU else machine.gpus[place].device


@contextmanager
def places_hidden() -> Iterator[None]:
    outer, thread.hidden = thread.hidden, True
    try:
        yield
    finally:
        thread.hidden = outer


def say_once(message: str) -> None:
    if message not in machine.said:
        machine.said.add(message)
        file, line = user_line() or ("samedevice", 0)
        warnings.warn_explicit(message, SimulatorWarning, file, line)
