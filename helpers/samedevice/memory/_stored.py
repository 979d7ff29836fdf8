"""What all three modules share: a versioned state that loads whole or not at all."""

from typing import Any

import torch
from torch import Tensor, nn

from ._inputs import one_of, positive_count
from ._modes import is_replica, making_buffers

FORMAT_VERSION = 1


class Stored(nn.Module):
    """Rows of width `dim`, saved as buffers, with settings beside them as 0-dim tensors.

    Settings are Python numbers while in use, because reading a GPU tensor waits.
    """

    def __init__(self, dim: int, persistent: bool) -> None:
        super().__init__()
        self._dim = positive_count("dim", dim)
        self._persistent = bool(one_of("persistent", persistent, (True, False)))

    @property
    def dim(self) -> int:
        """The width of a row."""
        return self._dim

    def clear(self) -> None:
        """Forget every row."""
        raise NotImplementedError

    def _rows(self) -> Tensor:
        raise NotImplementedError

    def _settings(self) -> dict[str, float]:
        return {}

    def _restore_settings(self, settings: dict[str, float]) -> None:
        """Apply what `_settings` gave."""

    def _check_state(self, buffers: dict[str, Tensor], settings: dict[str, float]) -> None:
        """Raise ValueError or TypeError if this state cannot be loaded."""
        raise NotImplementedError

    def _refuse_in_replica(self, call: str) -> None:
        if is_replica(self):
            raise RuntimeError(
                f"{call} ran inside a DataParallel replica, a copy that is thrown away after "
                "forward, so the write would be lost. Return the features from forward, and "
                f"call {call} in the training loop, on the original under `model.module`."
            )

    def _converted(self, before: Tensor, after: Tensor) -> Tensor:
        """What to keep of a conversion. `Module.type` would turn integers into floats."""
        if before.is_floating_point() or before.dtype == after.dtype:
            return after
        return before.to(after.device)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        was_meta = self._rows().is_meta
        with making_buffers():
            super()._apply(lambda tensor: self._converted(tensor, fn(tensor)), recurse)
            if was_meta and not self._rows().is_meta:  # to_empty hands out garbage
                self.clear()
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not self._persistent:
            return
        # A meta tensor would lose the number, and MPS has no float64.
        device = self._rows().device if self._rows().is_cuda else "cpu"
        for name, value in {"format_version": FORMAT_VERSION, **self._settings()}.items():
            dtype = torch.int64 if isinstance(value, int) else torch.float64
            destination[prefix + name] = torch.full((), value, dtype=dtype, device=device)

    def _load_from_state_dict(  # type: ignore[override]
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        numbers = ["format_version", *self._settings()] if self._persistent else []
        names = [*self._saved_buffers(), *numbers]
        state = {name: state_dict[prefix + name] for name in names if prefix + name in state_dict}
        if state:
            try:
                buffers, settings = self._read_state(state, names)
            except (TypeError, ValueError) as error:
                where = f" at '{prefix[:-1]}'" if prefix else ""
                error_msgs.append(f"The {type(self).__name__}{where} was left as it was: {error}")
                return
            self._make_room(buffers)
            self._restore_settings(settings)
            for name in numbers:
                del state_dict[prefix + name]
        else:
            missing_keys.extend(prefix + name for name in numbers)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if state:
            with making_buffers():
                self._after_load()

    def _saved_buffers(self) -> list[str]:
        return [name for name in self._buffers if name not in self._non_persistent_buffers_set]

    def _read_state(
        self, state: dict[str, Any], names: list[str]
    ) -> tuple[dict[str, Tensor], dict[str, float]]:
        # The version comes first: a newer format may differ in every other way.
        if "format_version" in state:
            _check_version(_number("format_version", state["format_version"]))
        if missing := [name for name in names if name not in state]:
            raise ValueError(
                f"the state lacks {', '.join(missing)}. It is incomplete, or from another kind "
                "of module."
            )
        buffers = {name: _dense(name, state[name]) for name in self._saved_buffers()}
        for name, given in buffers.items():
            own = getattr(self, name)
            if given.is_meta and not own.is_meta:
                raise ValueError(f"{name} is a meta tensor, which has no values.")
            if given.ndim != own.ndim or given.shape[1:] != own.shape[1:]:
                raise ValueError(shape_mismatch(name, given, own))
            if given.dtype != own.dtype and not (
                given.is_floating_point() and own.is_floating_point()
            ):
                raise TypeError(f"{name} is {given.dtype} in the state, and {own.dtype} here.")
        settings = {name: _number(name, state[name]) for name in self._settings()}
        self._check_state(buffers, settings)
        return buffers, settings

    def _make_room(self, buffers: dict[str, Tensor]) -> None:
        """Get ready for `buffers` to be copied in."""
        with making_buffers():
            for name, given in buffers.items():
                if given.shape != (own := getattr(self, name)).shape:
                    setattr(self, name, own.new_empty(given.shape))

    def _after_load(self) -> None:
        """Mend whatever depends on the loaded buffers."""


def shape_mismatch(name: str, given: Tensor, own: Tensor) -> str:
    return (
        f"size mismatch for {name}: its shape is {list(given.shape)} in the state, and "
        f"{list(own.shape)} here. Build the module with the sizes that it was saved with."
    )


def _check_version(version: float) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"the state has format version {version:g}, newer than version {FORMAT_VERSION}, "
            "which this code reads. Update samedevice, or your copy of its memory folder."
        )
    if version != FORMAT_VERSION:
        raise ValueError(f"the state has format version {version:g}, which never existed.")


def _dense(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, got {type(value).__name__}.")
    return value


def _number(name: str, value: Any) -> float:
    if _dense(name, value).numel() != 1 or value.is_meta:
        raise ValueError(f"{name} must hold one number, got {value!r}.")
    return value.item()
