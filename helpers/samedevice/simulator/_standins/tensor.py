"""Tensor attributes that must tell the simulated place wherever they are read, modes or not."""

from typing import Any

import torch
from torch import Tensor

from .._faults import hide_own_frames, refuse
from .._machine import device_at, thread
from .._marks import no_torch_function, place_of, read_place, real_device, storages
from .._patches import Patches
from .._places import CPU, NOWHERE
from .._transfers import bring

_Base: Any = torch._C.TensorBase
_get_grad, _set_grad = _Base.grad.__get__, _Base.grad.__set__


def _device(tensor: Tensor) -> torch.device:
    with no_torch_function():
        place = read_place(tensor)
        return real_device(tensor) if place == CPU else device_at(place)


def _get_device(tensor: Tensor) -> int:
    index = _device(tensor).index
    return -1 if index is None else index


def _grad(tensor: Tensor) -> Tensor | None:
    """Autograd sees only the CPU, so a gradient is brought to its tensor's place when read."""
    with no_torch_function():
        gradient = _get_grad(tensor)
        if gradient is None or (place := read_place(tensor)) == read_place(gradient):
            return gradient
        if any(hasattr(storage, "_stays") for storage in storages(gradient)):
            return gradient
        gradient = bring(gradient, place)
        _set_grad(tensor, gradient)
        return gradient


def _assign_grad(tensor: Tensor, gradient: Any) -> None:
    with no_torch_function():
        if isinstance(gradient, Tensor) and read_place(gradient) not in (
            NOWHERE,
            read_place(tensor),
        ):
            own, given = _device(tensor), _device(gradient)
            message = (
                f"attempting to assign a gradient with device type '{given.type}' to a tensor "
                f"with device type '{own.type}'."
                if own.type != given.type
                else f"attempting to assign a gradient located on device with index "
                f"'{given.index}' to a tensor located on device with index '{own.index}'."
            )
            advice = " Please ensure that the gradient and the tensor are on the same device"
            try:
                refuse(RuntimeError(message + advice), ".grad", [gradient], read_place(tensor))
            except RuntimeError as error:
                hide_own_frames(error)
                raise
        _set_grad(tensor, gradient)


def _set_storage(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    source = args[0] if args else kwargs.get("source")
    if source is None:
        source, args = tensor.new_empty(0), (tensor.new_empty(0),)
    own, given = _device(tensor), getattr(source, "_untyped_storage", source).device
    if own != given and place_of(tensor) != NOWHERE and thread.lenient is None:
        raise RuntimeError(
            f'Attempted to set the storage of a tensor on device "{own}" to a storage on '
            f'different device "{given}".  This is no longer allowed; the devices must match.'
        )
    return _Base.set_(tensor, *args, **kwargs)


def install(patches: Patches) -> None:
    torch.overrides.get_default_nowrap_functions()  # cached for good, so from the real `.grad`
    patches.replace(
        Tensor,
        device=property(_device),
        is_cuda=property(lambda tensor: _device(tensor).type == "cuda"),
        is_cpu=property(lambda tensor: _device(tensor).type == "cpu"),
        grad=property(_grad, _assign_grad, lambda tensor: _assign_grad(tensor, None)),
        get_device=_get_device,
        set_=_set_storage,
    )
    patches.replace(torch, get_device=lambda input: _get_device(input))
