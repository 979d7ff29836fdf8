"""Notice each copy between devices and each wait for a GPU, real or simulated.

`trace`, `set_sync_debug_mode` and `stale_reads` all listen here. With no listener, nothing of
this is installed.
"""

from .lifecycle import listen, stop_listening, wrappers_lifted
from .listeners import Listener
from .steps import Step

__all__ = ["Listener", "Step", "listen", "stop_listening", "wrappers_lifted"]
