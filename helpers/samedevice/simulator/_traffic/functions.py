"""Functions whose operators do not show what they copy.

Their C++ code reads values out of any mode's sight, or takes another path on the CPU. A rule
takes the function's own arguments, and speaks for the whole call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .._machine import HOST
from .steps import Steps, read_back, send


def _tolist(tensor: Tensor) -> Steps:
    return send(tensor, HOST)


def _one_hot(input: Tensor, num_classes: int = -1) -> Steps:
    if num_classes == -1:
        yield from read_back(input)


WHOLE_CALLS: dict[Any, Callable[..., Steps]] = {
    Tensor.tolist: _tolist,
    F.one_hot: _one_hot,
}

_TAKE_DATA = frozenset({torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor})


def takes_data(function: Any) -> bool:
    return function in _TAKE_DATA


def read_elements(*values: Any) -> Steps:
    """Tensors inside a list of data are read one by one."""
    for value in values:
        if isinstance(value, (list, tuple)):
            for item in value:
                if isinstance(item, Tensor):
                    yield from read_back(item)
                elif isinstance(item, (list, tuple)):
                    yield from read_elements(item)
