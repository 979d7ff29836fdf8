"""`simulate(stale_reads=True)`: a `non_blocking` copy to the host is garbage until the next wait.

Where a real GPU might or might not have finished, it has not. Where there is doubt that a wait
covers a copy, it does, so that correct code never sees garbage.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._machine import HOST, machine, thread
from .._marks import no_torch_function, read_place, storage_of, tensors_in
from .._patches import Patches
from .._traffic import Listener, Step, listen, stop_listening
from .._transfers import is_pinned
from .streams import Event, Stream


class _Pending(NamedTuple):
    destination: Tensor  # as bytes
    values: Tensor


_pending: list[_Pending] = []
_lock = threading.RLock()


def follow_settings() -> None:
    """Call whenever a simulation starts or stops."""
    if machine.running and machine.settings.stale_reads:
        listen(_LISTENER)
    else:
        deliver()
        stop_listening(_LISTENER)


def deliver() -> None:
    """Finish all copies."""
    if not _pending:
        return
    with _lock, no_torch_function(), torch._C._DisableTorchDispatch(), torch.inference_mode():
        while _pending:
            destination, values = _pending.pop(0)
            destination.copy_(values)


def _hear(steps: Sequence[Step]) -> None:
    for step in steps:
        if step.destination == HOST and step.into is not None:
            _hold_back(step.into)
        elif step.waits or step.destination == HOST:  # the driver waits if the memory is not pinned
            deliver()


def _hold_back(tensor: Tensor) -> None:
    with _lock, no_torch_function(), torch._C._DisableTorchDispatch(), torch.inference_mode():
        size = tensor.element_size()
        destination = torch.empty(0, dtype=torch.uint8).set_(
            storage_of(tensor),
            tensor.storage_offset() * size,
            (*tensor.shape, size),
            (*(stride * size for stride in tensor.stride()), 1),
        )
        _pending.append(_Pending(destination, destination.clone()))
        destination.fill_(0xFF)


def _before(arguments: tuple[Any, ...]) -> None:
    """What the GPU itself does with a pending tensor comes after the copy, in stream order."""
    if not _pending:
        return
    tensors = list(tensors_in(arguments))
    going_to_gpu = thread.target is not None and thread.target >= 0
    if going_to_gpu or any(read_place(tensor) >= 0 for tensor in tensors):
        on_host = {storage_of(t).data_ptr() for t in tensors if _may_be_pending(t)}
        with _lock:
            if any(storage_of(each.destination).data_ptr() in on_host for each in _pending):
                deliver()


def _may_be_pending(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and is_pinned(tensor)


_LISTENER = Listener(hear=_hear, before=_before)


def _delivering(query: Any) -> Any:
    def answer(stream_or_event: Any) -> bool:
        deliver()
        return query(stream_or_event)

    return answer


def install(patches: Patches) -> None:
    """A query always answers that the work is done, so then it must be."""
    patches.wrap(Stream, "query", _delivering)
    patches.wrap(Event, "query", _delivering)
