"""Stand-ins for the parts of PyTorch that no mode can reach. Each file installs its own."""

from importlib import import_module

import torch

from .._patches import Patches
from .._random import default_generators
from . import (
    autocast,
    autograd,
    compilers,
    cuda,
    cuda_memory,
    distributed,
    export,
    functionals,
    generators,
    legacy_types,
    parallel,
    processes,
    stale_reads,
    storage,
    streams,
    sync_debug,
    tensor,
    threads,
    unsupported,
)

_PARTS = (
    *(storage, tensor, functionals, autograd, autocast, legacy_types),
    *(cuda, cuda_memory, streams, generators, sync_debug, stale_reads),
    *(threads, processes, parallel, distributed, compilers, export, unsupported),
)


def install() -> Patches:
    """Install all of them, or none."""
    # Optimizers import it on first use, and it would keep whatever stand-ins it found then.
    import_module("torch._dynamo")
    patches = Patches()
    try:
        for part in _PARTS:
            part.install(patches)
    except BaseException:
        patches.close()
        raise
    return patches


def follow_settings() -> None:
    """Bring up to date what depends on the settings, which change as simulations nest."""
    torch.cuda.default_generators = default_generators()  # type: ignore[assignment]
    torch.cuda._cached_device_count = None
    torch.nn.parallel._functions._streams = None  # DataParallel keeps one for each GPU
    stale_reads.follow_settings()
