"""Mistakes in a file, and the one error that reports them all."""

import copy
import difflib
import functools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

KeyPath = tuple[str | int, ...]

MAX_PROBLEMS = 10_000
_MAX_SHOWN_CHARACTERS = 60
_MAX_COMPARED_CHARACTERS = 120


class Place(NamedTuple):
    line: int
    column: int
    file: str = ""  # Empty for the file that is being read.


START_OF_FILE = Place(1, 1)


class Problem(NamedTuple):
    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


class PolicyError(ValueError):
    """A policy cannot be used. `problems` holds every mistake found, in the order of the files."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class ConfigError(Exception):
    """Every value of a service config that cannot be read, one on each line."""


class UserError(Exception):
    """A mistake that keeps a command from running. It is printed as one message, with no traceback."""


class Problems:
    """Collects the mistakes of one file and its overlays."""

    def __init__(self, file: str, *overlays: str) -> None:
        self.file = file
        self._files = [file, *overlays]
        # A set, because a mistake under an anchor is met again at each alias.
        self._found: set[Problem] = set()

    def about(self, file: str) -> "Problems":
        """The same collection, for the reading of one of its files."""
        view = copy.copy(self)
        view.file = file
        return view

    def at(self, place: Place, message: str) -> Problem:
        return Problem(place.file or self.file, place.line, place.column, message)

    def add(self, place: Place, message: str) -> None:
        self._found.add(self.at(place, message))
        if len(self._found) > MAX_PROBLEMS:
            last = self.at(place, f"stopped at the limit of {MAX_PROBLEMS:,} mistakes")
            raise PolicyError([*self.found(), last])

    def order(self, problem: Problem) -> tuple[int, Problem]:
        return self._files.index(problem.file), problem

    def found(self) -> list[Problem]:
        return sorted(self._found, key=self.order)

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


def some_of(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def nearest(word: str, valid: Iterable[str]) -> str | None:
    return _nearest(word[:_MAX_COMPARED_CHARACTERS].lower(), tuple(valid))


@functools.lru_cache(maxsize=64)  # A misspelling under an anchor is met again at each alias.
def _nearest(word: str, valid: tuple[str, ...]) -> str | None:
    by_lower_case = {name.lower(): name for name in valid}
    matches = difflib.get_close_matches(word, by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message, which is empty if nothing is near."""
    match = nearest(name, known)
    return f"; did you mean {match!r}?" if match else ""


def suggest_service(name: str, known: Collection[str]) -> str:
    # The usual mistake is a missing or wrong package, which can be most of the name.
    bare = name.rpartition(".")[2].lower()
    namesakes = [service for service in known if service.rpartition(".")[2].lower() == bare]
    if namesakes:
        return suggest(name, namesakes) or f"; did you mean {namesakes[0]!r}?"
    return suggest(name, known)


def suggestion(word: str, valid: Collection[str]) -> str:
    return suggest(word, valid).removeprefix("; ") or f"expected one of: {', '.join(valid)}"
