"""The table of operators that copy or wait on CUDA, as recorded from PyTorch's CUDA build.

A rule gets an operator's arguments by name, and its result. It needs little but devices and
shapes, so it serves real and simulated GPUs alike.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._machine import HOST, machine, thread
from .._marks import tensors_in
from .._transfers import is_pinned
from .steps import (
    Step,
    Steps,
    device_of,
    is_elsewhere,
    keep_on_host,
    on_gpu,
    read_back,
    send,
    size_of,
    state,
    upload,
    wait_for,
)

Arguments = dict[str, Any]
Rule = Callable[[Arguments, Any], Steps]

ELEMENT = 0  # stands for the size of one element of the first tensor

# Operators that fetch a size, a status or an answer from the GPU: the bytes of each fetch.
READ_BACKS: dict[str, tuple[int, ...]] = {
    "_local_scalar_dense": (ELEMENT,),
    "allclose": (1,),
    "masked_scatter_backward": (4,),
    "_unique": (8,),
    "_unique2": (8,),
    "bincount": (ELEMENT, ELEMENT),
    "_linalg_check_errors": (1,),
    "_linalg_svd": (4, 1),
    "linalg_pinv": (4, 1),
    "linalg_polar": (4, 1),
    **dict.fromkeys(("linalg_eig", "_linalg_eigvals", "linalg_eigvals"), (1, 1, 1)),
    "_linalg_eigh": (1,),  # PyTorch's documentation says that it waits; it could not be recorded
}

# Operators that take these tensor arguments as numbers, and so read them where they are.
NUMBERS: dict[str, tuple[str, ...]] = {
    "masked_fill": ("value",),
    "index_fill": ("value",),
    "linspace": ("start", "end"),
    "logspace": ("start", "end"),
}

RULES: dict[str, Rule] = {}


def rule_for(op: Any) -> Rule | None:
    """An in-place form follows its operator's rule."""
    return (
        RULES.get(op.overloadpacket.__name__.removesuffix("_")) if op.namespace == "aten" else None
    )


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _reading_back(sizes: tuple[int, ...]) -> Rule:
    def steps(arguments: Arguments, result: Any) -> Steps:
        first = next(tensors_in([*arguments.values()]))
        for size in sizes if first.numel() else ():
            yield from read_back(first, size)

    return steps


def _reading_numbers(names: tuple[str, ...]) -> Rule:
    def steps(arguments: Arguments, result: Any) -> Steps:
        for tensor in tensors_in([arguments[name] for name in names]):
            yield from read_back(tensor)

    return steps


RULES.update({name: _reading_back(sizes) for name, sizes in READ_BACKS.items()})
RULES.update({name: _reading_numbers(names) for name, names in NUMBERS.items()})


def _copy(source: Tensor, destination: Tensor, non_blocking: bool, pins: bool = False) -> Steps:
    # The host converts the dtype of a copy that waits, and the GPU that of one that does not.
    device = device_of(destination)
    sent = destination if (device != HOST) != bool(non_blocking) else source
    nbytes = destination.numel() * sent.element_size()
    into = destination if pins or is_pinned(destination) else None
    return send(source, device, nbytes=nbytes, blocking=not non_blocking, into=into)


@rule("_to_copy")
def _to_copy(arguments: Arguments, result: Tensor) -> Steps:
    source = arguments["self"]
    if not is_elsewhere(source, device_of(result)):
        return
    for part, copied in zip(_dense_parts(source), _dense_parts(result), strict=False):
        yield from _copy(part, copied, arguments["non_blocking"], pins=True)


def _dense_parts(tensor: Tensor) -> list[Tensor]:
    if tensor.layout is torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return [tensor]


@rule("copy")
def _copy_into(arguments: Arguments, result: Tensor) -> Steps:
    if isinstance(arguments["src"], Tensor):
        yield from _copy(arguments["src"], result, arguments["non_blocking"])


@rule("_foreach_copy")
def _copy_each(arguments: Arguments, result: Any) -> Steps:
    for source, destination in zip(arguments["src"], result or arguments["self"], strict=True):
        yield from _copy(source, destination, arguments["non_blocking"])


@rule("slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter")
def _scatter_into(arguments: Arguments, result: Tensor) -> Steps:
    return send(arguments["src"], device_of(result))


def _is_simulated_assignment() -> bool:
    return machine.running and thread.call is not None and thread.call[0] == Tensor.__setitem__


@rule("lift_fresh")
def _from_python_data(arguments: Arguments, result: Tensor) -> Steps:
    """`torch.tensor` and list indices copy out of any mode's sight, and then show the result."""
    if not result.dim() and _is_simulated_assignment():
        keep_on_host(result)
    elif on_gpu(result) and result.numel():
        indexing = state.call in (Tensor.__getitem__, Tensor.__setitem__)
        cause = "index on the CPU" if indexing else None
        yield Step(HOST, device_of(result), size_of(result), cause=cause)


@rule("fill")
def _fill(arguments: Arguments, result: Tensor) -> Steps:
    value = arguments["value"]
    if on_gpu(value) and is_elsewhere(value, device_of(result)):
        if _is_simulated_assignment():  # which fills only from the CPU, and copies from a GPU
            yield from _copy(value, result, non_blocking=False)
        else:
            yield from read_back(value)


