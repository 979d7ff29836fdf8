"""Keep the function mode on inside PyTorch's Python functions, and beneath all other modes.

A mode is off inside a function that it handles, where `device=x.device` would then reach C++. So
those functions are not handed to ours: it sees the calls that they make instead.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.jit._builtins import _get_builtin_table
from torch.utils._device import DeviceContext

from .._calls import CALL_MODE
from .._modes import FUNCTION_MODES
from .._patches import Patches
from .._support import require

_MODULES = ("nn.functional", "functional", "_tensor", "autograd", "_lowrank", "_lobpcg")
_all_disabled = torch._C._is_torch_function_all_disabled
_size, _, _push, _pop = FUNCTION_MODES


def _ignoring_our_mode(has_torch_function: Callable[..., bool]) -> Callable[..., bool]:
    def has_another(*args: Any) -> bool:
        if _size() != 1:
            return has_torch_function(*args)
        mode = _pop()
        try:
            return has_torch_function(*args) or (mode is not CALL_MODE and not _all_disabled())
        finally:
            _push(mode)

    return has_another


_STAND_INS = {
    name: _ignoring_our_mode(getattr(torch._C, f"_{name}"))
    for name in ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
}


def _above_our_mode(method: Any) -> Any:
    """`DeviceContext` insists on being lowest, but must add its device before we see the call."""

    @wraps(method)
    def with_ours_lifted(*args: Any) -> Any:
        if not FUNCTION_MODES.holds(CALL_MODE):
            return method(*args)
        FUNCTION_MODES.remove(CALL_MODE)
        try:
            return method(*args)
        finally:
            FUNCTION_MODES.insert(CALL_MODE)

    return with_ours_lifted


def install(patches: Patches) -> None:
    for name, stand_in in _STAND_INS.items():
        patches.set_item(_get_builtin_table(), id(stand_in), "aten::has_torch_function")
        for module in (require(f"torch.{each}") for each in _MODULES):
            if name in vars(module):
                patches.set(module, **{name: stand_in})
    patches.wrap(DeviceContext, "__enter__", _above_our_mode)
    patches.wrap(DeviceContext, "__exit__", _above_our_mode)
