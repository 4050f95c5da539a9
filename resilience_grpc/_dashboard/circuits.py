"""One method at one target, merged over every process that reports it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

from .._mechanisms.histogram import Histogram
from .._telemetry.snapshot import Counts, MethodSnapshot
from .sources import Sighting

_MOSTLY_FAILING = 50
_FAILING = 10
_DEGRADED = 1
# One error in a quiet method is a high percentage, and must not outrank an outage.
_FEWEST_FAILURES = 5
_SLOW_SHARE = 0.1

_counts_as_tuple = attrgetter(*(field.name for field in fields(Counts)))


class Condition(IntEnum):
    """Worst first. The steps are coarse, so that noise in a figure does not reorder the page."""

    OPEN = 0
    HALF_OPEN = 1
    MOSTLY_FAILING = 2
    FAILING = 3
    DEGRADED = 4
    STALE = 5
    HEALTHY = 6
    IDLE = 7


class CircuitKey(NamedTuple):
    method: str
    side: str
    target: str | None


class Member(NamedTuple):
    address: str
    method: MethodSnapshot


class Circuit:
    """Its figures are those of the live processes, or the last known if there are none."""

    def __init__(self, key: CircuitKey, live: list[Member], stale: list[Member]) -> None:
        self.key = key
        self.is_stale = not live
        self.left_out = len(stale) if live else 0
        self.members = live or stale
        self.methods = methods = [member.method for member in self.members]
        self.counts = Counts(
            *map(sum, zip(*(_counts_as_tuple(each.counts) for each in methods), strict=True))
        )
        self.rate = sum(
            each.counts.calls / each.window_seconds for each in methods if each.window_seconds >= 1
        )
        self.breakers = [each.breaker for each in methods if each.breaker]
        self.limits = [each.limit for each in methods if each.limit]
        self.budgets = [each.budget for each in methods if each.budget]
        self.condition = self._condition()

    @property
    def latency(self) -> Histogram:
        return sum((each.latency for each in self.methods), Histogram())

    @property
    def unserved_share(self) -> float:
        """Unlike the error percentage, this counts what a breaker refused."""
        unserved = self._failures + self.counts.short_circuited
        return unserved / self.counts.calls if unserved else 0.0

    @property
    def _failures(self) -> int:
        return self.counts.failed

    def addresses_in_state(self, state: str) -> list[str]:
        return [address for address, each in self.members if each.breaker and each.breaker.state == state]

    def _condition(self) -> Condition:
        if self.is_stale:
            return Condition.STALE
        if self.addresses_in_state("open"):
            return Condition.OPEN
        if self.addresses_in_state("half_open"):
            return Condition.HALF_OPEN
        if self._failures >= _FEWEST_FAILURES and (percentage := self.counts.error_percentage) >= _FAILING:
            return Condition.MOSTLY_FAILING if percentage >= _MOSTLY_FAILING else Condition.FAILING
        if self._is_degraded():
            return Condition.DEGRADED
        return Condition.HEALTHY if self.counts.calls else Condition.IDLE

    def _is_degraded(self) -> bool:
        counts = self.counts
        return (
            counts.error_percentage >= _DEGRADED
            or counts.slow_success > _SLOW_SHARE * counts.calls
            or any((counts.short_circuited, counts.fallbacks, counts.would_reject))
            # A breaker that someone forced closed protects nothing, and is easy to forget.
            or any(breaker.held_by or breaker.state != "closed" for breaker in self.breakers)
        )


def merge(sightings: Iterable[Sighting], now: float) -> list[Circuit]:
    groups: defaultdict[CircuitKey, tuple[list[Member], list[Member]]] = defaultdict(lambda: ([], []))
    counted = set()
    # The live come first, for a process that is given under two addresses and answers at one.
    for sighting in sorted(sightings, key=lambda each: not each.is_live(now)):
        if (reading := sighting.reading) is None or reading.process_id in counted:
            continue
        counted.add(reading.process_id)
        is_live = sighting.is_live(now)
        for method in reading.snapshot.methods:
            live, stale = groups[CircuitKey(method.method, method.side, method.target)]
            (live if is_live else stale).append(Member(sighting.address, method))
    return [Circuit(key, live, stale) for key, (live, stale) in groups.items()]
