"""The checks of the exercise sheets, one module a sheet."""

import inspect
import pkgutil
from importlib import import_module
from typing import Any

from .._checking import CheckFailed, checking
from ._registry import EXERCISES, Exercise


def check(exercise: str, *answers: Any) -> None:
    """Try the answer to an exercise, such as "01.2", on simulated GPUs.

    Prints one line if it is right, and raises an `AssertionError` that says why if it is not.
    """
    __tracebackhide__ = True
    found = _find(exercise)
    expected = list(inspect.signature(found.judge).parameters)
    if len(answers) != len(expected):
        raise TypeError(
            f"The check of exercise {exercise} takes {', '.join(expected)}, "
            f"but was given {len(answers)} value(s)."
        )
    try:
        with checking(found.gpus, stale_reads=found.stale_reads):
            found.judge(*answers)
    except CheckFailed as failure:
        message = str(failure)
    else:
        print(f"✓ Exercise {exercise} is right. {found.takeaway}")
        return
    # Raised afresh: Jupyter keeps the last traceback, and with it every tensor of the check.
    raise CheckFailed(f"Exercise {exercise}: {message}")


def all_exercises() -> dict[str, Exercise]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f".{module.name}", __name__)
    return dict(sorted(EXERCISES.items()))


def _find(exercise: str) -> Exercise:
    known = all_exercises()
    if not isinstance(exercise, str) or exercise not in known:
        raise ValueError(
            f"There is no exercise {exercise!r}. If the sheet is newer than this copy of "
            f"samedevice, update the package. It has: {', '.join(map(repr, known))}."
        )
    return known[exercise]
