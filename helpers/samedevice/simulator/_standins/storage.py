"""Storages say where they are and keep that when copied, so that saving and loading work."""

from typing import Any

import torch

from .._machine import device_at, place_named
from .._marks import UNMARKED, mark_storage, storage_device
from .._patches import Patches
from .._places import CPU


def _device(storage: Any) -> torch.device:
    place = storage._mark.gpu.place
    return storage_device(storage) if place == CPU else device_at(place)


def _copy_to(storage: Any, place: int) -> Any:
    copy = torch.UntypedStorage(storage.nbytes())
    mark_storage(copy, place)
    return copy.copy_(storage)


def install(patches: Patches) -> None:
    def wrap_clone(clone: Any) -> Any:
        def on_same_device(storage: Any) -> Any:
            place = storage._mark.gpu.place
            return clone(storage) if place == CPU else _copy_to(storage, place)

        return on_same_device

    def wrap_to(to: Any) -> Any:
        def to_any_device(storage: Any, device: torch.device, non_blocking: bool = False) -> Any:
            place = place_named(device)
            if place is None or (place == CPU and storage._mark.gpu.place == CPU):
                return to(storage, device, non_blocking)
            return storage if place == storage._mark.gpu.place else _copy_to(storage, place)

        return to_any_device

    def wrap_resize(resize: Any) -> Any:
        def resize_and_count(storage: Any, size: int) -> Any:
            result = resize(storage, size)
            mark_storage(storage, storage._mark.gpu.place)
            return result

        return resize_and_count

    patches.set(torch.UntypedStorage, _mark=UNMARKED, device=property(_device))
    patches.wrap(torch.UntypedStorage, "clone", wrap_clone)
    patches.wrap(torch.UntypedStorage, "resize_", wrap_resize)
    patches.wrap("torch.storage", "_to", wrap_to)
