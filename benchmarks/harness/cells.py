"""Experiments whose tables have a row for each runtime and case, any of which can be run alone."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .report import header, row, title
from .runtimes import RUNTIMES

SKIPPED = "not run"


@dataclass(frozen=True)
class Cell:
    """One runtime and case, and how thoroughly to measure it."""

    runtime: str
    case: Any
    is_long: bool = False
    has_controls: bool = True

    def length(self, short: int, long: int) -> int:
        return long if self.is_long else short

    def control(self, measure: Callable[[], str]) -> str:
        return measure() if self.has_controls else SKIPPED


class Part(NamedTuple):
    measure: Callable[[Cell], Sequence[Sequence[str]]]  # Its rows. Its docstring explains the table.
    cases: Mapping[str, Any]
    columns: Sequence[str]

    @property
    def name(self) -> str:
        return self.measure.__name__


def part(cases: Mapping[str, Any], *columns: str) -> Callable[[Callable[[Cell], Any]], Part]:
    return lambda measure: Part(measure, cases, columns)


def run_parts(experiment: str, parts: Sequence[Part], argv: Sequence[str] | None) -> None:
    known = {each.name: each for each in parts}
    parser = argparse.ArgumentParser(
        prog=f"python -m benchmarks.experiments.{experiment}",
        epilog="parts, and their cases:\n"
        + "\n".join(f"  {name:18}{' '.join(each.cases)}" for name, each in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--runtime", choices=RUNTIMES, help="default: both")
    parser.add_argument(
        "--case", action="append", help="a name, or a pattern such as '5ms-*'; may be repeated"
    )
    parser.add_argument("--ours-only", action="store_true", help="leave out the controls and the peers")
    parser.add_argument("--long", action="store_true", help="measure for longer, for figures to quote")
    arguments = parser.parse_args(argv)
    if unknown := [name for name in arguments.parts if name not in known]:
        parser.error(f"unknown parts: {', '.join(unknown)}; choose from {', '.join(known)}")
    chosen, patterns = [known[name] for name in arguments.parts or known], arguments.case or ["*"]
    names = list(dict.fromkeys(name for each in chosen for name in each.cases))
    if unknown := [each for each in patterns if not any(fnmatchcase(name, each) for name in names)]:
        parser.error(f"unknown cases: {', '.join(unknown)}; choose from {', '.join(names)}")

    template = Cell("", None, arguments.long, not arguments.ours_only)
    for each in chosen:
        if cases := [name for name in each.cases if any(fnmatchcase(name, pattern) for pattern in patterns)]:
            title(f"{experiment}: {each.name}", " ".join((each.measure.__doc__ or "").split()))
            header("Runtime, case", *each.columns)
        for runtime in [arguments.runtime] if arguments.runtime else RUNTIMES:
            for name in cases:
                for figures in each.measure(replace(template, runtime=runtime, case=each.cases[name])):
                    row(f"{runtime}, {name}", *figures)
