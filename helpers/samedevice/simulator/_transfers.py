"""Copies between places, and their gradients' way back."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._machine import HOST, thread
from ._marks import (
    mark_new,
    no_torch_function,
    place_of,
    real_device,
    settle,
    storages,
    wrapper_levels,
)
from ._observers import observers
from ._origins import record_origin
from ._places import CPU, NOWHERE

_to = torch._C.TensorBase.to


@contextmanager
def targeting(place: int | None) -> Iterator[None]:
    """Put at `place` whatever the operators inside are asked to make on the CPU."""
    outer, thread.target = thread.target, place
    try:
        yield
    finally:
        thread.target = outer


def move(tensor: Tensor, place: int, **options: Any) -> Tensor:
    """What `tensor.to(device, **options)` does on a machine with GPUs."""
    settle(tensor, place)
    source = place_of(tensor)
    with no_torch_function():
        on_host = real_device(tensor) == HOST
    if source == place and on_host:
        return _to(tensor, **options)
    result = copy_to(tensor, place, **options)
    if place == CPU and options.get("non_blocking"):
        pin(result)
    record_origin(result, "moved")
    for observer in observers:
        observer.moved(tensor, result)
    return result


def copy_to(tensor: Tensor, place: int, **options: Any) -> Tensor:
    source = place_of(tensor)
    with targeting(place):
        result = _to(tensor, **{**options, "device": HOST, "copy": True})
    with no_torch_function():
        mark_new(result, place)  # for where the operators are out of the simulator's sight
        for level in wrapper_levels(result):
            if level.grad_fn is not None:
                level.grad_fn.register_hook(partial(_bring_gradients, source))
    return result


def bring(tensor: Any, place: int) -> Any:
    """A gradient at the place where it belongs, copied only if it is known to be elsewhere."""
    if not isinstance(tensor, Tensor) or place == NOWHERE:
        return tensor
    settle(tensor, place)
    return tensor if place_of(tensor) in (place, NOWHERE) else _copy_gradient(tensor, place)


def _copy_gradient(gradient: Tensor, place: int) -> Tensor:
    with no_torch_function():
        return copy_to(gradient, place)


def _bring_gradients(place: int, gradients: tuple[Any, ...], *_: Any) -> tuple[Any, ...] | None:
    if thread.lenient is None:  # the graph has outlived the simulation
        return None
    return tuple(bring(gradient, place) for gradient in gradients)


def route_gradient_back(tensor: Tensor, place: int) -> None:
    """For an input that an operator legally read from another place, such as a CPU scalar.

    A leaf needs no hook: `.grad` brings its gradient home.
    """
    node: Any = tensor.grad_fn
    if node is not None and torch.is_grad_enabled() and "samedevice" not in node.metadata:
        node.metadata["samedevice"] = place
        node.register_prehook(partial(_bring_gradients, place))


def pin(tensor: Tensor) -> Tensor:
    with no_torch_function():
        for storage in storages(tensor):
            storage._pinned = True
    return tensor


def is_pinned(tensor: Tensor, device: Any = None) -> bool:
    with no_torch_function():
        return any(getattr(storage, "_pinned", False) for storage in storages(tensor))
