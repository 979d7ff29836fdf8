"""Convolution's device errors, whose wording depends on the backend that the input selects."""

from typing import Any

import torch

from .._places import CPU
from .checks import Operand, Refusal, generated_check, operands
from .legacy_names import type_name


def check_convolution(arguments: dict[str, Any]) -> int:
    found = operands(arguments, "input", "weight", "bias")
    source = found[0]
    if source.place != CPU and _is_depthwise(arguments):
        return generated_check(found, "wrapper_CUDA___conv_depthwise2d")
    if source.place != CPU and torch.backends.cudnn.enabled:
        _check_types(found, "")
        transposed = "_transpose" * arguments["transposed"]
        return generated_check(found, f"wrapper_CUDA__cudnn_convolution{transposed}")
    if source.place == CPU and _selects_onednn(arguments):
        _check_types(found, " or input should be a MKLDNN tensor and {} is a dense tensor")
    return generated_check(found, _fallback_wrapper(arguments))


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


def _is_depthwise(arguments: dict[str, Any]) -> bool:
    image = arguments["input"]
    plain = image.dim() <= 4 and image.dtype is torch.float32 and not arguments["transposed"]
    return plain and 1 < arguments["groups"] == image.size(1)


def _fallback_wrapper(arguments: dict[str, Any]) -> str:
    volume = arguments["input"].dim() == 5
    if arguments["transposed"]:
        return (
            "wrapper_CUDA__slow_conv_transpose3d"
            if volume
            else "wrapper_CUDA_slow_conv_transpose2d"
        )
    if volume or any(step > 1 for step in arguments["dilation"]):
        return f"wrapper_CUDA__slow_conv_dilated{3 if volume else 2}d"
    return "wrapper_CUDA___slow_conv2d_forward"
