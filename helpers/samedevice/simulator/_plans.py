"""What the simulator needs to know about each operator, worked out once from its schema."""

from collections.abc import Callable
from typing import Any

import torch

from ._rules.kernels import KERNELS

_Key = torch._C.DispatchKey
_EXPLICIT_KEYS = (_Key.CompositeExplicitAutograd, _Key.CompositeExplicitAutogradNonFunctional)
_LAZY_KEYS = (_Key.Conjugate, _Key.Negative, _Key.ZeroTensor)
_set_excluded = torch._C._dispatch_tls_set_dispatch_key_excluded
_is_dispatched = torch._C._dispatch_has_kernel
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key

# They read no data, or take their place from the storage that they are given.
_PLACELESS = frozenset({"set_", "_has_same_storage_numel", "is_same_size", "is_set_to", "sym_size"})
_PLACELESS_NAMESPACES = frozenset({"profiler", "prim"})


def _with_lazy_tensors(run: Callable[..., Any]) -> Callable[..., Any]:
    """Beneath a mode PyTorch ignores lazy conjugates and zeros, so kernels that use them err."""

    def run_with_keys(*args: Any, **kwargs: Any) -> Any:
        for key in _LAZY_KEYS:
            _set_excluded(key, False)  # as they are again once the mode returns
        return run(*args, **kwargs)

    return run_with_keys


class Plan:
    __slots__ = (
        *("op", "run", "name", "full_name", "names", "written", "returns_new", "kernel", "parts"),
        *("view", "composite", "takes_device", "random", "resizes", "foreign", "plain"),
    )

    def __init__(self, op: Any) -> None:
        schema = op._schema
        namespace, _, self.name = schema.name.partition("::")
        self.op = op  # keeps its id, by which the plan is found, from being reused
        self.run: Callable[..., Any] = op._op
        self.full_name: str = op.name().removeprefix("aten::")
        self.names: list[str] = [argument.name for argument in schema.arguments]
        self.written: list[str] = [
            argument.name
            for argument in schema.arguments
            if argument.alias_info is not None and argument.alias_info.is_write
        ]
        self.returns_new: bool = all(result.alias_info is None for result in schema.returns) or (
            not self.written
        )
        self.kernel = KERNELS.get(self.name) if namespace == "aten" else None
        dispatched = namespace not in _PLACELESS_NAMESPACES and _is_dispatched(op.name())
        has_cpu_kernel = not dispatched or _has_kernel(op.name(), _Key.CPU)
        self.composite: bool = not has_cpu_kernel and _has_kernel(
            op.name(), _Key.CompositeImplicitAutograd
        )
        # Made of other operators too, but it reaches the mode whole. If its tensors are in several
        # places, it is run from here to let those operators have their say.
        self.parts = next(
            (
                key
                for key in _EXPLICIT_KEYS
                if namespace == "aten" and not has_cpu_kernel and _has_kernel(op.name(), key)
            ),
            None,
        )
        self.view: bool = not self.composite and (
            (op.is_view and self.name not in ("lift_fresh", "_nested_view_from_buffer"))
            or self.name in _PLACELESS
            or namespace in _PLACELESS_NAMESPACES
        )
        if not self.view and (not has_cpu_kernel or "linalg" in self.name):
            self.run = _with_lazy_tensors(op._op)
        self.takes_device: bool = "device" in self.names or self.name == "lift_fresh"
        self.random: bool = torch.Tag.nondeterministic_seeded in op.tags or (
            "generator" in self.names
        )
        self.resizes: bool = self.name.startswith("resize") or any(
            argument.is_out for argument in schema.arguments
        )
        self.foreign: bool = namespace not in ("aten", "prims", "c10d", "_c10d_functional")
        self.plain: bool = not (
            self.composite or self.takes_device or self.random or self.resizes or self.foreign
        )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, args, strict=False), **kwargs)
