"""Stepping out of torch.compile and autocast, and every private PyTorch name in this folder.

Each private name is optional: without it a saving or a guard is lost, and results stay the same.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

Function = TypeVar("Function", bound=Callable[..., Any])


def eager(function: Function) -> Function:
    """Keep `function` out of compiled graphs, whose backward would read rows written since."""
    # The public decorator imports the compiler at once, which takes seconds.
    disabled = getattr(torch, "_disable_dynamo", torch.compiler.disable)(function)

    def run(*args: Any, **kwargs: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    # The compiler limits recompilations per code object, so each function gets its own.
    run.__code__ = run.__code__.replace(co_name=function.__name__)
    return cast(Function, functools.wraps(function)(run))


def full_precision(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Autocast off: at temperature 0.05, a bfloat16 logit is wrong in its first decimal."""
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


@contextlib.contextmanager
def making_buffers() -> Iterator[None]:
    """A buffer made under `inference_mode` could never be written outside it."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def is_replica(module: nn.Module) -> bool:
    """Whether this is one of the throwaway copies that DataParallel runs."""
    return getattr(module, "_is_replica", False)


def graph_is_retained() -> bool:
    """Inside a backward: whether the same graph may be run again."""
    ask = getattr(getattr(torch._C, "_autograd", None), "_get_current_graph_task_keep_graph", None)
    return ask is None or ask()


def write_count(tensor: Tensor) -> int:
    """A number that changes with every in-place write."""
    return 0 if tensor.is_inference() else getattr(tensor, "_version", 0)
