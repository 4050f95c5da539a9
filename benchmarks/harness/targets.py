"""Prints a figure beside its target."""

from typing import NamedTuple

from .paired import Estimate
from .report import header, row


class Target(NamedTuple):
    subject: str
    figure: Estimate | float
    spec: str  # How to format the figure and the limit.
    limit: float
    is_floor: bool = False

    @property
    def verdict(self) -> str:
        """Met or missed only if the whole confidence interval says so."""
        values = self.figure if isinstance(self.figure, Estimate) else (self.figure,)
        passes = [value >= self.limit if self.is_floor else value <= self.limit for value in values]
        return "met" if all(passes) else "within noise of the target" if any(passes) else "MISSED"


def print_targets(targets: list[Target]) -> None:
    if targets:
        header("Target", "Measured", "Limit", "Verdict")
    for each in targets:
        limit = f"at {'least' if each.is_floor else 'most'} {each.limit:{each.spec}}"
        row(each.subject, format(each.figure, each.spec), limit, each.verdict)


def at_least(figure: float, limit: float, spec: str = ".1%") -> str:
    """For a table's cell."""
    return f"{figure:{spec}} (at least {limit:{spec}}: {Target('', figure, spec, limit, True).verdict})"


def at_most(figure: float, limit: float, spec: str = ".1%") -> str:
    return f"{figure:{spec}} (at most {limit:{spec}}: {Target('', figure, spec, limit).verdict})"
