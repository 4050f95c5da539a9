"""Figures and tables as plain text, which reads the same in a terminal and in a CI log."""

import math
from collections.abc import Iterable, Sequence

_UNITS = ((86400.0, "days"), (3600.0, "h"), (60.0, "min"))


def amount(value: float) -> str:
    if value == math.inf:
        return "unbounded"
    return f"{value:,.0f}" if 100 <= value < 1e15 else f"{value:.3g}"


def span(seconds: float) -> str:
    if seconds == math.inf:
        return "unlimited"
    for length, unit in _UNITS:
        if seconds >= 2 * length:
            return f"{amount(seconds / length)} {unit}"
    return f"{amount(seconds * 1000)} ms" if 0 < seconds < 1 else f"{amount(seconds)} s"


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> str:
    """Empty if there are no rows."""
    lines = [columns, *rows]
    if len(lines) == 1:
        return ""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    body = ["   ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n  ".join([title, *body, *note.splitlines()])


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
