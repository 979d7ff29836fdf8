"""LookupTable: a dict from integers to rows, held in tensors."""

import numbers
from collections.abc import Iterator

import torch
from torch import Tensor

from . import _inputs
from ._inputs import Integers
from ._modes import eager, making_buffers
from ._stored import State, Stored

_KEYS_IN_A_MESSAGE = 5


class LookupTable(Stored):
    """A dict from any int64 keys to rows, which moves and is saved with the model.

    Keys are a tensor of any shape, an int or a list. Rows are stored as given, detached, in the
    table's dtype, in train and eval mode alike.

    >>> table = LookupTable(dim=2)
    >>> table[torch.tensor([10**15, -3])] = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> table.get(torch.tensor([-3, 99]), 0.0)
    tensor([[3., 4.],
            [0., 0.]])

    Args:
        dim: The width of a row.
        persistent: Whether the table is part of `state_dict()`.
    """

    # Keys stay sorted, for binary search. Rows stay where they were first put, with room to spare,
    # so that a new key moves integers and not rows. `_slots` leads from one to the other.
    stored_keys: Tensor
    stored_rows: Tensor
    _slots: Tensor

    _RESIZABLE = ("stored_keys", "stored_rows")

    def __init__(self, dim: int, *, persistent: bool = True) -> None:
        super().__init__(dim, persistent)
        self.register_buffer("stored_keys", torch.empty(0, dtype=torch.int64), persistent)
        self.register_buffer("stored_rows", torch.empty(0, self.dim), persistent)
        self.register_buffer("_slots", torch.empty(0, dtype=torch.int64), persistent=False)

    def __len__(self) -> int:
        return self.stored_keys.shape[0]

    def __iter__(self) -> Iterator[int]:
        return iter(self.stored_keys.tolist())

    def __contains__(self, key: Tensor | int) -> bool:
        found = self.contains(key)
        if found.numel() != 1:
            raise ValueError(f"`in` takes one key, got {found.numel()}. Use contains(keys).")
        return bool(found)

    @eager
    def keys(self) -> Tensor:
        """A copy of the keys, in ascending order."""
        return self.stored_keys.clone()

    @eager
    def values(self) -> Tensor:
        """A copy of the rows, in the order of `keys()`."""
        return self.stored_rows.index_select(0, self._slots)

    @eager
    def contains(self, keys: Integers) -> Tensor:
        """For each key, whether it is in the table. Never waits for a GPU."""
        return self._find(self._as_keys(keys))[1]

    @eager
    def get(self, keys: Integers, default: Tensor | float = 0.0) -> Tensor:
        """The rows of `keys`, with `default` for missing ones. Never waits for a GPU.

        `default` is a number, one row, or a row for each key.
        """
        rows, found = self._read(self._as_keys(keys))
        if isinstance(default, numbers.Real):
            return rows.masked_fill_(~found[..., None], float(default))
        if not isinstance(default, Tensor):
            raise TypeError(f"default must be a number or a tensor, got {default!r}.")
        _inputs.check_tensor("default", default, rows.device)
        try:
            default = default.expand_as(rows)
        except RuntimeError:
            raise ValueError(
                f"default must broadcast to shape {list(rows.shape)}, got {list(default.shape)}."
            ) from None
        return torch.where(found[..., None], rows, default.to(rows.dtype))

    @eager
    def __getitem__(self, keys: Integers) -> Tensor:
        """A copy of the rows of `keys`. Checking that none is missing waits for a GPU once."""
        keys = self._as_keys(keys)
        rows, found = self._read(keys)
        if not found.all():
            missing = keys[~found].unique()
            shown = ", ".join(map(str, missing[:_KEYS_IN_A_MESSAGE].tolist()))
            more = f" and {n} more" if (n := len(missing) - _KEYS_IN_A_MESSAGE) > 0 else ""
            raise KeyError(f"Not in the table: {shown}{more}. get(keys, default) allows that.")
        return rows

    @eager
    def __setitem__(self, keys: Integers, rows: Tensor) -> None:
        """Store a row for each key: the last, if a key repeats. Waits for a GPU once."""
        self._refuse_in_replica("table[keys] = rows")
        keys = self._as_keys(keys)
        _inputs.check_floats("rows", rows, (*keys.shape, self.dim), keys.device)
        keys, order = keys.flatten().sort(stable=True)
        # Repeats all take the last one's row, so it does not matter which write a GPU does last.
        last = torch.searchsorted(keys, keys, right=True) - 1
        rows = rows.detach().reshape(-1, self.dim)[order[last]].to(self.stored_rows.dtype)
        is_last = last == torch.arange(len(keys), device=keys.device)
        new_keys = keys[is_last & ~self._find(keys)[1]]
        if len(new_keys):
            self._insert(new_keys)
        self.stored_rows.index_put_((self._slots[self._find(keys)[0]],), rows)

    @eager
    def clear(self) -> None:
        """Forget every key."""
        self._refuse_in_replica("clear()")
        with making_buffers():
            self.stored_keys, self._slots = (self._slots.new_empty(0) for _ in range(2))
            self.stored_rows = self.stored_rows.new_empty(0, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, keys={len(self)}"

    def _as_keys(self, keys: Integers) -> Tensor:
        return _inputs.integers("keys", keys, self.stored_keys.device)

    def _find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """For each key, a position in `stored_keys`, and whether the key is there."""
        if not len(self):
            return torch.zeros_like(keys), torch.zeros_like(keys, dtype=torch.bool)
        flat = keys.flatten().contiguous()
        positions = torch.searchsorted(self.stored_keys, flat).clamp_max_(len(self) - 1)
        return positions.view(keys.shape), (self.stored_keys[positions] == flat).view(keys.shape)

    def _read(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """For each key, a row, and whether it is that key's."""
        positions, found = self._find(keys)
        if not len(self):
            return self.stored_rows.new_zeros(*keys.shape, self.dim), found
        rows = self.stored_rows.index_select(0, self._slots[positions.flatten()])
        return rows.view(*keys.shape, self.dim), found

    def _insert(self, new_keys: Tensor) -> None:
        """Give slots to sorted, distinct, absent keys."""
        old, total = len(self), len(self) + len(new_keys)
        with making_buffers():
            rows = self.stored_rows
            if total > len(rows):
                rows = rows.new_zeros(max(total, old + old // 2), self.dim)
                rows[:old] = self.stored_rows[:old]
            ranks = torch.arange(len(new_keys), device=rows.device)
            places = torch.searchsorted(self.stored_keys, new_keys) + ranks
            is_old = rows.new_ones(total, dtype=torch.bool).index_fill_(0, places, False)

            def merged(present: Tensor, new: Tensor) -> Tensor:
                spread = present.new_empty(total).masked_scatter_(is_old, present)
                return spread.index_copy_(0, places, new)

            keys, slots = merged(self.stored_keys, new_keys), merged(self._slots, old + ranks)
        self.stored_keys, self._slots, self.stored_rows = keys, slots, rows

    def _to_save(self) -> State:
        return {**super()._to_save(), "stored_rows": self.values()}

    def _check_values(self, state: State) -> None:
        keys, rows = state["stored_keys"], state["stored_rows"]
        if len(keys) != len(rows):
            raise ValueError(f"size mismatch: the state has {len(keys)} keys, {len(rows)} rows.")
        if (keys[1:] <= keys[:-1]).any():
            raise ValueError("stored_keys must be distinct and in ascending order.")

    def _before_load(self, state: State) -> None:
        # Never in place: an earlier state_dict() shares the keys, and not the rows that they match.
        self.clear()
        super()._before_load(state)

    def _after_load(self) -> None:
        self._slots = torch.arange(len(self), device=self.stored_keys.device)
