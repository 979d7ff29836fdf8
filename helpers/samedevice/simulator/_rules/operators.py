"""The rule for each operator whose tensors are in several places.

A rule returns the place of the result, or raises a `Refusal` with CUDA's message.
"""

# ruff: noqa: SIM905

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._faults import refuse
from .._machine import thread
from .._marks import read_place
from .._places import CPU, NOWHERE
from .checks import Operand, Refusal, first_gpu, generated_check, is_mixed, iterator_check, operands
from .convolution import check_convolution

if TYPE_CHECKING:
    from .._plans import Plan

Arguments = dict[str, Any]
Rule = Callable[["Plan", Arguments], int]

# Operator to the wrapper that checks it, from PyTorch's metadata by tools/list_checked_operators.py
CHECKED: dict[str, str] = json.loads((Path(__file__).parent / "checked.json").read_text("utf-8"))

_POLYNOMIALS = (
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
    *("hermite_polynomial_h", "hermite_polynomial_he"),
    *("laguerre_polynomial_l", "legendre_polynomial_p"),
)

# Elementwise operators whose kernels accept one 0-dim CPU tensor, and as which arguments.
CPU_SCALARS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        """
            add sub rsub mul div floor_divide remainder fmod eq ne lt le gt ge maximum minimum
            fmax fmin atan2 bitwise_and bitwise_or bitwise_xor bitwise_left_shift
            bitwise_right_shift __lshift__ __rshift__ __ilshift__ __irshift__ copysign xlogy
            special_xlog1py special_zeta hypot ldexp
        """.split(),
        ("self", "other"),
    ),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), ("other",)),
    **dict.fromkeys((f"special_{name}" for name in _POLYNOMIALS), ("x", "n")),
    "heaviside": ("self", "values"),
    "pow": ("self", "exponent"),
    "lerp": ("weight",),
}

# Arguments that the operator reads as numbers, or moves to where it needs them.
ANYWHERE: dict[str, tuple[str, ...]] = {
    "bernoulli": ("p",),
    "copy": ("src",),
    "fill": ("value",),
    "index_fill": ("value",),
    "resize_as": ("the_template",),
    "_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    "_pack_padded_sequence": ("lengths",),
    "_new_zeros_with_same_feature_meta": ("self",),
    "_nested_view_from_buffer": ("nested_size", "nested_strides", "offsets"),
    "_nested_from_padded": ("cpu_nested_shape_example",),
    "_nested_tensor_from_mask": ("mask",),
    "_nested_tensor_from_mask_left_aligned": ("mask",),
}

# Results, by position, that stay on the CPU.
HOST_RESULTS: dict[str, tuple[int, ...]] = {
    "_pack_padded_sequence": (1,),
    "_nested_tensor_size": (0,),
    "_nested_tensor_strides": (0,),
    "_nested_tensor_storage_offsets": (0,),
}

RULES: dict[str, Rule] = {}


def judge(plan: "Plan", arguments: Arguments) -> int:
    """The place of the result, or the error that CUDA would raise."""
    found = operands(arguments)
    if plan.op.namespace != "aten" or any(operand.tensor.is_meta for operand in found):
        return first_gpu(found)  # other libraries' kernels, and meta's, do their own checking
    try:
        return RULES.get(_family(plan.name), _general_rule)(plan, arguments)
    except Refusal as refusal:
        message, tensors = refusal.message, [operand.tensor for operand in refusal.operands]
        place = refusal.place
    if thread.call is None and thread.lenient is not None:
        return NOWHERE  # C++ code that asks for a tensor's device is told "cpu"
    return refuse(RuntimeError(message), plan.name.strip("_"), tensors, place)


def has_rule(plan: "Plan") -> bool:
    name = _family(plan.name)
    return name in RULES or name in ANYWHERE or plan.full_name in CHECKED


def _family(name: str) -> str:
    """One name for an operator and its in-place form."""
    return name if name.endswith("__") else name.removesuffix("_")


def _outputs_first(plan: "Plan", arguments: Arguments, skip: tuple[str, ...] = ()) -> list[Operand]:
    outs = [argument.name for argument in plan.op._schema.arguments if argument.is_out]
    names = dict.fromkeys(name for name in (*outs, *plan.names) if name not in skip)
    return operands(arguments, *names)


def _general_rule(plan: "Plan", arguments: Arguments) -> int:
    name = _family(plan.name)
    found = _outputs_first(plan, arguments, ANYWHERE.get(name, ()))
    if not found:
        return NOWHERE
    if plan.full_name in CHECKED:
        generated_check(found, CHECKED[plan.full_name])
    scalars = [each for each in CPU_SCALARS.get(name, ()) if each not in plan.written]
    return iterator_check(found, scalars)


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@rule("convolution", "_convolution")
def _convolution(plan: "Plan", arguments: Arguments) -> int:
    return check_convolution(arguments)


