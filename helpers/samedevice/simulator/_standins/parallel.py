"""The C++ helpers that sort and copy tensors by device, for DataParallel and optimizers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._faults import refuse
from .._machine import check_ordinal, device_at
from .._marks import no_torch_function, place_of, read_place
from .._patches import Patches
from .._places import CPU, NOWHERE
from .._transfers import copy_to


def _send(tensor: Tensor, place: int) -> Tensor:
    with no_torch_function():
        return tensor if read_place(tensor) == place else copy_to(tensor, place, non_blocking=True)


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim)
    return [_send(chunk, check_ordinal(at)) for chunk, at in zip(chunks, devices, strict=False)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    return torch.cat([_send(tensor, destination) for tensor in tensors], dim)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [_send(tensor, check_ordinal(device)) for device in devices]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    if any(place_of(tensor) != devices[0] for tensor in tensors):
        message = f"All tensors must be on devices[0]: {devices[0]}"
        refuse(RuntimeError(message), "broadcast", tensors, devices[0])
    copies = ([_send(t.detach(), check_ordinal(at)) for t in tensors] for at in devices[1:])
    return [list(tensors), *copies]


def _wrap_grouping(group: Any) -> Any:
    def by_place(lists: Sequence[Sequence[Any]], with_indices: bool = False) -> dict[Any, Any]:
        with no_torch_function():
            rows: dict[int, list[int]] = {}
            for index, leader in enumerate(lists[0] if lists else ()):
                rows.setdefault(CPU if leader is None else read_place(leader), []).append(index)
            if len(rows) < 2:
                place = next(iter(rows), CPU)
                _check_companions(lists, place)
                return _rekeyed(group(lists, with_indices), place)
            groups = {}
            for place, indices in rows.items():
                part = [[tensors[i] for i in indices] if tensors else [] for tensors in lists]
                _check_companions(part, place)
                for key, (grouped, at) in _rekeyed(group(part, with_indices), place).items():
                    groups[key] = grouped, [indices[i] for i in at]
            return groups

    return by_place


def _rekeyed(groups: dict[Any, Any], place: int) -> dict[Any, Any]:
    if place == CPU:
        return groups
    return {(device_at(place), dtype): found for (_, dtype), found in groups.items()}


def _check_companions(lists: Sequence[Sequence[Any]], place: int) -> None:
    for tensors in lists[1:]:
        for tensor in tensors:
            if tensor is None or (own := read_place(tensor)) in (place, NOWHERE):
                continue
            if own != CPU or tensor.dtype not in (torch.float32, torch.float64):
                message = (
                    "Tensors of the same index must be on the same device and the same dtype "
                    "except `step` tensors that can be CPU and float32/64 notwithstanding"
                )
                refuse(RuntimeError(message), "the optimizer", [tensor], place)


def install(patches: Patches) -> None:
    patches.set(
        torch._C,
        _scatter=_scatter,
        _gather=_gather,
        _broadcast=_broadcast,
        _broadcast_coalesced=_broadcast_coalesced,
    )
    patches.wrap(torch._C, "_group_tensors_by_device_and_dtype", _wrap_grouping)
    patches.replace("torch.cuda.nccl", is_available=lambda tensors: False)
    patches.replace("torch.nn.parallel._functions", _streams=None)
