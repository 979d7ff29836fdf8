"""The device checks that the autograd engine makes, and cannot make on what it sees as the CPU."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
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
from .._transfers import bring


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


def install(patches: Patches) -> None:
    patches.wrap(torch.autograd, "_engine_run_backward", _wrap_engine)
    patches.wrap(Function, "apply", _wrap_forward)
    patches.wrap(BackwardCFunction, "apply", _wrap_backward)
