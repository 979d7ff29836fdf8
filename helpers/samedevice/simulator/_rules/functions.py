"""Checks that composite functions make themselves, before any operator runs.

Each rule takes the function's own arguments, and raises a `Refusal` where CUDA would fail.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .._places import CPU
from .checks import Refusal, generated_check, is_mixed, operands
from .legacy_names import type_name


def _recurrent(*args: Any, **_: Any) -> None:
    packed = isinstance(args[2], Tensor) or isinstance(args[3], (list, tuple))
    hidden, weights = args[2:4] if packed else args[1:3]
    for sizes in operands({"batch_sizes": args[1]} if packed else {}):
        if sizes.place != CPU:
            raise Refusal(
                f"batch_sizes tensor should be on CPU, but got {sizes.device}", [sizes], CPU
            )
    found = operands({"input": args[0], "hidden": hidden, "parameter": weights})
    for other in found[1:]:
        if other.place != found[0].place:
            raise Refusal(
                f"Input and {other.name} tensors are not at the same device, found input tensor "
                f"at {found[0].device} and {other.name} tensor at {other.device}",
                [found[0], other],
            )


def _recurrent_cell(input: Tensor, hidden: Any, w_ih: Tensor, w_hh: Tensor, *_: Any) -> None:
    """On a GPU, LSTM and GRU cells multiply by each weight without its bias."""
    if input.is_cuda:
        state = hidden if isinstance(hidden, Tensor) else hidden[0]
        for matrix, weight in ((input, w_ih), (state, w_hh)):
            generated_check(operands({"self": matrix, "mat2": weight}), "wrapper_CUDA_mm")


def _attention(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> None:
    found = operands({"query": query, "key": key, "value": value})
    if len(found) == 3 and is_mixed(found):
        raise Refusal(
            "Expected query, key, and value to have the same device type, but got query.device: "
            "{} key.device: {} and value.device: {} instead.".format(*(o.device for o in found)),
            found,
        )


def _meshgrid(*tensors: Any, **_: Any) -> None:
    found = operands({"tensors": tensors})
    if is_mixed(found):
        raise Refusal("meshgrid expects all tensors to have the same device", found)


def _inner(input: Tensor, other: Tensor, **_: Any) -> None:
    found = operands({"self": input, "other": other})
    if len({operand.device.type for operand in found}) > 1:
        raise Refusal(
            f"Expected tensor to have {found[0].device.type} DeviceType, but got tensor with "
            f"{found[1].device.type} DeviceType (while checking arguments for inner())",
            found,
        )


def _take_along_dim(input: Tensor, indices: Tensor, *_: Any, **__: Any) -> None:
    found = operands({"self": input, "indices": indices})
    if is_mixed(found):
        raise Refusal(
            f"Expected tensor to have {found[0].device} Device, but got tensor with "
            f"{found[1].device} Device (while checking arguments for torch.take_along_dim():)",
            found,
        )


def _stft(input: Tensor, *args: Any, window: Tensor | None = None, **_: Any) -> None:
    found = operands({"self": input, "window": args[3] if len(args) > 3 else window})
    if is_mixed(found):
        raise Refusal(
            "stft input and window must be on the same device but got self on "
            f"{found[0].device} and window on {found[1].device}",
            found,
        )


def _pack_padded_sequence(input: Tensor, lengths: Tensor, *_: Any, **__: Any) -> None:
    for found in operands({"lengths": lengths}):
        if found.place != CPU:
            dtype = type_name(lengths, CPU).removeprefix("torch.").removesuffix("Tensor")
            raise Refusal(
                "'lengths' argument should be a 1D CPU int64 tensor, but got "
                f"{lengths.dim()}D {found.device} {dtype} tensor",
                [found],
                CPU,
            )


def _tensor_split(*args: Any, **kwargs: Any) -> None:
    sections = args[1] if len(args) > 1 else kwargs.get("tensor_indices_or_sections")
    for found in operands({"sections": sections} if isinstance(sections, Tensor) else {}):
        if found.place != CPU:
            message = "tensor_split expected tensor_indices_or_sections to be on cpu, but it's on"
            raise Refusal(f"{message} {found.device}", [found], CPU)


def _foreach_with_scalars(*args: Any, **kwargs: Any) -> None:
    scalars = args[3] if len(args) > 3 else kwargs.get("scalars")
    for found in operands({"scalars": scalars} if isinstance(scalars, Tensor) else {}):
        if found.place != CPU:
            message = f"Expected scalars to be on CPU, got {found.device} instead."
            raise Refusal(message, [found], CPU)


FUNCTION_RULES: dict[Any, Callable[..., None]] = {
    **dict.fromkeys((torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu), _recurrent),
    **dict.fromkeys((torch.tensor_split, Tensor.tensor_split), _tensor_split),
    **dict.fromkeys((torch._foreach_addcdiv, torch._foreach_addcdiv_), _foreach_with_scalars),
    **dict.fromkeys((torch._foreach_addcmul, torch._foreach_addcmul_), _foreach_with_scalars),
    **dict.fromkeys((torch.lstm_cell, torch.gru_cell), _recurrent_cell),
    **dict.fromkeys((torch.inner, Tensor.inner), _inner),
    torch._C._VariableFunctions.meshgrid: _meshgrid,  # type: ignore[attr-defined]
    **dict.fromkeys((torch.take_along_dim, Tensor.take_along_dim), _take_along_dim),
    torch._C._VariableFunctions.stft: _stft,  # type: ignore[attr-defined]
    F.scaled_dot_product_attention: _attention,
    torch._pack_padded_sequence: _pack_padded_sequence,
}
