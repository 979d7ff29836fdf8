"""What the lessons and exercise sheets import. Names load on first use."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._digits import load_digits

__all__ = ["load_digits"]

_HOMES = {"load_digits": "._digits"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(_HOMES[name], __name__), name)
