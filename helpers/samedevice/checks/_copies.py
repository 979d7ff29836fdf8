"""Copies of a model to experiment on, so that the original is never touched."""

import contextlib
import copy
import functools
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from .._tensors import REGISTERED, Found, class_attributes, find_tensors, is_boundary, join
from ..move import _builtin_base, _instance_dict, _Rebuilder

T = TypeVar("T")
Convert = Callable[[torch.Tensor], torch.Tensor]


def copy_with(obj: T, convert: Convert) -> T:
    """A deep copy in which each tensor is replaced by `convert(tensor)`, without its graph.

    Unlike `copy.deepcopy`, it copies closures, so a lambda or hook that captured `self` works on
    the copy. It takes tensors that have a graph, and shares what cannot be copied, such as a lock.
    """
    return _Copier(convert).visit(obj, 0)


class _Copier(_Rebuilder):
    max_depth = sys.maxsize

    def __init__(self, convert: Convert) -> None:
        super().__init__()
        self.convert = convert
        self.class_attributes: Callable[[type], list] = functools.cache(class_attributes)

    def tensor(self, tensor: torch.Tensor, depth: int = 0) -> torch.Tensor:
        if nn.parameter.is_lazy(tensor):
            make: Any = type(tensor)
            return make(tensor.requires_grad, device="cpu", dtype=tensor.dtype)
        new = self.convert(tensor).detach()
        if isinstance(tensor, nn.Parameter) and type(new) is torch.Tensor:
            new = torch.Tensor._make_subclass(type(tensor), new, tensor.requires_grad)
        elif tensor.requires_grad and tensor.is_leaf:
            new.requires_grad_()
        # Private attributes are PyTorch's or the simulator's notes on the original.
        vars(new).update({k: v for k, v in vars(tensor).items() if k == "_is_param" or k[0] != "_"})
        return new

    def module(self, module: nn.Module, depth: int) -> nn.Module:
        if isinstance(module, torch.jit.ScriptModule):
            return self.scripted(module)
        new = self.mutable(module, depth)
        for name, value in self.class_attributes(type(module)):
            if name not in vars(new) and (
                isinstance(value, list | dict) or any(find_tensors(value))
            ):
                vars(new)[name] = self.visit(value, depth)
        # Compiled code is bound to the original, and would hide the user's lines.
        vars(new).pop("_compiled_call_impl", None)
        if "_orig_mod" in vars(new).get("_modules", ()):
            vars(new)["forward"] = new._orig_mod.__call__
        return new

    def scripted(self, module: nn.Module) -> nn.Module:
        with torch.no_grad():  # or the copy's parameters would be computed from the original's
            new = copy.deepcopy(module).cpu()
        for old, parameter in zip(module.parameters(), new.parameters(), strict=True):
            parameter.requires_grad_(old.requires_grad)
        return new

    def other(self, obj: Any, depth: int) -> Any:
        cls: Any = type(obj)
        if cls is weakref.ref:  # a hook's handle must not remove the original's hook
            return weakref.ref(self.done[id(obj())]) if id(obj()) in self.done else obj
        if is_boundary(obj) or hasattr(cls, "__del__"):
            return obj
        if cls is types.FunctionType:
            return self.function(obj, depth)
        if cls is types.MethodType:
            return cls(self.visit(obj.__func__, depth), self.visit(obj.__self__, depth))
        if cls is types.BuiltinMethodType and isinstance(obj.__self__, torch.Tensor | list | dict):
            return getattr(self.visit(obj.__self__, depth), obj.__name__)
        if cls is functools.partial:
            func, args, keywords = (
                self.visit(v, depth) for v in (obj.func, obj.args, obj.keywords)
            )
            return self.with_attributes(obj, cls(func, *args, **keywords), depth)
        if isinstance(obj, torch.Generator):
            return obj.clone_state()
        if isinstance(obj, random.Random) or cls.__module__.partition(".")[0] in (
            "numpy",
            "itertools",
        ):
            with contextlib.suppress(TypeError, NotImplementedError):
                return copy.deepcopy(obj)
        # An object with no state is a sentinel, which may be compared by identity.
        if _builtin_base(cls) is object and (_instance_dict(obj) or hasattr(cls, "__slots__")):
            return self.mutable(obj, depth)
        return obj

    def function(self, old: types.FunctionType, depth: int) -> types.FunctionType:
        if not (old.__closure__ or old.__defaults__ or old.__kwdefaults__):
            return old
        pending = [cell for cell in old.__closure__ or () if id(cell) not in self.done]
        self.done.update({id(cell): types.CellType() for cell in pending})
        cells = tuple(self.done[id(cell)] for cell in old.__closure__ or ())
        new = types.FunctionType(old.__code__, old.__globals__, old.__name__, None, cells)
        self.done[id(old)] = new
        for cell in pending:
            with contextlib.suppress(ValueError):  # the variable is not assigned yet
                self.done[id(cell)].cell_contents = self.visit(cell.cell_contents, depth)
        new.__defaults__ = self.visit(old.__defaults__, depth)
        new.__kwdefaults__ = self.visit(old.__kwdefaults__, depth)
        return self.with_attributes(old, new, depth)


def overrides(module: nn.Module, method: str) -> bool:
    """Whether a class from outside PyTorch defines this method."""
    owner = next(base for base in type(module).__mro__ if method in vars(base))
    return not owner.__module__.startswith("torch.")


def moved_by_override(places: Iterable[Found]) -> set[str]:
    """The paths of unregistered tensors that their module's own `_apply` moves all the same."""
    owners = {
        found.holder.module_path: found.holder.module
        for found in places
        if found.holder and found.kind not in REGISTERED
    }
    return {
        join(path, inner)
        for path, module in owners.items()
        if overrides(module, "_apply")
        for inner in _reached_by_apply(module)
    }


def _reached_by_apply(module: nn.Module) -> list[str]:
    """A move of a copy without data shows what `_apply` reaches."""
    reached: dict[int, torch.Tensor] = {}

    def mark(tensor: torch.Tensor) -> torch.Tensor:
        result = tensor.detach()
        kept = tensor if isinstance(tensor, nn.Parameter) else result  # parameters move in place
        reached[id(kept)] = kept
        return result

    probe = copy_with(module, lambda tensor: tensor.to("meta"))
    probe._apply(mark)
    return [found.path for found in find_tensors(probe) if id(found.tensor) in reached]
