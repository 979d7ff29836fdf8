"""Changes to other modules that can all be undone."""

from collections.abc import Callable, MutableMapping
from contextlib import ExitStack
from typing import Any

from ._support import require, unsupported

_ABSENT = object()


class Patches(ExitStack):
    """Closing it undoes every change, last first."""

    def set(self, owner: Any, **values: Any) -> None:
        """Set attributes, whether or not this build of PyTorch has them."""
        owner = require(owner) if isinstance(owner, str) else owner
        for name, value in values.items():
            previous = vars(owner).get(name, _ABSENT)
            setattr(owner, name, value)
            if previous is _ABSENT:
                self.callback(delattr, owner, name)
            else:
                self.callback(setattr, owner, name, previous)

    def replace(self, owner: Any, **values: Any) -> None:
        """Set attributes that must exist."""
        for name, value in values.items():
            self.wrap(owner, name, lambda _, value=value: value)  # type: ignore[misc]

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
        """Replace an attribute with what `wrapper` makes of it."""
        owner = require(owner) if isinstance(owner, str) else owner
        if not hasattr(owner, name):
            raise unsupported(f"{owner.__name__}.{name}")
        self.set(owner, **{name: wrapper(getattr(owner, name))})

    def set_item(self, mapping: MutableMapping[Any, Any], key: Any, value: Any) -> None:
        if key in mapping:
            self.callback(mapping.__setitem__, key, mapping[key])
        else:
            self.callback(mapping.pop, key, None)
        mapping[key] = value
