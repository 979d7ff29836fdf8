"""`torch.Generator("cuda")`, which PyTorch cannot build without a GPU."""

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


def install(patches: Patches) -> None:
    patches.replace(torch, Generator=Generator)
    patches.replace(torch.cuda, default_generators=default_generators())
