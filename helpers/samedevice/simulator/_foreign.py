"""Operators that are not PyTorch's own kernels: other libraries', and those that take functions."""

from typing import Any

import torch

from ._calls import CALL_MODE
from ._machine import places_hidden
from ._marks import mark_new, read_place, tensors_in
from ._modes import DISPATCH_MODES, FUNCTION_MODES, torch_function_on
from ._places import CPU
from ._plans import Plan
from ._transfers import targeting

_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def run_foreign(plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any], mode: object) -> Any:
    """Run the CPU kernel. It may be the user's own Python, so the modes are put back on."""
    name = plan.op.name()
    if any(
        tensor.is_quantized or tensor.layout is not torch.strided for tensor in tensors_in(args)
    ):
        return plan.run(*args, **kwargs)
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CPU"):
        raise NotImplementedError(
            f"The simulated GPU cannot run {name}: custom CUDA kernels cannot be simulated, and "
            "this operator has no CPU kernel. Register one, or run this part on a real GPU."
        )
    with (
        FUNCTION_MODES.holding(CALL_MODE),
        DISPATCH_MODES.holding(mode),
        torch_function_on(),
        targeting(None),
    ):
        return plan.op.redispatch(_CPU_KERNEL, *args, **kwargs)


def run_higher_order(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`torch.cond` and its kin refuse to run under a mode, so nothing inside them is checked."""
    with places_hidden():
        result = op(*args, **kwargs)
    mark_new(result, max(map(read_place, tensors_in(args)), default=CPU))
    return result
