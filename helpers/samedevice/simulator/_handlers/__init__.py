"""What the function mode does with each call that names a device or leaves one."""

from . import composites, host, moves  # noqa: F401  they register themselves
from .factories import call_operator, create
from .registry import HANDLERS

__all__ = ["HANDLERS", "call_operator", "create"]
