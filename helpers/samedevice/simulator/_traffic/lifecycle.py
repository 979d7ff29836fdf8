"""Install the modes and wrappers for the first listener, and remove them after the last."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .._patches import Patches
from . import wrappers
from .listeners import Listener, listeners
from .modes import watching_this_thread

_lock = threading.RLock()
_installed: list[Patches] = []
_lifted: list[None] = []
_watched: dict[Listener, int] = {}  # the thread that each began on


class _Thread(threading.local):
    def __init__(self) -> None:
        self.modes: ExitStack | None = None


_thread = _Thread()


def listen(listener: Listener) -> None:
    """Report what this thread does, and the threads that start from now on."""
    with _lock:
        if listener not in listeners:
            listeners.append(listener)
            _watched[listener] = threading.get_ident()
        try:
            _update_wrappers()
            if _thread.modes is None:
                _thread.modes = ExitStack()
                _thread.modes.enter_context(watching_this_thread())
        except BaseException:
            stop_listening(listener)
            raise


def stop_listening(listener: Listener) -> None:
    with _lock:
        if listener in listeners:
            listeners.remove(listener)
            del _watched[listener]
        # Only a thread itself can leave its modes. With no listener they do nothing.
        if _thread.modes is not None and threading.get_ident() not in _watched.values():
            _thread.modes.close()
            _thread.modes = None
        _update_wrappers()


@contextmanager
def wrappers_lifted() -> Iterator[None]:
    """Let the simulator install or remove its stand-ins, which the wrappers must lie on top of."""
    with _lock:
        _lifted.append(None)
        try:
            _update_wrappers()
            yield
        finally:
            _lifted.pop()
            _update_wrappers()


def _update_wrappers() -> None:
    wanted = bool(listeners) and not _lifted
    if wanted and not _installed:
        _installed.append(wrappers.install())
    elif _installed and not wanted:
        _installed.pop().close()
