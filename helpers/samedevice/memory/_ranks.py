"""Joining the batches of several processes, so that each applies the same write."""

import zlib
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from ._inputs import upload

Batch = tuple[Tensor, Tensor]

_BAD_INPUT = -1


class Ranks:
    """A process group that survives `deepcopy`, as in the making of a momentum encoder."""

    def __init__(self, group: Any) -> None:
        # new_group gives non-members a placeholder in place of a group.
        if group is not None and not (
            dist.is_available()
            and (isinstance(group, dist.ProcessGroup) or group == dist.GroupMember.NON_GROUP_MEMBER)
        ):
            raise TypeError(
                f"process_group must be None or come from torch.distributed.new_group, "
                f"got {group!r}."
            )
        self.group = group

    def __deepcopy__(self, memo: Any) -> "Ranks":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.group is not None:
            raise TypeError(
                "A module with a process_group cannot be pickled. Save its state_dict() instead."
            )
        return Ranks, (None,)

    def count(self) -> int:
        return max(dist.get_world_size(self.group), 1) if is_distributed() else 1

    def join(self, read: Callable[[], Batch], device: torch.device, setup: str) -> Batch:
        """Every rank's `read()`, in rank order, for one wait. If any raises, all do.

        `setup` describes whatever the ranks must agree on.
        """
        try:
            samples, labels = read()
        except Exception:
            self._exchange(_BAD_INPUT, setup, device)
            raise
        sizes, setups = self._exchange(len(labels), setup, device)
        if _BAD_INPUT in sizes:
            raise RuntimeError(
                f"Rank {self._global(sizes.index(_BAD_INPUT))} was given bad input, so no rank "
                "wrote anything. That rank's own error names the cause."
            )
        if len(set(setups)) > 1:
            self._disagree(setup, [other != setups[dist.get_rank(self.group)] for other in setups])
        if not any(sizes):
            return samples, labels
        return self._concatenate(samples, sizes), self._concatenate(labels, sizes)

    def _exchange(self, size: int, setup: str, device: torch.device) -> tuple[list[int], list[int]]:
        fingerprint = zlib.crc32(setup.encode())
        sizes, setups = torch.stack(self._gather(upload([size, fingerprint], device)), 1).tolist()
        return sizes, setups

    def _concatenate(self, own: Tensor, sizes: list[int]) -> Tensor:
        padded = own.new_zeros(max(sizes), *own.shape[1:])
        padded[: len(own)] = own
        parts = self._gather(padded)
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

    def _gather(self, own: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(own) for _ in range(self.count())]
        dist.all_gather(parts, own, group=self.group)
        return parts

    def _global(self, rank: int) -> int:
        return rank if self.group is None else dist.get_global_rank(self.group, rank)

    def _disagree(self, setup: str, differs: list[bool]) -> NoReturn:
        raise RuntimeError(
            f"The ranks would drift apart, so none wrote anything: this one has {setup}, and rank "
            f"{self._global(differs.index(True))} has something else. Change settings, grow and "
            "load on every rank alike, or pass sync=False."
        )


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()
