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
from .steps import Steps, device_of, on_gpu, read_back, send, upload

_MEAN = 1


def _tolist(tensor: Tensor) -> Steps:
    return send(tensor, HOST)


def _one_hot(input: Tensor, num_classes: int = -1) -> Steps:
    if num_classes == -1:
        yield from read_back(input)


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Steps:
    """As without cuDNN, which takes only some inputs."""
    device, batch = device_of(log_probs), log_probs.size(1) if log_probs.dim() == 3 else 1
    if isinstance(input_lengths, Tensor):
        for tensor in (targets, input_lengths, target_lengths):
            yield from send(tensor, HOST)
    yield from send(targets, HOST)
    if not on_gpu(targets):
        yield from send(targets, device)
    for _ in ("input lengths", "target lengths", "offsets"):
        yield from upload(device, 8 * batch)
    if reduction == _MEAN:
        yield from upload(device, batch * log_probs.element_size())


def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Steps:
    """It selects the weights by a mask, which under a dispatch mode it would not."""
    weighted_mean = weight is not None and reduction == _MEAN
    if weighted_mean and label_smoothing > 0 and not target.is_floating_point():
        yield from read_back(target, 4, "cross_entropy")


WHOLE_CALLS: dict[Any, Callable[..., Steps]] = {
    Tensor.tolist: _tolist,
    F.one_hot: _one_hot,
    torch.ctc_loss: _ctc_loss,
    torch._C._nn.cross_entropy_loss: _cross_entropy,  # type: ignore[attr-defined]
}

TAKE_DATA = frozenset({torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor})


def read_elements(*values: Any) -> Steps:
    """Tensors inside a list of data are read one by one."""
    for value in values:
        if isinstance(value, (list, tuple)):
            for item in value:
                if isinstance(item, Tensor):
                    yield from read_back(item)
                elif isinstance(item, (list, tuple)):
                    yield from read_elements(item)
