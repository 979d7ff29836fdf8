"""What the function mode does with each call that names a device or leaves one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._device import _device_constructors

from ._faults import refuse
from ._machine import HOST, current_gpu, machine, place_named
from ._marks import no_torch_function, place_of, real_device, storages, tensors_in
from ._observers import observers
from ._origins import record_origin
from ._places import CPU, NOWHERE
from ._rules.checks import Refusal
from ._rules.functions import FUNCTION_RULES
from ._rules.legacy_names import type_name
from ._transfers import copy_to, is_pinned, move, pin, targeting

Handler = Callable[..., Any]
HANDLERS: dict[Any, Handler] = {}

_FACTORIES = frozenset({*_device_constructors(), torch.from_file})
_FROM_DATA = frozenset({torch.tensor, torch.as_tensor, torch.asarray})
_SPARSE = frozenset(func for func in _FACTORIES if func.__name__.startswith("sparse_"))


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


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


@handles(Tensor.data.__set__)  # type: ignore[attr-defined]
def _set_data(func: Any, tensor: Tensor, data: Any) -> None:
    moves = isinstance(data, Tensor) and place_of(data) != place_of(tensor)
    if moves and tensor.is_leaf and (gradient := tensor.grad) is not None:
        with no_torch_function():
            for storage in storages(gradient):
                storage._stays = True  # so that `.grad` does not bring it along
    func(tensor, data)


@handles(torch._pad_packed_sequence)
def _pad_packed_sequence(func: Any, /, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    padded, lengths = func(*args, **kwargs)
    return padded, _unseen_copy(lengths, CPU)  # they are made beside the batch sizes


@handles(torch.ctc_loss)
def _ctc_loss(func: Any, log_probs: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """It moves its targets and lengths itself, by calls that do nothing on the CPU."""
    place = place_of(log_probs)
    args = tuple(_unseen_copy(arg, place) if isinstance(arg, Tensor) else arg for arg in args)
    return func(log_probs, *args, **kwargs)


def _unseen_copy(tensor: Tensor, place: int) -> Tensor:
    with torch._C._DisableTorchDispatch():
        return tensor if place_of(tensor) == place else copy_to(tensor, place)


@handles(*FUNCTION_RULES)
def _checked(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        with no_torch_function():
            FUNCTION_RULES[func](*args, **kwargs)
    except Refusal as refusal:
        message, place = refusal.message, refusal.place
        tensors = [operand.tensor for operand in refusal.operands]
    else:
        return func(*args, **kwargs)
    place = refuse(RuntimeError(message), func.__name__.strip("_"), tensors, place)

    def mended(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(mended, value))
        stray = isinstance(value, Tensor) and (place != CPU or any(value is t for t in tensors))
        return copy_to(value, place) if stray and place_of(value) != place else value

    return func(*mended(args), **{name: mended(value) for name, value in kwargs.items()})


@handles(torch.nn.functional.scaled_dot_product_attention)
def _attention(func: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    query = args[0] if args else kwargs["query"]
    if query.is_cuda and not torch.backends.cuda.math_sdp_enabled():
        with sdpa_kernel(SDPBackend.MATH):  # in place of a backend that only CUDA has
            return _checked(func, *args, **kwargs)
    return _checked(func, *args, **kwargs)
