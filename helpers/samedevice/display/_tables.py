"""Tables that compare what several pieces of code really do."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

# Translucent tints sit well on light and dark backgrounds; a mark and a word say the same.
_TINTS = {True: "rgba(0,158,115,0.2)", False: "rgba(213,94,0,0.22)"}
_MARKS = {True: "✓", False: "✗"}


@dataclass(frozen=True)
class Outcome:
    """Whether a call worked. True if it did."""

    error: str | None = None

    def __bool__(self) -> bool:
        return self.error is None

    def __repr__(self) -> str:
        return f"{_MARKS[bool(self)]} {self.error or 'works'}"


def attempt(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Outcome:
    """Call `function`, and report "works" or its exception on one line."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        return Outcome(_one_line(error))
    return Outcome()


def _one_line(error: Exception) -> str:
    first, *rest = str(error).strip().splitlines() or [""]
    if rest and first.startswith("Caught "):
        # DataParallel and DataLoader quote a whole traceback, whose cause comes last.
        name = type(error).__name__
        causes = [line for line in rest if line.partition(":")[0].endswith(name)]
        return f"{first} {(causes or rest)[-1]}"
    if rest and first.endswith(":"):
        first = " ".join(line.strip() for line in [first, *rest])
    return f"{type(error).__name__}: {first}" if first else type(error).__name__


@dataclass(frozen=True)
class Table:
    """Rows of values that print as text and as HTML."""

    rows: list[dict[str, object]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def __repr__(self) -> str:
        lines = [[str(column) for column in self.columns]]
        lines += [[_text(row.get(column, "")) for column in self.columns] for row in self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def _repr_html_(self) -> str:
        head = "".join(
            f'<th style="text-align:left">{escape(str(column))}</th>' for column in self.columns
        )
        body = "".join(
            f"<tr>{''.join(_cell(row.get(column, '')) for column in self.columns)}</tr>"
            for row in self.rows
        )
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def table(rows: Iterable[Mapping[str, object]]) -> Table:
    """Show one dict a row. Booleans and results of `attempt` get a tick or a cross."""
    return Table([dict(row) for row in rows])


def _text(value: object) -> str:
    if isinstance(value, bool):
        return f"{_MARKS[value]} {'yes' if value else 'no'}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _cell(value: object) -> str:
    style = "text-align:left"
    if isinstance(value, bool | Outcome):
        style += f";background-color:{_TINTS[bool(value)]}"
    elif isinstance(value, int | float):
        style = "text-align:right"
    if len(_text(value)) <= 32:
        style += ";white-space:nowrap"
    return f'<td style="{style}">{escape(_text(value))}</td>'
