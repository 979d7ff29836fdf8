"""Cover new threads, and the work that is handed to threads that were already there."""

import sys
import threading
from functools import wraps
from typing import Any

from .._patches import Patches
from .._threads import covering_this_thread


def _covered(method: Any) -> Any:
    @wraps(method)
    def covered(*args: Any, **kwargs: Any) -> Any:
        with covering_this_thread():
            return method(*args, **kwargs)

    return covered


def install(patches: Patches) -> None:
    patches.wrap(threading.Thread, "_bootstrap_inner", _covered)
    patches.wrap("concurrent.futures.thread._WorkItem", "run", _covered)
    if "comm.base_comm" in sys.modules:  # Jupyter may run widget callbacks on a thread of its own
        patches.wrap("comm.base_comm.BaseComm", "handle_msg", _covered)
