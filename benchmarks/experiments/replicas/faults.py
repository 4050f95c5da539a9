"""Replicas that fail, freeze or slow down. The runtime is the client's."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from grpc import StatusCode

from ...harness.cells import Cell, part
from ...harness.replica import WORK, Condition
from ...harness.report import milliseconds
from ...harness.targets import at_least, at_most
from ...peers.balancers import EJECT_FOR, ENVOY, OURS
from .side_by_side import Record, Stage, Story, peers, run

RATE = 120
WELL, SLOW, FROZEN = Condition(), Condition(10 * WORK), Condition(3600)
BROKEN, FLAKY = Condition(failing=1), Condition(failing=0.3)
UNAVAILABLE = Condition(code=StatusCode.UNAVAILABLE, failing=1)
_UNEQUAL_SLOTS = (1, 1, 2, 2, 2)
_BROKEN_FOR, _WINDOW, _LONGEST_RETURN = 2, 3, 15


class Case(NamedTuple):
    conditions: Sequence[Condition]  # The bad replicas come first.
    bad: int = 1
    slots: Sequence[int] | None = None
    # The targets.
    most_failed: float | None = None
    is_avoided: bool = False
    is_even: bool = False

    def story(self, seconds: float) -> Story:
        rate = 0.8 * sum(self.slots) / WORK if self.slots else RATE
        return Story([Stage(seconds, self.conditions)], rate, self.slots)


def _one(condition: Condition) -> list[Condition]:
    return [condition, *[WELL] * 4]


CASES = {
    "healthy": Case([WELL] * 5, bad=0, most_failed=0, is_even=True),
    "unavailable": Case(_one(UNAVAILABLE), most_failed=0),
    "internal": Case(_one(BROKEN), most_failed=0.005),
    "internal-30": Case(_one(FLAKY), most_failed=0.005),
    "slow": Case(_one(SLOW), is_avoided=True),
    "frozen": Case(_one(FROZEN), most_failed=0, is_avoided=True),
    "half-capacity": Case([WELL] * 5, bad=2, slots=_UNEQUAL_SLOTS, most_failed=0),
    "all-failing-30": Case([FLAKY] * 5, bad=0, is_even=True),
    "one-of-two": Case([BROKEN, WELL], most_failed=0.01),
}


@contextmanager
def _logged_ejections() -> Iterator[list[logging.LogRecord]]:
    records: list[logging.LogRecord] = []

    def note(record: logging.LogRecord) -> bool:
        if " ejected for " in record.getMessage():
            records.append(record)
        return True

    logger = logging.getLogger("resilience_grpc")
    logger.addFilter(note)
    try:
        yield records
    finally:
        logger.removeFilter(note)


def _p99(record: Record) -> float:
    return record.results[0].latency(0.99)


def _figures(case: Case, record: Record, is_judged: bool = False) -> list[str]:
    [results], shares = record.results, record.shares(0, math.inf)
    failed, limit = 1 - results.share_served, case.most_failed
    low, high, bad = min(shares), max(shares), sum(shares[: case.bad])
    if case.is_even:
        spread = (
            f"{at_least(low, 0.18)} to {at_most(high, 0.22)}" if is_judged else f"{low:.1%} to {high:.1%}"
        )
    else:
        spread = at_most(bad, 0.01) if is_judged and case.is_avoided else f"{bad:.1%}"
    return [
        f"{results.failed} of {len(results.outcomes):,}: "
        + (at_most(failed, limit, ".2%") if is_judged and limit is not None else f"{failed:.2%}"),
        milliseconds(_p99(record)),
        spread,
    ]


@part(CASES, "Client", "Failed", "p99", "Attempts to the bad replicas, or to each", "Also")
def bad_replica(cell: Cell) -> list[list[str]]:
    """Five replicas, or two, for 10 s from the start of the fault, or with --long for 30 s."""
    case, seconds, others = cell.case, cell.length(10, 30), peers(cell)
    entrants = [(each, case.story(seconds)) for each in (OURS, *others)]
    entrants += [(OURS, CASES["healthy"].story(seconds))] * case.is_avoided
    with _logged_ejections() as ejections:
        ours, *records = run(cell.runtime, entrants)
    also = [f"ejections: {at_most(len(ejections), 0, 'd') if case.is_even else len(ejections)}"]
    if case.is_avoided:
        also.append(f"p99 over a healthy fleet's: {at_most(_p99(ours) / _p99(records.pop()), 1.25, '.2f')}")
    theirs = dict(zip(others, records, strict=True))
    if case.slots and ENVOY in theirs:
        also.append(f"p99 over Envoy's: {at_most(_p99(ours) / _p99(theirs[ENVOY]), 1, '.2f')}")
    return [
        [OURS.label, *_figures(case, ours, is_judged=True), "; ".join(also)],
        *([balancer.label, *_figures(case, record), ""] for balancer, record in theirs.items()),
    ]


def time_to_return(record: Record, since: float, until: float) -> float:
    """To the end of the first window after `since` in which the first replica has 18% of the attempts."""
    ends = (tenth / 10 for tenth in range(10 * _WINDOW, int(10 * (until - since)) + 1))
    return next(
        (end for end in ends if record.shares(since + end - _WINDOW, since + end)[0] >= 0.18), math.inf
    )


@part({"internal": BROKEN, "frozen": FROZEN}, "Client", "Its share when mended", "Seconds until it is back")
def mended(cell: Cell) -> list[list[str]]:
    """One replica of five is bad for 2 s. The time runs from the earliest that its ejection can end, which is
    5 s after it broke, to the end of the first 3 s in which it gets 18% of the attempts.
    """
    until = EJECT_FOR + _LONGEST_RETURN + cell.length(0, 20)
    story = Story([Stage(_BROKEN_FOR, _one(cell.case)), Stage(until - _BROKEN_FOR, _one(WELL))], RATE)
    balancers, rows = [OURS, *peers(cell)], []
    records = run(cell.runtime, [(each, story) for each in balancers])
    for balancer, record in zip(balancers, records, strict=True):
        seconds = time_to_return(record, EJECT_FOR, until)
        figure = at_most(seconds, _LONGEST_RETURN, ".1f") if balancer is OURS else f"{seconds:.1f}"
        rows.append([balancer.label, f"{record.shares(_BROKEN_FOR, EJECT_FOR)[0]:.1%}", figure])
    return rows