@rule("native_batch_norm")
def _batch_norm(plan: "Plan", arguments: Arguments) -> int:
    found = _outputs_first(plan, arguments)
    uses_cudnn = found[0].place != CPU and arguments["input"].dim() > 2
    if uses_cudnn and torch.backends.cudnn.enabled and arguments.get("weight") is not None:
        return generated_check(found, "wrapper_CUDA__cudnn_batch_norm")
    return _general_rule(plan, arguments)


@rule("mv")
def _matrix_by_vector(plan: "Plan", arguments: Arguments) -> int:
    """It makes its result where the vector is, and adds to that."""
    found = operands({"self": arguments["vec"], "mat": arguments["self"]})
    return generated_check([*operands(arguments, "out"), *found], "wrapper_CUDA_addmv_")


@rule("block_diag")
def _block_diag(plan: "Plan", arguments: Arguments) -> int:
    found = operands(arguments)
    for index, operand in enumerate(found):
        if operand.place != found[0].place:
            raise Refusal(
                "torch.block_diag: input tensors must all be on the same device. Input 0 is on "
                f"device {found[0].device} and input {index} is on device {operand.device}",
                found,
            )
    return first_gpu(found)


@rule("_sparse_coo_tensor_with_dims_and_tensors")
def _sparse_tensor(plan: "Plan", arguments: Arguments) -> int:
    return generated_check(operands(arguments), f"wrapper_SparseCUDA__{plan.name}")


@rule("addcmul")
def _addcmul(plan: "Plan", arguments: Arguments) -> int:
    found = _outputs_first(plan, arguments)
    place = iterator_check(found, {"self", "tensor1", "tensor2"} - {*plan.written})
    for operand in found:
        if operand.place != place and operand.name != "tensor2":
            swap = (
                " However, CPU Scalar support for tensor2 is supported, please swap your tensor1 "
                "and tensor2 terms."
            )
            raise Refusal(
                f"CPU Scalar support for {operand.name} argument is not supported when calling "
                "addcmul on CUDA tensors." + swap * (operand.name == "tensor1"),
                found,
            )
    return place


@rule("where")
def _where(plan: "Plan", arguments: Arguments) -> int:
    found = _outputs_first(plan, arguments)
    place = first_gpu(each for each in found if each.name != "out")
    kept = [
        each for each in found if each.name == "out" or each.tensor.dim() or each.place == place
    ]
    return iterator_check(kept)


@rule("masked_fill")
def _masked_fill(plan: "Plan", arguments: Arguments) -> int:
    found = operands(arguments, "self", "mask")
    if is_mixed(found):
        raise Refusal(
            "expected self and mask to be on the same device, but got mask on "
            f"{found[1].device} and self on {found[0].device}",
            found,
        )
    if first_gpu(found) == CPU:
        message = "masked_fill_: Expected inputs to be on same device"
        raise Refusal(message, operands(arguments))
    return found[0].place


def _check_indices(arguments: Arguments) -> int:
    place = read_place(arguments["self"])
    for index in operands(arguments, "indices"):
        if place != NOWHERE and index.place not in (CPU, place):
            (indexed,) = operands(arguments, "self")
            raise Refusal(
                "indices should be either on cpu or on the same device as the indexed tensor "
                f"({indexed.device})",
                [indexed, index],
            )
    return place


@rule("index", "_unsafe_index")
def _index(plan: "Plan", arguments: Arguments) -> int:
    iterator_check(operands(arguments, "out", "self"))
    return _check_indices(arguments)


@rule("index_put", "_index_put_impl", "_unsafe_index_put")
def _index_put(plan: "Plan", arguments: Arguments) -> int:
    if thread.call is None or thread.call[0] != Tensor.__setitem__:  # which moves its indices
        _check_indices(arguments)
    found = operands(arguments, "self", "values")
    if len(found) == 2 and found[0].place != found[1].place and found[1].tensor.dim():
        if arguments.get("accumulate") and found[0].place != CPU:
            message = f"expected device {found[0].device} but got device {found[1].device}"
            raise Refusal(f"{message} for value tensor", found)
        iterator_check(found)
    return found[0].place if found else NOWHERE


@rule("_fused_adam", "_fused_adamw", "_fused_sgd", "_fused_adagrad")
def _fused_optimizer(plan: "Plan", arguments: Arguments) -> int:
    lists = [name for name, value in arguments.items() if isinstance(value, list)]
    wrapper = CHECKED.get(plan.full_name, f"wrapper_CUDA__{plan.name}")
    return generated_check(operands(arguments, *lists), wrapper)
