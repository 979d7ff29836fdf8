"""What all three modules share: a versioned state that loads whole or not at all."""

from typing import Any

import torch
from torch import Tensor, nn

from ._inputs import one_of, positive_count
from ._modes import is_replica, making_buffers

FORMAT_VERSION = 1

State = dict[str, Tensor]


class Stored(nn.Module):
    """Rows of width `dim`, kept in buffers."""

    format_version: Tensor

    _RESIZABLE: tuple[str, ...] = ()  # buffers that take their length from the state

    def __init__(self, dim: int, persistent: bool) -> None:
        super().__init__()
        self._dim = positive_count("dim", dim)
        one_of("persistent", persistent, (True, False))
        self.register_buffer("format_version", torch.full((), FORMAT_VERSION), persistent)

    @property
    def dim(self) -> int:
        """The width of a row."""
        return self._dim

    def clear(self) -> None:
        """Forget every row."""
        raise NotImplementedError

    def _refuse_in_replica(self, call: str) -> None:
        if is_replica(self):
            raise RuntimeError(
                f"{call} ran inside a DataParallel replica, a copy that is thrown away after "
                "forward, so the write would be lost. Return the features from forward, and "
                f"call {call} in the training loop, on the original under `model.module`."
            )

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        def convert(tensor: Tensor) -> Tensor:
            is_own = any(tensor is buffer for buffer in self._buffers.values())
            return self._converted(tensor, fn(tensor)) if is_own else fn(tensor)

        was_meta = self.format_version.is_meta
        with making_buffers():
            super()._apply(convert, recurse)
            if was_meta and not self.format_version.is_meta:  # to_empty hands out garbage
                self.format_version.fill_(FORMAT_VERSION)
                self.clear()
        return self

    def _converted(self, before: Tensor, after: Tensor) -> Tensor:
        """What to keep of a conversion. `Module.type` would turn integers into floats."""
        if before.is_floating_point() or before.dtype == after.dtype:
            return after
        return before.to(after.device)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._saved_names():
            destination.update({prefix + name: value for name, value in self._to_save().items()})

    def _to_save(self) -> State:
        """Entries of the state that are not simply their buffers."""
        # Averaging a model's buffers can round a 1 down to 0.
        return {"format_version": torch.full_like(self.format_version, FORMAT_VERSION)}

    def _saved_names(self) -> list[str]:
        return [name for name in self._buffers if name not in self._non_persistent_buffers_set]

    def _load_from_state_dict(  # type: ignore[override]
        self,
        state_dict: State,
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        names = [name for name in self._saved_names() if prefix + name in state_dict]
        if state := {name: state_dict[prefix + name] for name in names}:
            try:
                self._check_layout(state)
                if not any(value.is_meta for value in state.values()):
                    self._check_values(state)
            except (TypeError, ValueError) as error:
                where = f" at '{prefix[:-1]}'" if prefix else ""
                error_msgs.append(f"The {type(self).__name__}{where} was left as it was: {error}")
                return
            with making_buffers():
                self._before_load(state)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if state:
            with making_buffers():
                self._after_load()

    def _check_layout(self, state: State) -> None:
        # The version comes first: a newer format may differ in every other way.
        if "format_version" in state:
            self._check_entry("format_version", state["format_version"])
            _check_version(state["format_version"])
        if missing := [name for name in self._saved_names() if name not in state]:
            raise ValueError(
                f"the state lacks {', '.join(missing)}. It is incomplete, or from another kind "
                "of module."
            )
        for name, given in state.items():
            self._check_entry(name, given)

    def _check_entry(self, name: str, given: Any) -> None:
        own = getattr(self, name)
        if not isinstance(given, Tensor) or given.layout != torch.strided:
            raise TypeError(f"{name} must be a dense tensor, got {type(given).__name__}.")
        if given.is_meta and not own.is_meta:
            raise ValueError(f"{name} is a meta tensor, which has no values.")
        fixed = slice(1 if name in self._RESIZABLE else 0, None)
        if given.ndim != own.ndim or given.shape[fixed] != own.shape[fixed]:
            raise ValueError(shape_mismatch(name, given, own))
        if given.dtype != own.dtype and not (given.is_floating_point() and own.is_floating_point()):
            raise TypeError(f"{name} is {given.dtype} in the state, and {own.dtype} here.")

    def _check_values(self, state: State) -> None:
        """Raise ValueError if no module of this kind could have saved `state`."""
        raise NotImplementedError

    def _before_load(self, state: State) -> None:
        for name in self._RESIZABLE:
            if state[name].shape != (own := getattr(self, name)).shape:
                setattr(self, name, own.new_empty(state[name].shape))

    def _after_load(self) -> None:
        """Mend whatever depends on the loaded buffers."""


def shape_mismatch(name: str, given: Tensor, own: Tensor) -> str:
    return (
        f"size mismatch for {name}: its shape is {list(given.shape)} in the state, and "
        f"{list(own.shape)} here. Build the module with the sizes that it was saved with."
    )


def _check_version(stored: Tensor) -> None:
    version = FORMAT_VERSION if stored.is_meta else int(stored)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"the state has format version {version}, newer than version {FORMAT_VERSION}, "
            "which this code reads. Update samedevice, or your copy of its memory folder."
        )
    if version < 1:
        raise ValueError(f"the state has format version {version}, which never existed.")
