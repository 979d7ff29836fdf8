"""The function mode: note the user's call, and answer those that name a device."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ._faults import hide_own_frames
from ._handlers import HANDLERS, call_operator, create
from ._machine import machine, thread

_OpOverload = torch._ops.OpOverload


class CallMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if type(func) is _OpOverload:
            return call_operator(func, args, kwargs or {})
        outer = thread.call
        thread.call = func, args, kwargs
        try:
            handler = HANDLERS.get(func)
            if handler is None:
                if not kwargs:
                    return func(*args)
                if "device" not in kwargs and "pin_memory" not in kwargs:
                    return func(*args, **kwargs)
                handler = create
            if not machine.running:
                return func(*args, **(kwargs or {}))
            return handler(func, *args, **(kwargs or {}))
        except Exception as error:
            hide_own_frames(error)
            raise
        finally:
            thread.call = outer


CALL_MODE = CallMode()
