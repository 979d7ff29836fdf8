"""The memory statistics beneath `torch.cuda` and `torch.accelerator`."""

from types import SimpleNamespace
from typing import Any

import torch

from .._machine import check_ordinal, machine
from .._memory import Gpu
from .._patches import Patches
from .cuda import nothing

_UNCOUNTED = (
    *("allocation", "segment", "active", "inactive_split", "inactive_split_bytes"),
    *("oversize_allocations", "oversize_segments"),
)


def _gpu(index: int) -> Gpu:
    return machine.gpus[check_ordinal(index)]


def _statistic(current: int = 0, peak: int = 0) -> dict[str, Any]:
    zeros = dict.fromkeys(("current", "peak", "allocated", "freed"), 0)
    totals = zeros | {"current": current, "peak": peak}
    return {"all": totals, "small_pool": zeros, "large_pool": zeros, **zeros}


def _statistics(index: int) -> dict[str, Any]:
    gpu = _gpu(index)
    in_use = _statistic(gpu.allocated, gpu.peak)
    return {
        **dict.fromkeys(_UNCOUNTED, _statistic()),
        **dict.fromkeys(("allocated_bytes", "active_bytes", "requested_bytes"), in_use),
        **dict.fromkeys(("num_ooms", "num_alloc_retries"), 0),
        "reserved_bytes": _statistic(gpu.reserved(gpu.cached), gpu.reserved(gpu.peak_cached)),
    }


def _reset_peak(index: int) -> None:
    gpu = _gpu(index)
    gpu.peak, gpu.peak_cached = gpu.allocated, gpu.cached


def _empty_cache() -> None:
    for gpu in machine.gpus:
        gpu.cached = gpu.allocated


def _free_and_total(index: int) -> tuple[int, int]:
    gpu = _gpu(index)
    return max(gpu.capacity - gpu.reserved(gpu.cached), 0), gpu.capacity


def _set_fraction(fraction: float, index: int) -> None:
    _gpu(index).fraction = fraction


def install(patches: Patches) -> None:
    patches.set(
        torch._C,
        _cuda_memoryStats=_statistics,
        _cuda_resetPeakMemoryStats=_reset_peak,
        _cuda_resetAccumulatedMemoryStats=nothing,
        _cuda_emptyCache=_empty_cache,
        _cuda_setMemoryFraction=_set_fraction,
        _cuda_getMemoryFraction=lambda index: _gpu(index).fraction,
        _cuda_getAllocatorBackend=lambda: "native",
        _accelerator_isAllocatorInitialized=lambda: True,
        _accelerator_getDeviceStats=_statistics,
        _accelerator_resetPeakStats=_reset_peak,
        _accelerator_resetAccumulatedStats=nothing,
        _accelerator_emptyCache=_empty_cache,
        _accelerator_getMemoryInfo=_free_and_total,
    )
    runtime = SimpleNamespace(
        cudaMemGetInfo=_free_and_total, cudaProfilerStart=lambda: 0, cudaProfilerStop=lambda: 0
    )
    patches.replace(torch.cuda, _cudart=runtime, check_error=nothing)
