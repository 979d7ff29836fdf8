"""Modes belong to a thread, so every thread that works on tensors must enter them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ._calls import CALL_MODE
from ._modes import DISPATCH_MODES, FUNCTION_MODES
from ._operators import OPERATOR_MODE

_C = torch._C
_AUTOCAST = _C.DispatchKey.AutocastCUDA


def is_covered() -> bool:
    return DISPATCH_MODES.holds(OPERATOR_MODE)


@contextmanager
def covering_this_thread() -> Iterator[None]:
    lifted = _C._only_lift_cpu_tensors()
    included = _C._dispatch_tls_is_dispatch_key_included(_AUTOCAST)
    # A CPU tensor lacks this key. It stays excluded, and free, until autocast("cuda") is entered.
    _C._dispatch_tls_set_dispatch_key_included(_AUTOCAST, True)
    # Lets the dispatch mode see torch.tensor(..., device="cuda") where the function mode is off.
    _C._set_only_lift_cpu_tensors(True)
    try:
        with FUNCTION_MODES.holding(CALL_MODE), DISPATCH_MODES.holding(OPERATOR_MODE):
            yield
    finally:
        _C._set_only_lift_cpu_tensors(lifted)
        _C._dispatch_tls_set_dispatch_key_included(_AUTOCAST, included)
