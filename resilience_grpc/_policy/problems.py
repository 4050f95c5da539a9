"""Mistakes in a file, and the one error that reports them all."""

import difflib
import functools
from collections.abc import Iterable
from typing import NamedTuple

KeyPath = tuple[str | int, ...]

MAX_PROBLEMS = 10_000
_MAX_SHOWN_CHARACTERS = 60
_MAX_COMPARED_CHARACTERS = 120


class Place(NamedTuple):
    line: int
    column: int


START_OF_FILE = Place(1, 1)


class Problem(NamedTuple):
    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


class PolicyError(ValueError):
    """A policy cannot be used. `problems` holds every mistake found, in the order of the file."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Problems:
    """Collects the mistakes of one file."""

    def __init__(self, file: str) -> None:
        self._file = file
        # A set, because a mistake under an anchor is met again at each alias.
        self._found: set[Problem] = set()

    def add(self, place: Place, message: str) -> None:
        self._found.add(Problem(self._file, *place, message))
        if len(self._found) > MAX_PROBLEMS:
            last = Problem(self._file, *place, f"stopped at the limit of {MAX_PROBLEMS:,} mistakes")
            raise PolicyError([*self.found(), last])

    def found(self) -> list[Problem]:
        return sorted(self._found)

    def fatal(self, place: Place, message: str) -> PolicyError:
        """The error for a mistake that makes the rest of the file unreadable."""
        self.add(place, message)
        return PolicyError(self.found())

    def raise_if_any(self) -> None:
        if self._found:
            raise PolicyError(self.found())


def quote(value: object) -> str:
    """A user's value, short and with control characters escaped."""
    if value is None:
        return "nothing"
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    text = str(value)
    return repr(text if len(text) <= _MAX_SHOWN_CHARACTERS else text[:_MAX_SHOWN_CHARACTERS] + "...")


def printable(text: str) -> str:
    """For a user's text that is shown whole: it stays on one line and cannot drive a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def nearest(word: str, valid: Iterable[str]) -> str | None:
    return _nearest(word[:_MAX_COMPARED_CHARACTERS].lower(), tuple(valid))


@functools.lru_cache(maxsize=64)  # A misspelling under an anchor is met again at each alias.
def _nearest(word: str, valid: tuple[str, ...]) -> str | None:
    by_lower_case = {name.lower(): name for name in valid}
    matches = difflib.get_close_matches(word, by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggestion(word: str, valid: Iterable[str]) -> str:
    names = list(valid)
    match = nearest(word, names)
    return f"did you mean {match!r}?" if match else f"expected one of: {', '.join(names)}"
