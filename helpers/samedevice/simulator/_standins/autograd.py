"""The device checks that the autograd engine makes, and cannot make on what it sees as the CPU."""

import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, Function

from .._calls import CALL_MODE
from .._faults import hide_own_frames, refuse
from .._machine import device_at, thread
from .._marks import no_torch_function, place_of
from .._modes import FUNCTION_MODES
from .._patches import Patches
from .._places import CPU, NOWHERE
from .._transfers import bring, targeting


@contextmanager
def in_cpp(place: int) -> Iterator[None]:
    """Run C++ code that makes tensors without seeing places, and may call the user back."""
    outer = thread.call, thread.target, thread.lenient
    thread.call, thread.target, thread.lenient = None, None, place
    try:
        with FUNCTION_MODES.holding(CALL_MODE):
            yield
    finally:
        thread.call, thread.target, thread.lenient = outer


def _accept_gradient(gradient: Any, place: int | None, index: int, prefix: str = "") -> Any:
    if not isinstance(gradient, Tensor) or place in (None, NOWHERE):
        return gradient
    assert place is not None
    if gradient.dim() and place_of(gradient) not in (place, NOWHERE):
        message = (
            f"{prefix}invalid gradient at index {index} - expected device {device_at(place)} "
            f"but got {gradient.device}"
        )
        refuse(RuntimeError(message), "backward", [gradient], place)
    return bring(gradient, place)


def _places(values: Any) -> list[int | None]:
    return [place_of(value) if isinstance(value, Tensor) else None for value in values]


def _wrap_engine(run_backward: Any) -> Any:
    def run(outputs: Any, gradients: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            places = _places(outputs)
            with no_torch_function():
                gradients = tuple(map(_accept_gradient, gradients, places, range(len(places))))
            with in_cpp(CPU if not places or places[0] is None else places[0]):
                results = run_backward(outputs, gradients, *args, **kwargs)
            if results is None:
                return None
            inputs = args[2] if len(args) > 2 else kwargs["inputs"]
            return tuple(
                result if place is None else bring(result, place)
                for result, place in zip(results, _places(inputs), strict=False)
            )
        except Exception as error:
            hide_own_frames(error)
            raise

    return run


def _wrap_forward(_: Any) -> Any:
    unbound = inspect.getattr_static(Function, "apply")

    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        try:
            result = unbound.__get__(None, cls)(*args, **kwargs)
        except Exception as error:
            hide_own_frames(error)
            raise
        outputs = result if isinstance(result, tuple) else (result,)
        with no_torch_function():
            for output in outputs:
                node: Any = output.grad_fn if isinstance(output, Tensor) else None
                if getattr(node, "_forward_cls", None) is cls:
                    node._samedevice_places = _places(args), _places(outputs)
                    break
        return result

    return classmethod(apply)


def _wrap_backward(apply: Any) -> Any:
    def backward(node: Any, *gradients: Any) -> Any:
        if not hasattr(node, "_samedevice_places"):
            return apply(node, *gradients)
        inputs, outputs = node._samedevice_places
        result = apply(node, *(g if p is None else bring(g, p) for g, p in zip(gradients, outputs)))  # noqa: B905
        returned = result if isinstance(result, tuple) else (result,)
        needed = zip(returned, inputs, node.needs_input_grad, strict=False)
        tensors = [(gradient, place, need) for gradient, place, need in needed if place is not None]
        for index, (gradient, place, need) in enumerate(tensors):
            if need:
                _accept_gradient(gradient, place, index, f"Function {node.name()} returned an ")
        return result

    return backward


def _wrap_register_hook(register_hook: Any) -> Any:
    @wraps(register_hook)
    def register(tensor: Tensor, hook: Any) -> Any:
        # A leaf can still move, but its hook must not keep it alive.
        leaf, fixed = weakref.ref(tensor) if tensor.is_leaf else lambda: None, place_of(tensor)

        @wraps(hook)
        def checked(gradient: Any) -> Any:
            if thread.lenient is None:  # the hook has outlived the simulation
                return hook(gradient)
            place = fixed if (owner := leaf()) is None else place_of(owner)
            result = hook(gradient := bring(gradient, place))
            placed = isinstance(result, Tensor) and place_of(result) != NOWHERE
            if placed and gradient is not None and result.is_cuda != gradient.is_cuda:
                message = (
                    f"hook '{getattr(hook, '__name__', '<unknown>')}' has changed the type of "
                    f"value (was {gradient.type()} got {result.type()})"
                )
                refuse(RuntimeError(message), "backward", [result], place)
            return result

        return register_hook(tensor, checked)

    return register


def _wrap_saved_tensor_hooks(push_hooks: Any) -> Any:
    """The packing hook is called from inside an operator, where the function mode is off."""

    def push(pack: Any, unpack: Any) -> None:
        @wraps(pack)
        def pack_with_mode(tensor: Tensor) -> Any:
            with FUNCTION_MODES.holding(CALL_MODE), targeting(None):
                return pack(tensor)

        push_hooks(pack_with_mode, unpack)

    return push


def install(patches: Patches) -> None:
    patches.wrap(torch._C._autograd, "_push_saved_tensors_default_hooks", _wrap_saved_tensor_hooks)
    patches.wrap(Tensor, "register_hook", _wrap_register_hook)
    patches.wrap(torch.autograd, "_engine_run_backward", _wrap_engine)
    patches.wrap(Function, "apply", _wrap_forward)
    patches.wrap(BackwardCFunction, "apply", _wrap_backward)
