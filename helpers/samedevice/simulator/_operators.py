"""The dispatch mode: check each operator's inputs, run it on the CPU, and mark its outputs."""

import math
import re
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ._faults import hide_own_frames
from ._foreign import run_foreign, run_higher_order
from ._machine import FORK_MESSAGE, HOST, machine, place_named, thread
from ._marks import (
    UNMARKED,
    mark_new,
    mark_storage,
    no_torch_function,
    read_place,
    storage_of,
    storages,
    tensors_in,
)
from ._memory import ROUNDING, Block
from ._modes import DISPATCH_MODES, has_wrapper, is_faking
from ._places import CPU, NOWHERE
from ._plans import Plan
from ._random import draw
from ._rules import HOST_RESULTS, has_rule, judge
from ._rules.kernels import run_widened
from ._transfers import route_gradient_back

_MIXED = -3
_STRIDED = torch.strided
_Key = torch._C.DispatchKey
_plans: dict[int, Plan] = {}


class OperatorMode(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled while simulating, and the guard is slow

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with no_torch_function():
            try:
                plan = _plans.get(id(func))
                usual = machine.running and not machine.forked
                if plan is None or not usual or (types and has_wrapper(types)):
                    return _run_unusual(func, types, args, kwargs)
                if plan.view and args and getattr(args[0], "layout", _STRIDED) is _STRIDED:
                    return plan.run(*args, **kwargs)
                if not plan.plain:
                    return _run(plan, args, kwargs)
                # From here on is `_run` cut down to the commonest case, for speed.
                place = _common_place(args, None)
                if kwargs:
                    place = _common_place(kwargs.values(), place)
                if place == CPU:
                    return plan.run(*args, **kwargs)
                if place is None or place < CPU or plan.name in HOST_RESULTS:
                    return _run(plan, args, kwargs)
                result = _run_kernel(plan, args, kwargs, place)
                if type(result) is Tensor and result.layout is _STRIDED:
                    storage: Any = storage_of(result)
                    if storage._mark is UNMARKED:
                        storage._mark = Block(machine.gpus[place], storage.nbytes())
                else:
                    _mark_results(plan, args, kwargs, result, place)
                return result
            except Exception as error:
                hide_own_frames(error)
                raise


OPERATOR_MODE = OperatorMode()


def _common_place(values: Any, place: int | None) -> int | None:
    """The one place of all tensors among `values` and `place`, or _MIXED."""
    for value in values:
        if isinstance(value, Tensor):
            try:
                found = storage_of(value)._mark.gpu.place  # type: ignore[attr-defined]
            except RuntimeError:
                found = read_place(value)
            if found != place:
                if place is not None:
                    return _MIXED
                place = found
        elif type(value) is list and value and type(value[0]) is not int:
            place = _common_place(value, place)
    return place


def _run_unusual(func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not machine.running or is_faking():
        return func(*args, **kwargs)
    if isinstance(func, torch._ops.HigherOrderOperator):
        return run_higher_order(func, args, kwargs)
    if has_wrapper(types):
        return NotImplemented  # a tensor subclass comes back with the plain tensors inside it
    plan = _plans.get(id(func)) or _plans.setdefault(id(func), Plan(func))
    if machine.forked and any(read_place(tensor) >= 0 for tensor in tensors_in(args)):
        raise RuntimeError(FORK_MESSAGE)
    return _run(plan, args, kwargs)


def _run(plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if is_faking():
        return plan.run(*args, **kwargs)
    if plan.composite:  # as under inference mode
        return _run_parts(plan, _Key.CompositeImplicitAutograd, args, kwargs)
    tensors = list(tensors_in((args, tuple(kwargs.values()))))
    if plan.takes_device and not plan.written:
        place = _place_of_new(plan, tensors, kwargs)
        if place is None:
            return plan.run(*args, **kwargs)
        if "sparse" in plan.name:  # it is built around its inputs
            _place_of_result(plan, tensors, args, kwargs)
        elif plan.name == "lift_fresh" and place != CPU and not storage_of(args[0]).resizable():
            args = (args[0].clone(),)  # it is borrowed from an array that stays on the host
        elif not tensors and place >= 0:
            _check_room(plan, args, kwargs, place)
    elif plan.view:
        place = read_place(tensors[0]) if tensors and not plan.written else CPU
    elif plan.parts is not None and len(set(map(read_place, tensors))) > 1 and not has_rule(plan):
        _route_gradients(tensors, max(map(read_place, tensors)))
        return _run_parts(plan, plan.parts, args, kwargs)
    else:
        place = _place_of_result(plan, tensors, args, kwargs)
    _route_gradients(tensors, place)
    if plan.foreign and not plan.view and place >= 0:
        result = run_foreign(plan, args, kwargs, OPERATOR_MODE)
    elif plan.random:
        result = draw(plan.run, args, kwargs, place)
    else:
        result = _run_kernel(plan, args, kwargs, place) if place >= 0 else plan.run(*args, **kwargs)
    _mark_results(plan, args, kwargs, result, place)
    return result


def _run_parts(plan: Plan, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with DISPATCH_MODES.holding(OPERATOR_MODE):
        return plan.op._op_dk(key, *args, **kwargs)


def _route_gradients(inputs: list[Tensor], place: int) -> None:
    for tensor in inputs:
        if tensor.requires_grad and (source := read_place(tensor)) not in (place, NOWHERE):
            route_gradient_back(tensor, source)


def _run_kernel(plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any], place: int) -> Any:
    try:
        if plan.kernel is not None:
            return plan.kernel(plan.run, args, kwargs)
        return plan.run(*args, **kwargs)
    except RuntimeError as error:
        wanted = re.search(r"DefaultCPUAllocator.*you tried to allocate (\d+) bytes", str(error))
        if wanted and not machine.gpus[place].has_room(int(wanted[1])):
            raise machine.gpus[place].out_of_memory(int(wanted[1])) from None
        if plan.written or not str(error).endswith(("for 'Half'", "for 'BFloat16'")):
            raise
    return run_widened(plan.run, args, kwargs)  # CUDA has more 16-bit kernels than the CPU


def _place_of_new(plan: Plan, tensors: list[Tensor], kwargs: dict[str, Any]) -> int | None:
    """Where an operator with a `device` argument puts its result. None for meta and the like."""
    device = kwargs.get("device")
    if device is not None and device != HOST:
        if device.type != "cuda":
            return None
        kwargs["device"] = HOST  # asked for where the function mode was off
        return place_named(device)
    if thread.target is not None:
        return thread.target
    if tensors and plan.name != "lift_fresh":
        return read_place(tensors[0])
    if thread.call is None:
        return CPU if thread.lenient is None or plan.name == "lift_fresh" else NOWHERE
    # A composite operator makes a tensor "where my input is", which C++ takes to be the CPU.
    _, args, options = thread.call
    for tensor in tensors_in((args, tuple((options or {}).values()))):
        if (place := read_place(tensor)) != CPU or tensor.dim() > 0:
            return place
    return CPU


def _place_of_result(
    plan: Plan, tensors: list[Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> int:
    places = {read_place(tensor) for tensor in tensors}
    known = places - {NOWHERE}
    if len(known) > 1:
        return judge(plan, plan.bind(args, kwargs))
    if NOWHERE in places and known == {CPU}:
        # CPU scalars and indices are at home in a GPU's backward pass, so they decide nothing.
        on_cpu = (tensor for tensor in tensors if read_place(tensor) == CPU)
        if not any(tensor.is_floating_point() and tensor.dim() for tensor in on_cpu):
            return NOWHERE
    return next(iter(known or places), CPU)


def _mark_results(
    plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any, place: int
) -> None:
    if plan.view and plan.written:
        return
    if plan.written:
        bound = plan.bind(args, kwargs)
        for tensor in tensors_in([bound.get(name) for name in plan.written]):
            _mark_written(plan, tensor, place)
    if plan.name in HOST_RESULTS:
        results = result if isinstance(result, tuple) else (result,)
        mark_new([r for i, r in enumerate(results) if i not in HOST_RESULTS[plan.name]], place)
    elif plan.returns_new:
        mark_new(result, place)


def _mark_written(plan: Plan, tensor: Tensor, place: int) -> None:
    if tensor.layout is not _STRIDED or read_place(tensor) == NOWHERE:
        mark_new(tensor, place)  # a sparse tensor gets new storages when it is written
    elif plan.resizes and (own := read_place(tensor)) >= 0:
        for storage in storages(tensor):
            if not 0 <= storage._mark.nbytes - storage.nbytes() < ROUNDING:
                mark_storage(storage, own)


def _check_room(plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any], place: int) -> None:
    """Fail before the laptop's own memory is filled with what the GPU has no room for."""
    if (size := plan.bind(args, kwargs).get("size")) and kwargs.get("layout") in (None, _STRIDED):
        dtype = kwargs.get("dtype")
        if plan.name != "empty_strided" and min(size) > 0:
            itemsize = (dtype or torch.get_default_dtype()).itemsize
            machine.gpus[place].check_room(math.prod(size) * itemsize)
