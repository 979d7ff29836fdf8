"""Calls that move a tensor, or spell a device."""

from typing import Any

import torch
from torch import Tensor

from .._machine import current_gpu, place_named
from .._marks import no_torch_function, place_of, storages
from .._places import CPU
from .._rules.legacy_names import type_name
from .._transfers import move
from .registry import handles


def _is_index(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _spell_out_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Turn an index or a tensor, as the destination of `to`, into a device."""
    if _is_index(kwargs.get("device")):
        kwargs["device"] = f"cuda:{kwargs['device']}"
    if "tensor" in kwargs and not args:
        args = (kwargs.pop("tensor"),)
    if args and isinstance(args[0], Tensor):
        return (args[0].device, args[0].dtype, *args[1:])
    return (f"cuda:{args[0]}", *args[1:]) if args and _is_index(args[0]) else args


@handles(torch._C._nn._parse_to)
def _parse_to(func: Any, *args: Any, **kwargs: Any) -> Any:
    args = _spell_out_device(args, kwargs)
    return func(*args, **kwargs)


@handles(torch.device)
def _device(func: Any, *args: Any, **kwargs: Any) -> torch.device:
    if _is_index(index := kwargs.get("device", args[0] if len(args) == 1 else None)):
        return func("cuda", index)
    return func(*args, **kwargs)


@handles(Tensor.to)
def _to(func: Any, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    args = _spell_out_device(args, kwargs)
    given = dict(kwargs)
    if "device" not in kwargs and (not args or isinstance(args[0], torch.dtype)):
        return func(tensor, *args, **kwargs)
    given.update(zip(("device", "dtype", "non_blocking", "copy"), args, strict=False))
    device = given.pop("device")
    place = None if device is None else place_named(device)
    return func(tensor, *args, **kwargs) if place is None else move(tensor, place, **given)


@handles(Tensor.cuda)
def _cuda(
    func: Any, tensor: Tensor, /, device: Any = None, non_blocking: bool = False, **options: Any
) -> Tensor:
    place = place_named(current_gpu() if device is None else device)
    if place is None or place == CPU:
        raise RuntimeError("Invalid device, must be cuda device")
    return move(tensor, place, non_blocking=non_blocking, **options)


@handles(Tensor.cpu)
def _cpu(func: Any, tensor: Tensor, /, **options: Any) -> Tensor:
    return move(tensor, CPU, **options)


@handles(Tensor.type_as)
def _type_as(func: Any, tensor: Tensor, /, other: Tensor) -> Tensor:
    return _to(Tensor.to, tensor, other)


@handles(Tensor.type)
def _type(func: Any, tensor: Tensor, /, dtype: Any = None, non_blocking: bool = False) -> Any:
    place = place_of(tensor)
    if dtype is None:
        return type_name(tensor, place)
    if isinstance(dtype, torch.dtype):
        return func(tensor, dtype, non_blocking)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    cast = func(tensor, name.replace(".cuda", ""), non_blocking)
    if ".cuda." not in name:
        return move(cast, CPU, non_blocking=non_blocking)
    return move(cast, place if place >= 0 else current_gpu(), non_blocking=non_blocking)


@handles(Tensor.data.__set__)  # type: ignore[attr-defined]
def _set_data(func: Any, tensor: Tensor, data: Any) -> None:
    moves = isinstance(data, Tensor) and place_of(data) != place_of(tensor)
    if moves and tensor.is_leaf and (gradient := tensor.grad) is not None:
        with no_torch_function():
            for storage in storages(gradient):
                storage._stays = True  # so that `.grad` does not bring it along
    func(tensor, data)
