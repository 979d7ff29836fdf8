"""Keep the simulator's two modes at the bottom of this thread's mode stacks.

The user's own modes come and go above them, in any order, so they are removed by identity.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

_C = torch._C
_NO_DISPATCH = torch.Tensor.__torch_dispatch__


class ModeStack(NamedTuple):
    size: Callable[[], int]
    at: Callable[[int], Any]
    push: Callable[[Any], None]
    pop: Callable[[], Any]

    def holds(self, mode: object) -> bool:
        return any(self.at(index) is mode for index in range(self.size()))

    def insert(self, mode: object) -> None:
        above = [self.pop() for _ in range(self.size())]
        for each in (mode, *reversed(above)):
            self.push(each)

    def remove(self, mode: object) -> None:
        for each in reversed([self.pop() for _ in range(self.size())]):
            if each is not mode:
                self.push(each)

    @contextmanager
    def holding(self, mode: object) -> Iterator[None]:
        if self.holds(mode):
            yield
            return
        self.insert(mode)
        try:
            yield
        finally:
            self.remove(mode)


FUNCTION_MODES = ModeStack(
    _C._len_torch_function_stack,
    _C._get_function_stack_at,
    _C._push_on_torch_function_stack,
    _C._pop_torch_function_stack,
)
DISPATCH_MODES = ModeStack(
    _C._len_torch_dispatch_stack,
    _C._get_dispatch_stack_at,
    _C._push_on_torch_dispatch_stack,
    partial(_C._pop_torch_dispatch_stack, None),
)


def has_wrapper(types: tuple[Any, ...]) -> bool:
    """`detach` reports its tensor's type whether or not that has operators of its own."""
    for kind in types:  # noqa: SIM110  twice as fast as any()
        if kind.__torch_dispatch__ is not _NO_DISPATCH:
            return True
    return False


def is_faking() -> bool:
    """Whether a tracer such as `torch.export` is running on fake tensors, which have devices."""
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE) is not None


@contextmanager
def torch_function_on() -> Iterator[None]:
    previous = _C._get_torch_function_state()  # type: ignore[attr-defined]
    _C._set_torch_function_state(_C._TorchFunctionState.ENABLED)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        _C._set_torch_function_state(previous)  # type: ignore[attr-defined]
