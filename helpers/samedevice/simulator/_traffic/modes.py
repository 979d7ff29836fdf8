"""The two modes that watch a thread. They lie above the simulator's and beneath the user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode

from .._calls import CALL_MODE
from .._faults import hide_own_frames
from .._marks import no_torch_function, tensors_in
from .._modes import DISPATCH_MODES, FUNCTION_MODES, ModeStack, has_wrapper, is_faking
from .._operators import OPERATOR_MODE
from .functions import TAKE_DATA, WHOLE_CALLS, read_elements
from .listeners import announce, listeners, run_as_whole
from .operators import Rule, rule_for
from .steps import state

_Key = torch._C.DispatchKey
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


class CallWatcher(TorchFunctionMode):
    """Notes the user's call, and answers for those whose operators do not tell the story."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        outer, state.call = state.call, func
        try:
            if not listeners or is_faking():
                return func(*args, **kwargs)
            if (rule := WHOLE_CALLS.get(func)) is not None:
                with _operators_unwatched():
                    return run_as_whole(func, rule, args, kwargs)
            if func in TAKE_DATA:
                announce(read_elements(*args, *kwargs.values()), func.__name__)
            return func(*args, **kwargs)
        except Exception as error:
            hide_own_frames(error)
            raise
        finally:
            state.call = outer


class OperatorWatcher(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled while anyone listens

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with no_torch_function():
            try:
                if not listeners or is_faking() or not isinstance(func, torch._ops.OpOverload):
                    return func(*args, **kwargs)
                if has_wrapper(types):
                    return NotImplemented  # it comes back with the plain tensors inside it
                return _watch(func, args, kwargs)
            except Exception as error:
                hide_own_frames(error)
                raise


CALL_WATCHER = CallWatcher()
OPERATOR_WATCHER = OperatorWatcher()


def _watch(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    rule, composite = _plan(op)
    if composite and all(map(_is_dense, tensors_in(args))):
        with _holding(DISPATCH_MODES, OPERATOR_WATCHER):  # inference mode hands it over whole
            return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
    for listener in tuple(listeners):
        if listener.before is not None:
            listener.before((*args, *kwargs.values()))
    result = op(*args, **kwargs)
    if rule is not None:
        announce(rule(_bind(op, args, kwargs), result), op.overloadpacket.__name__)
    return result


@cache
def _plan(op: Any) -> tuple[Rule | None, bool]:
    """An operator's rule, and whether it is only a name for other operators."""
    name = op.name()
    if not torch._C._dispatch_has_kernel(name):
        return None, False
    composite = _has_kernel(name, _Key.CompositeImplicitAutograd) and not any(
        _has_kernel(name, key) for key in (_Key.CPU, _Key.CUDA, _Key.CompositeExplicitAutograd)
    )
    return rule_for(op), composite


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_quantized


def _bind(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def _belongs_beneath(mode: object) -> bool:
    return mode is CALL_MODE or mode is OPERATOR_MODE or isinstance(mode, DeviceContext)


def _insert(stack: ModeStack, mode: object) -> None:
    above = []
    while stack.size() and not _belongs_beneath(stack.at(stack.size() - 1)):
        above.append(stack.pop())
    for each in (mode, *reversed(above)):
        stack.push(each)


@contextmanager
def _operators_unwatched() -> Iterator[None]:
    """Under a dispatch mode CUDA's `ctc_loss` takes a path that refuses lengths on the CPU."""
    held = DISPATCH_MODES.holds(OPERATOR_WATCHER)
    DISPATCH_MODES.remove(OPERATOR_WATCHER)
    try:
        yield
    finally:
        if held:
            _insert(DISPATCH_MODES, OPERATOR_WATCHER)


@contextmanager
def _holding(stack: ModeStack, mode: object) -> Iterator[None]:
    if stack.holds(mode):
        yield
        return
    _insert(stack, mode)
    try:
        yield
    finally:
        stack.remove(mode)


@contextmanager
def watching_this_thread() -> Iterator[None]:
    with _holding(FUNCTION_MODES, CALL_WATCHER), _holding(DISPATCH_MODES, OPERATOR_WATCHER):
        yield
