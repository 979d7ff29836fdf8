"""DistributedDataParallel with one simulated GPU a process, over gloo."""

from functools import wraps
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .._machine import say_once
from .._patches import Patches
from .._places import NOWHERE
from .autograd import in_cpp


def _without_nccl(backend: Any) -> Any:
    if backend is not None and "nccl" in str(backend).lower():
        say_once("NCCL needs real GPUs, so the simulated GPU runs this process group over gloo.")
        return "gloo"
    return backend


def _wrap_init(init_process_group: Any) -> Any:
    @wraps(init_process_group)
    def over_gloo(backend: Any = None, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("device_id", None)
        return init_process_group(_without_nccl(backend) or "gloo", *args, **kwargs)

    return over_gloo


def _wrap_new_group(new_group: Any) -> Any:
    @wraps(new_group)
    def over_gloo(ranks: Any = None, timeout: Any = None, backend: Any = None, **rest: Any) -> Any:
        rest.pop("device_id", None)
        return new_group(ranks, timeout, _without_nccl(backend), **rest)

    return over_gloo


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
        if module.training and input.is_cuda and dist.is_initialized():
            if dist.get_world_size(module.process_group) > 1:
                raise NotImplementedError(
                    "SyncBatchNorm cannot be simulated across processes: its kernels exist only "
                    "for CUDA. Use BatchNorm while simulating, or run this on real GPUs."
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
    patches.replace(dist, is_nccl_available=lambda: True)
    for name in ("_broadcast_coalesced", "_verify_params_across_processes"):
        patches.wrap(dist, name, _placeless)
    for name in ("__init__", "_rebuild_buckets"):
        patches.wrap(dist.Reducer, name, _placeless)
    patches.wrap(nn.SyncBatchNorm, "forward", _wrap_sync_batch_norm)
