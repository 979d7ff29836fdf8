"""Calls that make a tensor, with or without a `device` argument."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._device import _device_constructors

from .._machine import HOST, machine, place_named
from .._marks import no_torch_function, place_of, real_device, tensors_in
from .._observers import observers
from .._origins import record_origin
from .._places import CPU
from .._transfers import move, pin, targeting
from .registry import handles

_FACTORIES = frozenset({*_device_constructors(), torch.from_file})
_FROM_DATA = frozenset({torch.tensor, torch.as_tensor, torch.asarray})
_SPARSE = frozenset(func for func in _FACTORIES if func.__name__.startswith("sparse_"))


@handles(*_FACTORIES)
def create(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Any call with a `device` argument: make the result on the CPU, and mark it."""
    device = kwargs.get("device")
    if device is not None and not isinstance(device, (str, int, torch.device)):
        return func(*args, **kwargs)
    place = _default_place(func, args, kwargs) if device is None else place_named(device)
    if place is None and (device is not None or func in _FACTORIES):
        return func(*args, **kwargs)
    if device is not None:
        kwargs["device"] = HOST
    if pinned := kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    if (
        func in _SPARSE and place is not None and device is not None
    ):  # they keep the tensors that they are given
        args = tuple(move(v, place) if isinstance(v, Tensor) else v for v in args)
        kwargs = {k: move(v, place) if isinstance(v, Tensor) else v for k, v in kwargs.items()}
    with targeting(place):
        result = func(*args, **kwargs)
    if not isinstance(result, Tensor):
        return result
    if any(result is given for given in args):
        return result if place is None else move(result, place)
    if func in _FROM_DATA and place is not None and place_of(result) != place:
        return move(result, place)
    if pinned:
        if place_of(result) != CPU:
            raise RuntimeError("Only dense CPU tensors can be pinned")
        pin(result)
    if place is not None:
        record_origin(result, "made")
        for observer in observers:
            observer.created(result)
    return result


@handles(Tensor.new_tensor)
def _new_tensor(func: Any, tensor: Tensor, /, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    return create(func, tensor, *args, device=tensor.device if device is None else device, **kwargs)


def call_operator(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call through `torch.ops`. Other dispatch modes make most, so "cpu" here is no request."""
    devices = (value for value in (*args, kwargs.get("device")) if isinstance(value, torch.device))
    gpu = next((device for device in devices if device.type == "cuda"), None)
    if gpu is None or not machine.running:
        return op(*args, **kwargs)
    args = tuple(HOST if value is gpu else value for value in args)
    kwargs = {name: HOST if value is gpu else value for name, value in kwargs.items()}
    with targeting(place := place_named(gpu)):
        result = op(*args, **kwargs)
    return move(result, place) if isinstance(result, Tensor) and place is not None else result


def _default_place(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int | None:
    """Where a call without a device puts its result, or None if its operators know that."""
    if func not in _FACTORIES:
        return None
    source = kwargs.get("out")
    if func in _FROM_DATA:
        source = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    elif func in _SPARSE:
        source = kwargs.get("values", next(reversed([*tensors_in(args)]), None))
    elif func is torch.nested.nested_tensor:
        source = next(tensors_in(args), None)
    if not isinstance(source, Tensor):
        return CPU
    with no_torch_function():
        return place_of(source) if real_device(source) == HOST else None
