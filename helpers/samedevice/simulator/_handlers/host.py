"""Calls that only a CPU tensor, or only a GPU tensor, can answer."""

from typing import Any

from torch import Tensor

from .._faults import refuse
from .._marks import place_of
from .._places import CPU, NOWHERE
from .._rules.legacy_names import type_name
from .._transfers import is_pinned, move, pin
from .registry import handles


@handles(Tensor.numpy)
def _numpy(func: Any, tensor: Tensor, /, *, force: bool = False) -> Any:
    if place_of(tensor) in (CPU, NOWHERE):
        return func(tensor, force=force)
    if force:
        return func(move(tensor.detach(), CPU), force=True)
    message = (
        f"can't convert {tensor.device} device type tensor to numpy. Use Tensor.cpu() to copy the "
        "tensor to host memory first."
    )
    refuse(TypeError(message), "numpy", [tensor], CPU)
    return func(tensor, force=True)


@handles(Tensor.apply_, Tensor.map_, Tensor.map2_)
def _host_only(func: Any, tensor: Tensor, /, *args: Any) -> Tensor:
    if place_of(tensor) >= 0:
        error = TypeError(f"{func.__name__} is only implemented on CPU tensors")
        refuse(error, func.__name__, [tensor], CPU)
    return func(tensor, *args)


@handles(Tensor.pin_memory)
def _pin_memory(func: Any, tensor: Tensor, /, device: Any = None) -> Tensor:
    if (place := place_of(tensor)) >= 0:
        message = f"cannot pin '{type_name(tensor, place)}' only dense CPU tensors can be pinned"
        refuse(RuntimeError(message), "pin_memory", [tensor], CPU)
    return tensor if is_pinned(tensor) else pin(tensor.clone())


@handles(Tensor.is_pinned)
def _is_pinned(func: Any, tensor: Tensor, /, device: Any = None) -> bool:
    return is_pinned(tensor)


@handles(Tensor.record_stream)
def _record_stream(func: Any, tensor: Tensor, /, stream: Any) -> None:
    if place_of(tensor) == CPU:
        func(tensor, stream)  # which the CPU refuses
