"""Where CUDA's kernels take other dtypes than the CPU's, or are far faster in some."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Run = Callable[..., Any]
Kernel = Callable[[Run, tuple[Any, ...], dict[str, Any]], Any]

_NARROW = frozenset({torch.float16, torch.bfloat16})
_INTEGERS = {
    torch.int64: "Long",
    torch.int32: "Int",
    torch.int16: "Short",
    torch.int8: "Char",
    torch.uint8: "Byte",
    torch.bool: "Bool",
}


def _cast(value: Any, old: torch.dtype, new: torch.dtype) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(_cast(item, old, new) for item in value)
    return value.to(new) if isinstance(value, Tensor) and value.dtype is old else value


def run_widened(run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Compute in float32 and round, which is also how CUDA accumulates."""
    dtypes = {
        value.dtype for value in args if isinstance(value, Tensor) and value.dtype.is_floating_point
    }
    if len(dtypes) != 1 or not dtypes <= _NARROW:
        return run(*args, **kwargs)
    narrow = dtypes.pop()
    return _cast(run(*_cast(args, narrow, torch.float32), **kwargs), torch.float32, narrow)


def _slow_when_narrow(run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if args[0].dtype in _NARROW and "out" not in kwargs:
        return run_widened(run, args, kwargs)
    return run(*args, **kwargs)


def _no_integers(cuda_name: str) -> Kernel:
    def kernel(run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        dtype = args[0].dtype
        if dtype in _INTEGERS and args[1].dtype is dtype and args[0].numel() and args[1].numel():
            if args[0].layout is args[1].layout is torch.strided:
                raise NotImplementedError(
                    f"\"{cuda_name}\" not implemented for '{_INTEGERS[dtype]}'"
                )
        return _slow_when_narrow(run, args, kwargs)

    return kernel


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("mm", "addmm", "addbmm"), _no_integers("addmm_cuda")),
    **dict.fromkeys(("bmm", "baddbmm"), _no_integers("baddbmm_cuda")),
    **dict.fromkeys(("mv", "addmv"), _no_integers("addmv_impl_cuda")),
    **dict.fromkeys(("dot", "vdot"), _no_integers("dot")),
    **dict.fromkeys(("convolution", "convolution_backward"), _slow_when_narrow),
}
