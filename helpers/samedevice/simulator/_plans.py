"""What the simulator needs to know about each operator, worked out once from its schema."""

from collections.abc import Callable
from typing import Any

import torch

from ._rules.kernels import KERNELS

_Key = torch._C.DispatchKey
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key

# They read no data, or take their place from the storage that they are given.
_PLACELESS = frozenset({"set_", "_has_same_storage_numel", "is_same_size", "is_set_to", "sym_size"})
_PLACELESS_NAMESPACES = frozenset({"profiler", "prim"})


class Plan:
    __slots__ = (
        *("op", "run", "name", "full_name", "names", "written", "kernel"),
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
        self.kernel = KERNELS.get(self.name) if namespace == "aten" else None
        self.composite: bool = (
            namespace not in _PLACELESS_NAMESPACES
            and torch._C._dispatch_has_kernel(op.name())
            and _has_kernel(op.name(), _Key.CompositeImplicitAutograd)
            and not _has_kernel(op.name(), _Key.CPU)
        )
        self.view: bool = not self.composite and (
            (op.is_view and self.name not in ("lift_fresh", "_nested_view_from_buffer"))
            or self.name in _PLACELESS
            or namespace in _PLACELESS_NAMESPACES
        )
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
