"""What happened to a method's calls: in the last ten seconds, and since the start."""

import math
import struct
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from .histogram import Histogram, bin_of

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
_HEAD = struct.Struct("dd")


class Totals:
    """Plain counters for the metrics to read. Many methods may share one."""

    __slots__ = ("attempts", "calls", "events", "lock", "waited_seconds", "waits")

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.calls = [0] * len(Outcome)
        self.attempts = self.waits = 0
        self.waited_seconds = 0.0
        self.events: defaultdict[tuple[str, str], int] = defaultdict(int)  # By name and reason.


class Window(NamedTuple):
    seconds: float
    counts: list[int]  # By `Outcome`, and then by WINDOWED_EVENTS.
    latency: Histogram


class Statistics:
    """Counting takes no lock: under the GIL, no thread can come between the halves of these additions."""

    __slots__ = ("__weakref__", "_closed", "_counts", "_ends", "_total_seconds", "open", "totals")

    def __init__(self, totals: Totals) -> None:
        self.totals = totals
        self.open: dict[object, float] = {}  # The calls in flight, and when each began.
        self._closed: list[bytes] = []  # Packed, which keeps a method's state small.
        self._counts: defaultdict[int, int] = defaultdict(int)
        self._total_seconds = 0.0
        self._ends = -math.inf

    def record(self, outcome: int, latency: float | None, attempts: int, now: float) -> None:
        if now >= self._ends:
            self._roll(now)
        totals = self.totals
        totals.calls[outcome] += 1
        totals.attempts += attempts
        self._counts[outcome] += 1
        if latency is not None:
            self._total_seconds += latency
            slot = _FIRST_BIN + bin_of(latency)
            self._counts[slot] += 1

    def record_events(self, events: Iterable[tuple[str, str]], now: float) -> None:
        if now >= self._ends:
            self._roll(now)
        for event in events:
            self.totals.events[event] += 1
            if event[0] in _EVENT_SLOTS:
                self._counts[_EVENT_SLOTS[event[0]]] += 1

    def record_attempts(self, attempts: int) -> None:
        self.totals.attempts += attempts

    def record_wait(self, seconds: float) -> None:
        self.totals.waits += 1
        self.totals.waited_seconds += seconds

    def read(self, now: float) -> Window:
        oldest = math.floor(now) - WINDOW_SECONDS + 1
        with self.totals.lock:
            buckets = [*self._closed, _pack(self._ends, self._total_seconds, self._counts.copy())]
        slots: defaultdict[int, int] = defaultdict(int)
        total_seconds = 0.0
        for bucket in buckets:
            ends, seconds = _HEAD.unpack_from(bucket)
            if ends > oldest:
                total_seconds += seconds
                for entry in array("I", bucket[_HEAD.size :]):
                    slots[entry & 0xFF] += entry >> 8
        bins = {slot - _FIRST_BIN: count for slot, count in slots.items() if slot >= _FIRST_BIN}
        counts = [slots[slot] for slot in range(_FIRST_BIN)]
        return Window(now - oldest, counts, Histogram(bins, total_seconds))

    def _roll(self, now: float) -> None:
        fresh: defaultdict[int, int] = defaultdict(int)
        with self.totals.lock:
            if now < self._ends:
                return
            ended = self._ends, self._total_seconds, self._counts
            self._ends, self._total_seconds, self._counts = now // 1 + 1, 0.0, fresh
            self._closed.append(_pack(*ended))
            del self._closed[: 1 - WINDOW_SECONDS]


def _pack(ends: float, total_seconds: float, counts: dict[int, int]) -> bytes:
    entries = array("I", [(count << 8 | slot) & 0xFFFFFFFF for slot, count in counts.items()])
    return _HEAD.pack(ends, total_seconds) + entries.tobytes()
