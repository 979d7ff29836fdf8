"""`torch.cuda.set_sync_debug_mode`. Until it is turned on, nothing is watched."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..._callers import user_frames
from .._patches import Patches
from .._traffic import Listener, Step, listen, stop_listening

_OFF, _WARN, _ERROR = range(3)
_MESSAGE = "called a synchronizing CUDA operation"
_PROTOTYPE = (
    "Synchronization debug mode is a prototype feature and does not yet detect all synchronizing "
    "operations"
)


@dataclass
class _Debugger:
    level: int = _OFF
    introduced: bool = False

    def __post_init__(self) -> None:
        self._listener = Listener(hear=self._complain)

    def set_level(self, level: int) -> None:
        if not self.introduced:
            self.introduced = True
            warnings.warn(_PROTOTYPE, stacklevel=2)
        if not isinstance(level, int) or isinstance(level, bool):
            raise RuntimeError("invalid argument to set_sync_debug_mode")
        if level not in (_OFF, _WARN, _ERROR):
            raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
        self.level = level
        if level == _OFF:
            self.stop()
        else:
            listen(self._listener)

    def stop(self) -> None:
        stop_listening(self._listener)

    def _complain(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.waits and step.flagged:
                if self.level == _ERROR:
                    raise RuntimeError(_MESSAGE)
                _warn_at_users_line()


def _warn_at_users_line() -> None:
    frame = next(user_frames(), None)
    if frame is None:
        warnings.warn(_MESSAGE, stacklevel=1)
        return
    names = frame.f_globals
    warnings.warn_explicit(
        _MESSAGE,
        UserWarning,
        frame.f_code.co_filename,
        frame.f_lineno,
        names.get("__name__", "<unknown>"),
        names.setdefault("__warningregistry__", {}),
    )


def install(patches: Patches) -> None:
    debugger = _Debugger()
    patches.set(
        torch._C,
        _cuda_set_sync_debug_mode=debugger.set_level,
        _cuda_get_sync_debug_mode=lambda: debugger.level,
    )
    patches.callback(debugger.stop)
