"""DistributedDataParallel with one simulated GPU a process, over gloo."""

import weakref
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .._faults import refuse
from .._machine import current_gpu, say_once
from .._marks import tensors_in
from .._patches import Patches
from .._places import NOWHERE
from .autograd import in_cpp

_COLLECTIVES = (
    *("all_reduce", "all_gather", "all_gather_into_tensor", "all_to_all_single", "broadcast"),
    *("gather", "reduce", "reduce_scatter", "reduce_scatter_tensor", "scatter"),
    *("send", "recv"),
)
_asked_for: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()  # by group


def _without_nccl(backend: Any) -> Any:
    if backend is not None and "nccl" in str(backend).lower():
        say_once("NCCL needs real GPUs, so the simulated GPU runs this process group over gloo.")
        return "gloo"
    return backend


def _wrap_init(init_process_group: Any) -> Any:
    @wraps(init_process_group)
    def over_gloo(backend: Any = None, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("device_id", None)
        init_process_group(_without_nccl(backend) or "gloo", *args, **kwargs)
        if backend is not None:
            _asked_for[dist.group.WORLD] = str(backend).lower()

    return over_gloo


def _wrap_new_group(new_group: Any) -> Any:
    @wraps(new_group)
    def over_gloo(
        ranks: Any = None, timeout: Any = None, backend: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        kwargs.pop("device_id", None)
        group = new_group(ranks, timeout, _without_nccl(backend), *args, **kwargs)
        if isinstance(group, dist.ProcessGroup):
            _asked_for[group] = str(backend or dist.get_backend()).lower()
        return group

    return over_gloo


def _backend_asked_for(group: Any) -> str | None:
    group = dist.group.WORLD if group is None else group
    return _asked_for.get(group) if isinstance(group, dist.ProcessGroup) else None


def _wrap_get_backend(get_backend: Any) -> Any:
    @wraps(get_backend)
    def as_asked_for(group: Any = None) -> Any:
        return _backend_asked_for(group) or get_backend(group)

    return as_asked_for


def _wrap_collective(collective: Any) -> Any:
    @wraps(collective)
    def on_gpu_only(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        group = next((each for each in values if isinstance(each, dist.ProcessGroup)), None)
        strays = [tensor for tensor in tensors_in(values) if tensor.is_cpu]
        if strays and _backend_asked_for(group) == "nccl":
            error = RuntimeError("No backend type associated with device type cpu")
            refuse(error, f"NCCL's {collective.__name__}", strays, current_gpu())
        return collective(*args, **kwargs)

    return on_gpu_only


def _wrap_barrier(barrier: Any) -> Any:
    @wraps(barrier)
    def on_cpu(*args: Any, device_ids: Any = None, **kwargs: Any) -> Any:
        return barrier(*args, **kwargs)

    return on_cpu


def _placeless(function: Any) -> Any:
    """DDP's buckets are made in C++, so they get no place until they meet a gradient."""

    def with_unplaced_buckets(*args: Any, **kwargs: Any) -> Any:
        with in_cpp(NOWHERE):
            return function(*args, **kwargs)

    return with_unplaced_buckets


def _wrap_sync_batch_norm(forward: Any) -> Any:
    def unless_syncing(module: Any, input: torch.Tensor) -> torch.Tensor:
        syncs = module.training and input.is_cuda and dist.is_initialized()
        if syncs and dist.get_world_size(module.process_group) > 1:
            raise NotImplementedError(
                "SyncBatchNorm cannot be simulated across processes: its kernels exist only for "
                "CUDA. Use BatchNorm while simulating, or run this on real GPUs."
            )
        return forward(module, input)

    return unless_syncing


def install(patches: Patches) -> None:
    if not dist.is_available():
        return
    for module in (dist, dist.distributed_c10d):
        patches.wrap(module, "init_process_group", _wrap_init)
        patches.wrap(module, "new_group", _wrap_new_group)
        patches.wrap(module, "barrier", _wrap_barrier)
    for name in _COLLECTIVES:
        patches.wrap(dist, name, _wrap_collective)
    patches.wrap(dist, "get_backend", _wrap_get_backend)
    patches.replace(dist, is_nccl_available=lambda: True)
    for name in ("_broadcast_coalesced", "_verify_params_across_processes"):
        patches.wrap(dist, name, _placeless)
    for name in ("__init__", "_rebuild_buckets"):
        patches.wrap(dist.Reducer, name, _placeless)
    patches.wrap(nn.SyncBatchNorm, "forward", _wrap_sync_batch_norm)
