"""Which function judges which exercise."""

from collections.abc import Callable
from typing import NamedTuple

Judge = Callable[..., None]


class Exercise(NamedTuple):
    judge: Judge
    takeaway: str  # shown once the answer is right
    gpus: int
    stale_reads: bool


EXERCISES: dict[str, Exercise] = {}


def exercise(
    number: str, takeaway: str, *, gpus: int = 2, stale_reads: bool = False
) -> Callable[[Judge], Judge]:
    """Register a function that takes the learner's answer, and raises if it is wrong."""

    def register(judge: Judge) -> Judge:
        if number in EXERCISES and EXERCISES[number].judge.__name__ != judge.__name__:
            raise ValueError(f"Two checks have the number {number}.")
        EXERCISES[number] = Exercise(judge, takeaway, gpus, stale_reads)
        return judge

    return register
