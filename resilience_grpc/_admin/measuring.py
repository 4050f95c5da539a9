"""Adds up a process's windows over a while, counting no call twice.

Each snapshot holds the last ten seconds, so most overlap. Only one whose window begins after the last counted
one was taken is counted.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from .._core.plans.states import Series
from .._mechanisms.histogram import Histogram
from .._mechanisms.statistics import WINDOW_SECONDS
from .client import AdminClient
from .codec import MAX_METHODS
from .errors import AdminError
from .feed import SHORTEST_INTERVAL
from .reading import Reading

_PATIENCE = 20.0


@dataclass(slots=True)
class Usage:
    latency: Histogram = field(default_factory=Histogram)
    peak_rate: float = 0.0  # Calls a second, in the busiest window of the busiest process.
    timeouts: int = 0
    errors: int = 0
    is_streaming: bool = False

    def add(self, other: "Usage") -> None:
        self.latency += other.latency
        self.peak_rate = max(self.peak_rate, other.peak_rate)
        self.timeouts += other.timeouts
        self.errors += other.errors
        self.is_streaming |= other.is_streaming


@dataclass(slots=True)
class Measurement:
    process_id: str = ""
    windows: int = 0
    was_cut_short: bool = False
    usage: dict[Series, Usage] = field(default_factory=dict)

    def count(self, reading: Reading) -> None:
        self.process_id = reading.process_id
        self.windows += 1
        for method in reading.snapshot.methods:
            series, counts = Series(method.side, method.target, method.method), method.counts
            if counts.calls and (series in self.usage or len(self.usage) < MAX_METHODS):
                # Refused calls are demand too, and a limit that left them out would go on refusing them.
                rate = counts.calls / max(method.window_seconds, 1)
                seen = Usage(method.latency, rate, counts.timeout, counts.error, method.is_streaming)
                self.usage.setdefault(series, Usage()).add(seen)


def measure(client: AdminClient, seconds: float) -> Measurement:
    return add_windows(client.watch(SHORTEST_INTERVAL, seconds + _PATIENCE), seconds)


def add_windows(readings: Iterable[Reading], seconds: float) -> Measurement:
    """The last window ends about `seconds` after the first reading. The first may begin before it."""
    wanted = max(1, math.ceil(seconds / WINDOW_SECONDS))
    lead = seconds - (wanted - 1) * WINDOW_SECONDS
    measurement = Measurement()
    first: Reading | None = None
    latest: Reading | None = None
    counted_until = -math.inf
    try:
        for latest in readings:
            first = first or latest
            if latest.started_at - first.started_at >= lead and _window_start(latest) >= counted_until:
                measurement.count(latest)
                counted_until = latest.finished_at
                if measurement.windows == wanted:
                    return measurement
    except AdminError:
        if latest is None:
            raise
    measurement.was_cut_short = True
    if latest is not None and not measurement.windows:
        measurement.count(latest)
    return measurement


def _window_start(reading: Reading) -> float:
    windows = (method.window_seconds for method in reading.snapshot.methods)
    return reading.started_at - max(windows, default=WINDOW_SECONDS)
