"""Child processes: a spawned one has the same GPUs, and a forked one cannot use them."""

import os
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor, nn

from .._lifecycle import Simulation
from .._machine import Settings, machine
from .._marks import place_of
from .._patches import Patches
from .._places import CPU


def _after_fork() -> None:
    machine.forked = machine.running and any(gpu.used for gpu in machine.gpus)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _start_in_child(settings: Settings) -> None:
    if not machine.running:
        Simulation(settings).start()


class _Call:
    """Calls a function when it is unpickled."""

    def __init__(self, function: Any, *args: Any) -> None:
        self.call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def _wrap_preparation(get_data: Any) -> Any:
    def with_simulation(name: str) -> dict[str, Any]:
        # The child unpickles this before it imports the main module, or has our sys.path.
        data = get_data(name)
        use_path = _Call(
            exec, f"import sys; sys.path[:] = {list(map(str, data['sys_path']))!r}", {}
        )
        return {**data, "samedevice": [use_path, _Call(_start_in_child, machine.settings)]}

    return with_simulation


def _wrap_reducer(reduce: Any) -> Any:
    """A GPU tensor is sent as a copy, where CUDA would share its memory."""

    def by_copy(tensor: Tensor) -> Any:
        if place_of(tensor) == CPU or (tensor.requires_grad and not tensor.is_leaf):
            return reduce(tensor)
        return pickle.loads, (pickle.dumps(tensor),)

    return by_copy


def install(patches: Patches) -> None:
    patches.wrap("multiprocessing.spawn", "get_preparation_data", _wrap_preparation)
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for kind in (torch.Tensor, nn.Parameter):
        patches.set_item(reducers, kind, _wrap_reducer(reducers[kind]))
