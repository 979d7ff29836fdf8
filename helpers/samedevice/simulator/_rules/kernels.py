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
        if dtype in _INTEGERS:
            tensors = [value for value in args if isinstance(value, Tensor)]
            if all(t.dtype is dtype and t.layout is torch.strided and t.numel() for t in tensors):
                message = f"\"{cuda_name}\" not implemented for '{_INTEGERS[dtype]}'"
                raise NotImplementedError(message)
        return _slow_when_narrow(run, args, kwargs)

    return kernel


def _by_way_of(wider: torch.dtype, *dtypes: torch.dtype, back: bool = True) -> Kernel:
    """For dtypes that only CUDA's kernel takes."""

    def kernel(run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (dtype := args[0].dtype) not in dtypes or "out" in kwargs:
            return run(*args, **kwargs)
        result = run(args[0].to(wider), *args[1:], **kwargs)
        return result.to(dtype) if back else result

    return kernel


def _missing(name: str) -> Kernel:
    def kernel(*_: Any) -> Any:
        raise NotImplementedError(
            f"Could not run 'aten::{name}' with arguments from the 'CUDA' backend."
        )

    return kernel


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("mm", "addmm", "addbmm"), _no_integers("addmm_cuda")),
    **dict.fromkeys(("bmm", "baddbmm"), _no_integers("baddbmm_cuda")),
    **dict.fromkeys(("mv", "addmv"), _no_integers("addmv_impl_cuda")),
    **dict.fromkeys(("dot", "vdot"), _no_integers("dot")),
    "convolution": _no_integers("slow_conv2d_cuda"),
    "convolution_backward": _slow_when_narrow,
    "avg_pool2d": _no_integers("avg_pool2d_out_cuda_frame"),
    "avg_pool3d": _no_integers("avg_pool3d_out_cuda"),
    "max_pool2d_with_indices": _no_integers("max_pool2d_with_indices_out_cuda_frame"),
    "max_pool3d_with_indices": _no_integers("max_pool3d_with_indices_out_frame"),
    "abs": _by_way_of(torch.uint8, torch.bool),
    "histc": _by_way_of(torch.float64, *_INTEGERS.keys() - {torch.bool}),
    "trace": _by_way_of(torch.int64, torch.bool, back=False),
    "histogram": _missing("histogram"),
    "_histogramdd_from_bin_cts": _missing("_histogramdd_from_bin_cts"),
    "_histogramdd_from_bin_tensors": _missing("_histogramdd_from_bin_tensors"),
}
