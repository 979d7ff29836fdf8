"""Checks and conversions of what callers pass in. None of them waits for a GPU."""

import math
import numbers
import operator
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

IGNORED = -100

Integers = Tensor | int | Sequence[int]

_FIT_INT64 = {
    *(torch.int64, torch.int32, torch.int16, torch.int8),
    *(torch.uint32, torch.uint16, torch.uint8),
}


def whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    return operator.index(value)


def positive_count(name: str, value: Any) -> int:
    count = whole_number(name, value)
    if count < 1:
        raise ValueError(f"{name} must be at least 1, got {count}.")
    return count


def finite_number(name: str, value: Any) -> float:
    if isinstance(value, Tensor) and value.ndim == 0 and not value.requires_grad:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a plain number, got {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}.")
    return float(value)


def one_of(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_tensor(name: str, value: Any, device: torch.device) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{name} must be a tensor, got {type(value).__name__}. "
            f"Use torch.as_tensor({name}, device='{device}')."
        )
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be an ordinary dense tensor, not a sparse or nested one.")
    if value.device != device:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {name} is on {value.device} and "
            f"the stored rows are on {device}. Pass {name}.to('{device}'), or move the module."
        )


def check_floats(name: str, value: Any, shape: Sequence[int | None], device: torch.device) -> None:
    """`None` in `shape` stands for a batch of any size."""
    check_tensor(name, value, device)
    if not value.is_floating_point():
        raise TypeError(f"{name} must be floating point, got {value.dtype}. Use {name}.float().")
    fits = value.ndim == len(shape) and all(
        wanted in (None, given) for wanted, given in zip(shape, value.shape, strict=True)
    )
    if not fits:
        wanted = ", ".join("batch" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape [{wanted}], got {list(value.shape)}.")


def _as_int64(name: str, value: Tensor) -> Tensor:
    if value.dtype not in _FIT_INT64:
        raise TypeError(f"{name} must be integers that fit int64, got {value.dtype}.")
    return value.long()


def batch_labels(labels: Any, batch: Tensor) -> Tensor:
    """One int64 label for each row of `batch`."""
    check_tensor("labels", labels, batch.device)
    labels = _as_int64("labels", labels)
    if labels.shape != batch.shape[:1]:
        raise ValueError(
            f"labels must have shape [{len(batch)}], one for each feature, "
            f"got {list(labels.shape)}."
        )
    return labels


def integers(name: str, value: Integers, device: torch.device) -> Tensor:
    """An int64 tensor of any shape, from a tensor on `device` or from Python's integers."""
    if isinstance(value, Tensor):
        check_tensor(name, value, device)
        return _as_int64(name, value)
    if isinstance(value, tuple):  # module[a, b] reads as a row and a column
        raise TypeError(f"{name} must be a tensor, an int or a list, got a tuple. Use [[a, b]].")
    try:
        on_host = torch.tensor(value, device="cpu")
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise TypeError(
            f"{name} must be a tensor, an int or a list of ints that fit int64 ({error})."
        ) from None
    on_host = _as_int64(name, on_host) if on_host.numel() else on_host.long()
    return on_host.to(device, non_blocking=True)


def upload(values: list[int], device: torch.device) -> Tensor:
    """A list that is not empty, as a tensor. `torch.tensor` is slower, and would wait for a GPU."""
    return torch.frombuffer(array("q", values), dtype=torch.int64).to(device, non_blocking=True)


def _widened(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == torch.float64 else x.to(dtype)


def unit_queries(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Rows scaled to length 1, differentiably. A zero row stays zero, with a moderate gradient."""
    x = _widened(x, dtype)
    # Squaring 1e20 or 1e-30 leaves float32's range, so first make the largest entry 1.
    largest = x.detach().abs().amax(dim=1, keepdim=True)
    x = x / largest.masked_fill(largest == 0, 1)
    return (x * x.square().sum(dim=1, keepdim=True).clamp_min(0.5).rsqrt()).to(dtype)


def unit_samples(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A detached copy with rows of length 1. Rows with no direction become NaN throughout."""
    x = _widened(x.detach(), dtype)
    x = x / x.abs().amax(dim=1, keepdim=True)
    return x.div_(torch.linalg.vector_norm(x, dim=1, keepdim=True)).to(dtype)


def has_direction(samples: Tensor) -> Tensor:
    """Which results of `unit_samples` came from a finite row that was not all zero."""
    first = samples[:, 0]
    return first == first