@rule("where")
def _where(arguments: Arguments, result: Any) -> Steps:
    if on_gpu(result):
        for name in ("condition", "self", "other"):
            yield from send(arguments[name], device_of(result))


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _prepare_indices(indexed: Tensor, indices: list[Tensor]) -> Steps:
    """Masks become positions, and all positions go to the tensor's device."""
    device = device_of(indexed)
    for index in indices:
        if not _is_mask(index):
            yield from send(index, device, f"index on {'a GPU' if on_gpu(index) else 'the CPU'}")
            continue
        yield from read_back(index, 4, "mask as index")
        if is_elsewhere(index, device):
            nbytes = 8 * index.dim() * int(index.count_nonzero())
            yield from send(index, device, "mask as index", nbytes=nbytes, blocking=on_gpu(index))


@rule("index", "_unsafe_index")
def _index(arguments: Arguments, result: Tensor) -> Steps:
    return _prepare_indices(arguments["self"], list(tensors_in(arguments["indices"])))


@rule("index_put", "_index_put_impl", "_unsafe_index_put")
def _index_put(arguments: Arguments, result: Tensor) -> Steps:
    indexed, value = arguments["self"], arguments["values"]
    indices = list(tensors_in(arguments["indices"]))
    fills = not arguments["accumulate"] and value.numel() == 1 and not on_gpu(value)
    one_mask = len(indices) == 1 and _is_mask(indices[0])
    if fills and one_mask and not is_elsewhere(indices[0], device_of(indexed)):
        return  # this is masked_fill
    yield from send(value, device_of(indexed))
    yield from _prepare_indices(indexed, indices)


@rule("equal")
def _equal(arguments: Arguments, result: bool) -> Steps:
    one, other = arguments["self"], arguments["other"]
    comparable = on_gpu(one) and one.shape == other.shape and one.numel()
    if comparable and not (one.dtype is other.dtype and one.is_set_to(other)):
        yield from read_back(one, 1)


@rule("repeat_interleave")
def _repeat_interleave(arguments: Arguments, result: Tensor) -> Steps:
    if arguments["output_size"] is None and arguments["repeats"].numel():
        yield from read_back(arguments["repeats"], 8)
        yield from read_back(arguments["repeats"], 1)


@rule("histc")
def _histc(arguments: Arguments, result: Tensor) -> Steps:
    if arguments["min"] == arguments["max"] and arguments["self"].numel():
        for _ in ("min", "max"):
            yield from read_back(arguments["self"])


@rule("nonzero", "masked_select")
def _nonzero(arguments: Arguments, result: Tensor) -> Steps:
    return read_back(arguments["self"], 4)  # even of an empty tensor


@rule("unique_dim", "unique_dim_consecutive", "unique_consecutive")
def _unique_slices(arguments: Arguments, result: Any) -> Steps:
    """Along a dimension it is a chain of Thrust calls, each of which waits."""
    tensor = arguments["self"]
    if not tensor.numel():
        return
    if arguments["dim"] is None:
        yield from read_back(tensor, 8)
        return
    yield from wait_for(tensor, 1 + ("sorted" in arguments) + 3 * arguments["return_inverse"])
    yield from read_back(tensor, 4)
    yield from wait_for(tensor, arguments["return_counts"])


@rule("isin")
def _isin(arguments: Arguments, result: Tensor) -> Steps:
    """Many test elements are sorted, where a few are compared one by one."""
    elements, tests = arguments.get("elements"), arguments.get("test_elements")
    if elements is None or tests is None or not elements.numel():
        return
    if tests.numel() >= int(10 * elements.numel() ** 0.145):
        for tensor in () if arguments["assume_unique"] else (elements, tests):
            yield from read_back(tensor, 8)
        yield from upload(device_of(elements), 1)


@rule("segment_reduce")
def _segment_reduce(arguments: Arguments, result: Tensor) -> Steps:
    if arguments["lengths"] is not None and not arguments["unsafe"]:
        yield from read_back(arguments["lengths"])


@rule("searchsorted")
def _searchsorted(arguments: Arguments, result: Tensor) -> Steps:
    if (sorter := arguments["sorter"]) is not None and sorter.numel():
        for _ in ("min", "max"):
            yield from read_back(sorter)


@rule("linalg_inv_ex", "linalg_cholesky_ex", "linalg_lu_factor_ex", "_linalg_solve_ex")
def _checked_on_request(arguments: Arguments, result: Any) -> Steps:
    if arguments["check_errors"]:
        yield from read_back(result[0], 1)


@rule("linalg_matrix_exp")
def _matrix_exp(arguments: Arguments, result: Tensor) -> Steps:
    if result.numel() and result.size(-1) > 1:
        yield from read_back(result)
        yield from upload(device_of(result), 2 * result.element_size())


@rule("_to_sparse", "_to_sparse_csr", "_to_sparse_csc", "_to_sparse_bsr", "_to_sparse_bsc")
def _to_sparse(arguments: Arguments, result: Tensor) -> Steps:
    if arguments["self"].layout is torch.strided:
        for _ in range(1 if result.layout is torch.sparse_coo else 2):
            yield from read_back(arguments["self"], 4)


@rule("_coalesce")
def _coalesce(arguments: Arguments, result: Tensor) -> Steps:
    if arguments["self"]._nnz() > 1:
        yield from wait_for(result, 4)
        yield from read_back(result, 4)


@rule("_ctc_loss_backward")
def _ctc_loss_backward(arguments: Arguments, result: Tensor) -> Steps:
    for _ in ("input lengths", "target lengths", "offsets"):
        yield from upload(device_of(arguments["log_probs"]), 8 * result.size(1))
