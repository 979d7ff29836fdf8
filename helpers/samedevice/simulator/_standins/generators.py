"""`torch.Generator("cuda")`, which PyTorch cannot build without a GPU."""

from functools import wraps
from typing import Any

import torch

from .._machine import machine
from .._patches import Patches
from .._random import CpuGenerator, CudaGenerator, default_generators


class _EitherGenerator(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, CpuGenerator)

    def __call__(cls, device: Any = None) -> Any:
        device = torch.device("cpu" if device is None else device)
        on_gpu = machine.running and device.type == "cuda"
        return CudaGenerator(device) if on_gpu else CpuGenerator(device)

    def __getattr__(cls, name: str) -> Any:
        return getattr(CpuGenerator, name)


class Generator(metaclass=_EitherGenerator):
    __module__ = "torch"


def _wrap_set_state(set_rng_state: Any) -> Any:
    @wraps(set_rng_state)
    def from_cpu_only(new_state: torch.Tensor) -> None:
        if getattr(new_state, "is_cuda", False):  # as after torch.load(map_location="cuda")
            raise TypeError("RNG state must be a torch.ByteTensor")
        set_rng_state(new_state)

    return from_cpu_only


def install(patches: Patches) -> None:
    for module in (torch, torch.random):
        patches.wrap(module, "set_rng_state", _wrap_set_state)
    patches.replace(torch, Generator=Generator)
    patches.replace(torch.cuda, default_generators=default_generators())
