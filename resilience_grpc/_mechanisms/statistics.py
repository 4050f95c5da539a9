"""What happened to a method's calls: in the last ten seconds, and since the start."""

import math
import threading
from array import array
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

from .histogram import BINS, Histogram, bin_of

WINDOW_SECONDS = 10


class Outcome(IntEnum):
    SUCCESS = 0  # Any answer, NOT_FOUND included.
    SLOW_SUCCESS = 1
    ERROR = 2
    TIMEOUT = 3
    REJECTED = 4  # By a limit on either side.
    SHORT_CIRCUITED = 5
    CANCELLED = 6
    LOCAL_ERROR = 7  # The caller's own fault, such as a request that cannot be serialised.


# The events that the window counts too, in the slots after the outcomes.
WINDOWED_EVENTS = ("retry", "hedge", "fallback", "would_reject")
_EVENT_SLOTS = {name: len(Outcome) + index for index, name in enumerate(WINDOWED_EVENTS)}
_FIRST_BIN = len(Outcome) + len(WINDOWED_EVENTS)


class Totals:
    """Plain counters for the metrics to read. Many methods may share one."""

    __slots__ = ("attempts", "calls", "events", "lock", "waited_seconds", "waits")

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.calls = [0] * len(Outcome)
        self.attempts = self.waits = 0
        self.waited_seconds = 0.0
        self.events: dict[tuple[str, str], int] = {}  # By name and reason.


class Window(NamedTuple):
    seconds: float
    counts: list[int]  # By `Outcome`, and then by WINDOWED_EVENTS.
    latency: Histogram


class _Bucket(NamedTuple):
    second: int
    total_seconds: float
    # Only the slots that are not zero, which keeps a method's state small.
    slots: bytes
    counts: "array[int]"


class Statistics:
    __slots__ = ("__weakref__", "_closed", "_counts", "_ends", "_lock", "_total_seconds", "totals")

    def __init__(self, totals: Totals) -> None:
        self.totals = totals
        self._lock = totals.lock
        self._closed: list[_Bucket] = []
        self._counts = array("I")
        self._total_seconds = 0.0
        self._ends = -math.inf

    def record(self, outcome: int, latency: float | None, attempts: int, now: float) -> None:
        totals = self.totals
        with self._lock:
            if now >= self._ends:
                self._roll(now)
            totals.calls[outcome] += 1
            totals.attempts += attempts
            self._counts[outcome] += 1
            if latency is not None:
                self._counts[_FIRST_BIN + bin_of(latency)] += 1
                self._total_seconds += latency

    def record_events(self, events: Iterable[tuple[str, str]], now: float) -> None:
        counted = self.totals.events
        with self._lock:
            if now >= self._ends:
                self._roll(now)
            for event in events:
                counted[event] = counted.get(event, 0) + 1
                if event[0] in _EVENT_SLOTS:
                    self._counts[_EVENT_SLOTS[event[0]]] += 1

    def record_attempts(self, attempts: int) -> None:
        with self._lock:
            self.totals.attempts += attempts

    def record_wait(self, seconds: float) -> None:
        with self._lock:
            self.totals.waits += 1
            self.totals.waited_seconds += seconds

    def read(self, now: float) -> Window:
        oldest = math.floor(now) - WINDOW_SECONDS + 1
        with self._lock:
            buckets = [*self._closed, self._pack()] if self._ends > oldest else []
        slots: Counter[int] = Counter()
        total_seconds = 0.0
        for bucket in buckets:
            if bucket.second >= oldest:
                slots.update(dict(zip(bucket.slots, bucket.counts, strict=True)))
                total_seconds += bucket.total_seconds
        bins = {slot - _FIRST_BIN: count for slot, count in slots.items() if slot >= _FIRST_BIN}
        counts = [slots[slot] for slot in range(_FIRST_BIN)]
        return Window(now - oldest, counts, Histogram(bins, total_seconds))

    def _pack(self) -> _Bucket:
        slots = bytes(compress(range(len(self._counts)), self._counts))
        return _Bucket(
            int(self._ends) - 1, self._total_seconds, slots, array("I", filter(None, self._counts))
        )

    def _roll(self, now: float) -> None:
        if self._counts:
            self._closed = [*self._closed[2 - WINDOW_SECONDS :], self._pack()]
        self._counts = array("I", [0]) * (_FIRST_BIN + BINS)
        self._total_seconds = 0.0
        self._ends = math.floor(now) + 1.0
