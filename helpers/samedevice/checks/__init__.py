"""Checks that name the tensor, the line and the fix."""

from ._assertions import assert_on_device, device_of
from ._audit import audit
from ._placement import placement
from ._trace import trace

__all__ = ["assert_on_device", "audit", "device_of", "placement", "trace"]
