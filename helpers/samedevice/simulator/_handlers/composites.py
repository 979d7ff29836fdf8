"""Composite functions that check or move their own arguments, in C++ that sees only the CPU."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._faults import refuse
from .._marks import no_torch_function, place_of
from .._places import CPU
from .._rules.checks import Refusal
from .._rules.functions import FUNCTION_RULES
from .._transfers import copy_to
from .registry import handles


@handles(torch._pad_packed_sequence)
def _pad_packed_sequence(func: Any, /, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    padded, lengths = func(*args, **kwargs)
    return padded, _unseen_copy(lengths, CPU)  # they are made beside the batch sizes


@handles(torch.ctc_loss)
def _ctc_loss(func: Any, log_probs: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """It moves its targets and lengths itself, by calls that do nothing on the CPU."""
    place = place_of(log_probs)
    args = tuple(_unseen_copy(arg, place) if isinstance(arg, Tensor) else arg for arg in args)
    return func(log_probs, *args, **kwargs)


def _unseen_copy(tensor: Tensor, place: int) -> Tensor:
    with torch._C._DisableTorchDispatch():
        return tensor if place_of(tensor) == place else copy_to(tensor, place)


@handles(*FUNCTION_RULES)
def _checked(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        # Where the rule cannot read the arguments, PyTorch's parser and operators decide.
        with no_torch_function(), suppress(TypeError, IndexError):
            FUNCTION_RULES[func](*args, **kwargs)
    except Refusal as refusal:
        message, place = refusal.message, refusal.place
        tensors = [operand.tensor for operand in refusal.operands]
    else:
        return func(*args, **kwargs)
    place = refuse(RuntimeError(message), func.__name__.strip("_"), tensors, place)

    def mended(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(mended, value))
        stray = isinstance(value, Tensor) and (place != CPU or any(value is t for t in tensors))
        return copy_to(value, place) if stray and place_of(value) != place else value

    return func(*mended(args), **{name: mended(value) for name, value in kwargs.items()})


@handles(torch.nn.functional.scaled_dot_product_attention)
def _attention(func: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    query = args[0] if args else kwargs["query"]
    if query.is_cuda and not torch.backends.cuda.math_sdp_enabled():
        with sdpa_kernel(SDPBackend.MATH):  # in place of a backend that only CUDA has
            return _checked(func, *args, **kwargs)
    return _checked(func, *args, **kwargs)
