"""Each simulated GPU's account of its memory."""

import gc

import torch

from ._places import CPU

KIB, MIB, GIB = 2**10, 2**20, 2**30
DEFAULT_CAPACITY = 80 * GIB
ROUNDING = 512
SEGMENT = 2 * MIB


class Gpu:
    def __init__(self, index: int) -> None:
        self.place = index
        with torch._C.DisableTorchFunction():
            self.device = torch.device("cuda", index)
        self.capacity = DEFAULT_CAPACITY
        self.fraction = 1.0
        self.allocated = 0
        self.peak = 0
        self.cached = 0  # the most in use since the cache was last emptied
        self.peak_cached = 0
        self.used = False

    def retire(self) -> None:
        """Turn every tensor that is still on this GPU into a CPU tensor."""
        self.place = CPU

    def reserved(self, in_use: int) -> int:
        return min(-(-in_use // SEGMENT) * SEGMENT, max(self.capacity, in_use))

    def has_room(self, nbytes: int) -> bool:
        return self.allocated + nbytes <= self.capacity * self.fraction

    def check_room(self, nbytes: int) -> None:
        if nbytes and not self.has_room(nbytes):
            gc.collect()  # so that the verdict does not depend on when the collector last ran
            if not self.has_room(nbytes):
                raise self.out_of_memory(nbytes)

    def out_of_memory(self, nbytes: int) -> torch.OutOfMemoryError:
        reserved = self.reserved(self.allocated)
        allowed = f"{_size(int(self.capacity * self.fraction))} allowed; " * (self.fraction < 1)
        return torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {_size(_request(nbytes))}. "
            f"GPU {self.place} has a total capacity of {_size(self.capacity)} of which "
            f"{_size(max(self.capacity - reserved, 0))} is free. {allowed}Of the allocated memory "
            f"{_size(self.allocated)} is allocated by PyTorch, and "
            f"{_size(reserved - self.allocated)} is reserved by PyTorch but unallocated. "
            "If reserved but unallocated memory is large try setting "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.  See "
            "documentation for Memory Management  (https://docs.pytorch.org/docs/stable/notes/"
            "cuda.html#optimizing-memory-usage-with-pytorch-cuda-alloc-conf)"
        )


class Block:
    """A storage's share of a GPU. The storage holds it, so that both are freed together."""

    __slots__ = ("gpu", "nbytes")

    def __init__(self, gpu: Gpu, nbytes: int) -> None:
        self.gpu = gpu
        self.nbytes = 0
        nbytes = (nbytes + ROUNDING - 1) & -ROUNDING
        if gpu.allocated + nbytes > gpu.capacity * gpu.fraction:
            gpu.check_room(nbytes)
        self.nbytes = nbytes
        gpu.allocated += nbytes
        if gpu.allocated > gpu.peak or gpu.allocated > gpu.cached:
            gpu.used = True
            gpu.peak = max(gpu.peak, gpu.allocated)
            gpu.cached = max(gpu.cached, gpu.allocated)
            gpu.peak_cached = max(gpu.peak_cached, gpu.cached)

    def __del__(self) -> None:
        self.gpu.allocated -= self.nbytes


def _request(nbytes: int) -> int:
    """The size of the segment that CUDA's caching allocator would ask the driver for."""
    if nbytes <= MIB:
        return SEGMENT
    return 20 * MIB if nbytes < 10 * MIB else -(-nbytes // SEGMENT) * SEGMENT


def _size(nbytes: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if nbytes > unit:
            return f"{nbytes / unit:.2f} {name}"
    return f"{nbytes} bytes"
