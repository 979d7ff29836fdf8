"""`autocast("cuda")`, whose own kernels pass over what they see as CPU tensors."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._marks import no_torch_function, read_place, real_device, tensors_in
from .._patches import Patches
from .._places import CPU
from .._rules import autocast as policies

_OFF = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCUDA)
Arguments = dict[str, Any]


def _is_eligible(tensor: Tensor) -> bool:
    on_gpu = read_place(tensor) != CPU or real_device(tensor).type == "cuda"
    return on_gpu and tensor.is_floating_point() and tensor.dtype is not torch.float64


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, (list, tuple)):
        return [_cast(item, dtype) for item in value]
    return value.to(dtype) if isinstance(value, Tensor) and _is_eligible(value) else value


def _run_in(dtype: torch.dtype, op: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    return op(*_cast(args, dtype), **{name: _cast(value, dtype) for name, value in kwargs.items()})


def _lower(op: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    return _run_in(torch.get_autocast_dtype("cuda"), op, args, kwargs)


def _widest(op: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    wide = any(t.dtype is torch.float32 and _is_eligible(t) for t in tensors_in(args))
    return _run_in(torch.float32, op, args, kwargs) if wide else _lower(op, args, kwargs)


def _float32_result(op: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    given = [value for value in (*args, kwargs.get("dtype")) if isinstance(value, torch.dtype)]
    return op(*args, **kwargs) if given else _run_in(torch.float32, op, args, kwargs)


def _banned(op: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    if any(read_place(tensor) != CPU for tensor in tensors_in(args)):
        raise RuntimeError(policies.BANNED_MESSAGE)
    return op(*args, **kwargs)


def _kernel(policy: Callable[..., Any], op: Any) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(_OFF), no_torch_function():
            return policy(op, args, kwargs)

    return kernel


_POLICIES: list[tuple[Callable[..., Any], list[str]]] = [
    (_lower, policies.LOWER_PRECISION),
    (partial(_run_in, torch.float32), policies.FLOAT32),
    (_float32_result, policies.FLOAT32_UNLESS_ASKED),
    (_widest, policies.WIDEST_INPUT),
    (_banned, policies.BANNED),
]


def _register(patches: Patches) -> None:
    library = torch.library.Library("aten", "IMPL")
    patches.callback(library._destroy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for policy, names in _POLICIES:
            for name in names:
                packet, _, overload = name.partition(".")
                op = getattr(getattr(torch.ops.aten, packet), overload or "default")
                library.impl(op, _kernel(policy, op), "AutocastCUDA")


def install(patches: Patches) -> None:
    registered = False

    def wrap(set_enabled: Any) -> Any:
        # Registering takes longer than all else in starting, so it waits for the first use.
        def register_first(*args: Any, **kwargs: Any) -> None:
            nonlocal registered
            if not registered and args[-1:] != (False,):
                registered = True
                _register(patches)
            set_enabled(*args, **kwargs)

        return register_first

    patches.wrap(torch, "set_autocast_enabled", wrap)
