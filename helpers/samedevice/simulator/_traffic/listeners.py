"""Tell those who listen what a call did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._marks import no_torch_function
from .causes import cause_of
from .steps import Step, Steps, state


@dataclass(frozen=True, eq=False)
class Listener:
    # Called once a call has succeeded, with the steps that it took. The call raises what it raises.
    hear: Callable[[Sequence[Step]], None]
    # Called with an operator's arguments before it runs.
    before: Callable[[tuple[Any, ...]], None] | None = None


listeners: list[Listener] = []


def announce(steps: Steps, name: str) -> None:
    """`name` is that of the operator or function that took the steps."""
    if state.muted:
        return
    with no_torch_function():
        taken = [step._replace(cause=cause_of(step.cause, name)) for step in steps]
    if taken:
        _tell(tuple(listeners), taken)


def _tell(remaining: Sequence[Listener], steps: Sequence[Step]) -> None:
    if remaining:
        try:
            remaining[0].hear(steps)
        finally:  # one that raises must not keep the news from the others
            _tell(remaining[1:], steps)


def run_as_whole(function: Any, rule: Callable[..., Steps], args: Any, kwargs: Any) -> Any:
    """Call a function, and report what `rule` says of its arguments in place of its operators."""
    muted, state.muted = state.muted, True
    try:
        result = function(*args, **kwargs)
    finally:
        state.muted = muted
    announce(rule(*args, **kwargs), function.__name__)
    return result
