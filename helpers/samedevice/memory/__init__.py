"""Tables of features that live on the model's device.

This folder needs torch alone. Copy it into a project under any name.
"""

from ._bank import MemoryBank
from ._queue import FeatureQueue
from ._table import LookupTable

__all__ = ["FeatureQueue", "LookupTable", "MemoryBank"]
