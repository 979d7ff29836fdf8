"""Convolution's device errors, whose wording depends on the backend that the input selects."""

from typing import Any

import torch

from .._places import CPU
from .checks import Operand, Refusal, generated_check, operands
from .legacy_names import type_name


def check_convolution(arguments: dict[str, Any]) -> int:
    found = operands(arguments, "input", "weight", "bias")
    source = found[0]
    if source.place != CPU and torch.backends.cudnn.enabled:
        _check_types(found, "")
        transposed = "_transpose" * arguments["transposed"]
        return generated_check(found, f"wrapper_CUDA__cudnn_convolution{transposed}")
    if source.place == CPU and _selects_onednn(arguments):
        _check_types(found, " or input should be a MKLDNN tensor and {} is a dense tensor")
    return generated_check(found, f"wrapper_CUDA__{_fallback_kernel(arguments, source.place)}")


def _check_types(found: list[Operand], ending: str) -> None:
    given = type_name(found[0].tensor, found[0].place)
    for operand in found[1:]:
        if (own := type_name(operand.tensor, operand.place)) != given:
            raise Refusal(
                f"Input type ({given}) and {operand.name} type ({own}) should be the same"
                + ending.format(operand.name),
                found,
            )


def _selects_onednn(arguments: dict[str, Any]) -> bool:
    """Ask PyTorch, for which all of these are CPU tensors."""
    names = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
    backend = torch._C._select_conv_backend(  # type: ignore[attr-defined]
        arguments["input"], arguments["weight"], None, *(arguments[name] for name in names)
    )
    return backend.name.startswith("Mkldnn")


def _fallback_kernel(arguments: dict[str, Any], place: int) -> str:
    dimensions = max(arguments["input"].dim() - 2, 2)
    if arguments["transposed"]:
        return f"slow_conv_transpose{dimensions}d"
    if dimensions == 3 or any(step > 1 for step in arguments["dilation"]):
        return f"slow_conv_dilated{dimensions}d"
    return "_slow_conv2d_forward"
