"""Copies of a model to experiment on, so that the original is never touched."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from .._tensors import REGISTERED, Found, find_tensors, join

T = TypeVar("T")


def copy_with(obj: T, convert: Callable[[torch.Tensor], torch.Tensor]) -> T:
    """A deep copy in which each tensor is replaced by `convert(tensor.detach())`."""
    memo: dict[int, Any] = {}
    for found in find_tensors(obj):
        if found.first is None and not nn.parameter.is_lazy(found.tensor):
            original = found.tensor
            duplicate = convert(original.detach())
            if isinstance(original, nn.Parameter):
                duplicate = nn.Parameter(duplicate, original.requires_grad)
            memo[id(original)] = duplicate
    return copy.deepcopy(obj, memo)


def moved_by_override(places: Iterable[Found]) -> set[str]:
    """The paths of unregistered tensors that their module's own `_apply` moves all the same."""
    owners = {
        found.holder.module_path: found.holder.module
        for found in places
        if found.holder and found.kind not in REGISTERED
    }
    moved = set()
    for path, module in owners.items():
        if type(module)._apply.__module__.startswith("torch."):
            continue
        # A real move on a copy without data shows what the override reaches.
        probe = copy_with(module, lambda tensor: tensor.to("meta"))
        results: dict[int, torch.Tensor] = {}

        def mark(tensor: torch.Tensor, results: dict[int, torch.Tensor] = results) -> torch.Tensor:
            result = tensor.detach()
            return results.setdefault(id(result), result)

        probe._apply(mark)
        moved |= {join(path, f.path) for f in find_tensors(probe) if id(f.tensor) in results}
    return moved
