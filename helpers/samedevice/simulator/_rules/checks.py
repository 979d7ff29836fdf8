"""PyTorch's two general device checks, which the rules for single operators build on."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._machine import device_at
from .._marks import read_place, tensors_in
from .._places import CPU, NOWHERE

SAME_DEVICE = "Expected all tensors to be on the same device, but "


class Operand(NamedTuple):
    name: str
    tensor: Tensor
    place: int

    @property
    def device(self) -> torch.device:
        return device_at(self.place)

    @property
    def is_cpu_scalar(self) -> bool:
        return self.place == CPU and self.tensor.dim() == 0


class Refusal(Exception):
    """A rule's verdict: CUDA's message, the operands at fault, and where they belong if known."""

    def __init__(self, message: str, operands: Iterable[Operand], place: int | None = None) -> None:
        self.message, self.operands, self.place = message, list(operands), place


def operands(arguments: dict[str, Any], *names: str) -> list[Operand]:
    """The tensors among these arguments, by default all, that have a known place."""
    found = (
        Operand(name, tensor, read_place(tensor))
        for name in names or arguments
        for tensor in tensors_in(arguments.get(name))
    )
    return [operand for operand in found if operand.place != NOWHERE]


def is_mixed(found: Iterable[Operand]) -> bool:
    return len({operand.place for operand in found}) > 1


def first_gpu(found: Iterable[Operand]) -> int:
    return next((operand.place for operand in found if operand.place != CPU), CPU)


def generated_check(found: list[Operand], wrapper: str) -> int:
    """The check that PyTorch generates before a CUDA kernel. The first tensor sets the device."""
    for operand in found:
        if operand.place != found[0].place:
            raise Refusal(
                f"{SAME_DEVICE}got {operand.name} is on {operand.device}, different from other "
                f"tensors on {found[0].device} (when checking argument in method {wrapper})",
                found,
            )
    return first_gpu(found)


def iterator_check(found: list[Operand], scalars: Collection[str] = ()) -> int:
    """TensorIterator's check. One of the inputs named in `scalars` may be a 0-dim CPU tensor."""
    place = first_gpu(found)
    excused = 0
    for operand in found:
        if operand.place == place:
            continue
        if operand.is_cpu_scalar and operand.name in scalars:
            if excused:
                raise Refusal("Trying to pass too many CPU scalars to non-CPU kernel!", found)
            excused += 1
            continue
        raise Refusal(
            f"{SAME_DEVICE}found at least two devices, {device_at(place)} and {operand.device}!",
            [each for each in found if each is operand or not each.is_cpu_scalar],
        )
    return place
