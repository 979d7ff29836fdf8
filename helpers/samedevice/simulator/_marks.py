"""Read and write the mark, on a tensor's storage, that says where the tensor is.

Views, `.data =` and `Parameter` all share the storage, so they need no code of their own.
Functions here expect `__torch_function__` to be off, but for `place_of` and `settle`.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ._machine import machine
from ._memory import Block
from ._places import CPU, NOWHERE

storage_of = torch._C.TensorBase.untyped_storage
real_device = torch._C.TensorBase.device.__get__  # type: ignore[attr-defined]
storage_device = torch._C.StorageBase.device.__get__  # type: ignore[attr-defined]
no_torch_function = torch._C.DisableTorchFunction
_functorch = torch._C._functorch

# While simulating, UNMARKED is the storage class's own `_mark`, so reading a mark never fails.
UNMARKED = SimpleNamespace(gpu=SimpleNamespace(place=CPU), nbytes=0)
_UNPLACED = SimpleNamespace(gpu=SimpleNamespace(place=NOWHERE), nbytes=0)

_SPARSE_PARTS = {
    torch.sparse_coo: ("_values", "_indices"),
    torch.sparse_csr: ("values", "crow_indices", "col_indices"),
    torch.sparse_bsr: ("values", "crow_indices", "col_indices"),
    torch.sparse_csc: ("values", "ccol_indices", "row_indices"),
    torch.sparse_bsc: ("values", "ccol_indices", "row_indices"),
}


def wrapper_levels(tensor: Tensor) -> Iterator[Tensor]:
    """The tensor, and each one that `torch.func` has wrapped inside it."""
    yield tensor
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
        yield tensor


def storages(tensor: Tensor) -> list[Any]:
    """The storages that hold a tensor's data, its values first."""
    *_, tensor = wrapper_levels(tensor)
    if (parts := _SPARSE_PARTS.get(tensor.layout)) is not None:
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            return [storage_of(getattr(tensor, part)()) for part in parts]
    if tensor.layout is torch.jagged:
        return storages(tensor._values)  # type: ignore[arg-type]
    try:
        return [storage_of(tensor)]
    except RuntimeError:  # an opaque tensor, such as oneDNN's
        return []


def read_place(tensor: Tensor) -> int:
    try:
        if not _functorch.is_functorch_wrapped_tensor(tensor):
            return storage_of(tensor)._mark.gpu.place  # type: ignore[attr-defined]
    except RuntimeError:
        pass  # a sparse tensor has no storage of its own
    found = storages(tensor)
    if found:
        return found[0]._mark.gpu.place
    return NOWHERE if _functorch.is_legacy_batchedtensor(tensor) else CPU  # it cannot be unwrapped


def place_of(tensor: Tensor) -> int:
    if not machine.running:
        return CPU
    with no_torch_function():
        return read_place(tensor)


def mark_storage(storage: Any, place: int) -> None:
    vars(storage).pop("_mark", None)
    if place == NOWHERE:
        storage._mark = _UNPLACED
    elif place != CPU and storage_device(storage).type == "cpu":
        storage._mark = Block(machine.gpus[place], storage.nbytes())


def mark_new(result: Any, place: int) -> None:
    """Put the tensors in an operator's result at `place`, but for those that have one."""
    if isinstance(result, Tensor):
        for storage in storages(result):
            if storage._mark is UNMARKED or storage._mark is _UNPLACED:
                mark_storage(storage, place)
    elif isinstance(result, (list, tuple)):
        for item in result:
            mark_new(item, place)


def settle(tensor: Tensor, place: int) -> None:
    """Give a place to a tensor that has none yet."""
    with no_torch_function():
        if read_place(tensor) == NOWHERE:
            mark_new(tensor, place)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
