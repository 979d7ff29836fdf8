"""What a module's class does with an attribute: where it assigns it, and whether it moves it.

It reads bytecode, because a class that was defined in a notebook has no source file.
"""

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

from .._callers import Location, is_users

_MOVES = frozenset({"to", "type_as"})
_NOT_IN_FORWARD = frozenset({"__init__", "to", "cuda", "cpu", "_apply"})


def assignment_line(module: object, name: str, *, in_forward: bool = False) -> Location | None:
    """Where the user's class sets `self.name`: in `__init__` for choice, or else outside it."""
    return _assignment_line(type(module), name, in_forward)  # type: ignore[arg-type]


def handles_by_hand(module: object, name: str) -> bool:
    """Whether a method that may run in `forward` uses `self.name` and also moves a tensor."""
    return _handles_by_hand(type(module), name)  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _handles_by_hand(cls: type, name: str) -> bool:
    methods = [code for code in _methods(cls) if code.co_name not in _NOT_IN_FORWARD]
    return any(name in code.co_names and _MOVES & set(code.co_names) for code in methods)


@lru_cache(maxsize=256)
def _assignment_line(cls: type, name: str, in_forward: bool) -> Location | None:
    stores, mentions = [], []
    for code in _methods(cls):
        if name not in code.co_names and name not in code.co_consts:
            continue
        elsewhere = (code.co_name == "__init__") == in_forward
        for instruction, line in _instructions(code):
            if instruction.argval == name:
                kind = stores if instruction.opname == "STORE_ATTR" else mentions
                kind.append((elsewhere, Location(code.co_filename, line)))
    return min(stores + mentions, key=lambda item: item[0], default=(None, None))[1]


def _methods(cls: type) -> Iterator[CodeType]:
    for base in cls.__mro__:
        for value in vars(base).values():
            if isinstance(value, FunctionType):
                code = getattr(inspect.unwrap(value), "__code__", value.__code__)
                if is_users(code.co_filename):
                    yield code


def _instructions(code: CodeType) -> Iterator[tuple[dis.Instruction, int]]:
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        yield instruction, line
