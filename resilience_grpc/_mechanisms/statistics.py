"""What happened to a method's calls: in the last ten seconds, and since the start."""

import math
import struct
import threading
from array import array
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple, TypeVar

from .histogram import BOUNDS, Histogram

WINDOW_SECONDS = 10

# The usual latency is a mean over this many seconds that had calls. It rises slowly, so that an incident
# does not become the norm while people are looking into it.
_USUAL_SECONDS = 600
_FASTEST_RISE = 0.005
_STREAM_MEMORY = 0.95  # For each stream that ends.
# A call is stuck once it is older than both of these.
_STUCK_SECONDS = 2.0
_STUCK_TIMES_USUAL = 10

_T = TypeVar("_T")


class Outcome(IntEnum):
    SUCCESS = 0  # Any answer, NOT_FOUND included.
    SLOW_SUCCESS = 1
    ERROR = 2
    TIMEOUT = 3
    REJECTED = 4  # By a limit on either side.
    SHORT_CIRCUITED = 5
    CANCELLED = 6
    LOCAL_ERROR = 7  # The caller's own fault, such as a request that cannot be serialised.


_UNSERVED = range(Outcome.ERROR, Outcome.CANCELLED)
_FIRST_BIN = len(Outcome)
# Those that are refused most are likely to be among the first in each second.
_MAX_TENANTS_A_SECOND = 64
_HEAD = struct.Struct("dd")


class Totals:
    """Plain counters for the metrics to read. Many methods may share one."""

    __slots__ = (
        "attempts",
        "calls",
        "events",
        "first_message_seconds",
        "first_messages",
        "lock",
        "waited_seconds",
        "waits",
    )

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.calls = [0] * len(Outcome)
        self.attempts = self.waits = self.first_messages = 0
        self.waited_seconds = self.first_message_seconds = 0.0
        self.events: defaultdict[tuple[str, str], int] = defaultdict(int)  # By name and reason.

    def add(self, other: "Totals") -> None:
        self.calls = [ours + theirs for ours, theirs in zip(self.calls, other.calls, strict=True)]
        self.attempts += other.attempts
        self.waits += other.waits
        self.waited_seconds += other.waited_seconds
        self.first_messages += other.first_messages
        self.first_message_seconds += other.first_message_seconds
        for event, count in other.events.copy().items():
            self.events[event] += count


class Window(NamedTuple):
    seconds: float
    counts: list[int]  # By `Outcome`.
    latency: Histogram
    recent_rate: float  # Calls a second, in this second and the one before.
    recent_unserved_rate: float
    events: Counter[tuple[str, str]]  # By name and reason.
    refused_tenants: Counter[str]


class InFlight(NamedTuple):
    calls: int
    oldest: float | None  # Its age.
    stuck: int


class Statistics:
    """Counting takes no lock: under the GIL, no thread can come between the halves of these additions."""

    __slots__ = (
        "__weakref__",
        "_closed",
        "_counts",
        "_ends",
        "_events",
        "_seconds_learned",
        "_tenants",
        "_total_seconds",
        "longest_stream",
        "open",
        "refused_by",
        "totals",
        "usual_latency",
    )

    def __init__(self, totals: Totals) -> None:
        self.totals = totals
        self.open: dict[object, float] = {}  # The calls in flight, and when each began.
        self.refused_by: str | None = None  # Another method, whose breaker last refused this one's work.
        self.usual_latency: float | None = None
        self.longest_stream = 0.0  # In seconds, of those that have lately ended by themselves.
        self._seconds_learned = 0
        self._closed: list[bytes] = []  # Packed, which keeps a method's state small.
        self._counts: defaultdict[int, int] = defaultdict(int)
        self._events: dict[int, Counter[tuple[str, str]]] = {}  # By second, like the tenants.
        self._tenants: dict[int, Counter[str]] = {}
        self._total_seconds = 0.0
        self._ends = -math.inf

    def record(self, outcome: int, latency: float | None, attempts: int, now: float) -> None:
        if now >= self._ends:
            self._roll(now)
        totals, counts = self.totals, self._counts
        totals.calls[outcome] += 1
        totals.attempts += attempts
        counts[outcome] += 1
        if latency is not None:
            self._total_seconds += latency
            counts[_FIRST_BIN + bisect(BOUNDS, latency)] += 1

    def record_events(self, events: Iterable[tuple[str, str]], tenant: str | None, now: float) -> None:
        if now >= self._ends:
            self._roll(now)
        for event in events:
            self.totals.events[event] += 1
            _this_second(self._events, now)[event] += 1
            if tenant is not None and event[0] == "rejected":
                tenants = _this_second(self._tenants, now)
                if tenant in tenants or len(tenants) < _MAX_TENANTS_A_SECOND:
                    tenants[tenant] += 1

    def record_stream(self, seconds: float) -> None:
        self.longest_stream = max(seconds, _STREAM_MEMORY * self.longest_stream)

    def record_first_message(self, seconds: float) -> None:
        self.totals.first_messages += 1
        self.totals.first_message_seconds += seconds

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
        total_seconds, recent, recent_since = 0.0, [0] * _FIRST_BIN, math.floor(now) - 1
        for bucket in buckets:
            ends, seconds = _HEAD.unpack_from(bucket)
            if ends > oldest:
                total_seconds += seconds
                for entry in array("I", bucket[_HEAD.size :]):
                    slots[entry & 0xFF] += entry >> 8
                    if ends > recent_since and entry & 0xFF < _FIRST_BIN:
                        recent[entry & 0xFF] += entry >> 8
        bins = {slot - _FIRST_BIN: count for slot, count in slots.items() if slot >= _FIRST_BIN}
        return Window(
            seconds=now - oldest,
            counts=[slots[slot] for slot in range(_FIRST_BIN)],
            latency=Histogram(bins, total_seconds),
            recent_rate=sum(recent) / (now - recent_since),
            recent_unserved_rate=sum(recent[each] for each in _UNSERVED) / (now - recent_since),
            events=_since(self._events, oldest),
            refused_tenants=_since(self._tenants, oldest),
        )

    def open_calls(self, now: float, may_last: bool) -> InFlight:
        """A stream is never stuck, and nor is any call of a method whose calls `may_last`."""
        calls = self.open.copy()
        if not calls:
            return InFlight(0, None, 0)
        usual = self.usual_latency or _mean_latency(self._total_seconds, self._counts.copy()) or 0.0
        due = -math.inf if may_last else now - max(_STUCK_SECONDS, _STUCK_TIMES_USUAL * usual)
        stuck = sum(start <= due and not getattr(call, "is_stream", False) for call, start in calls.items())
        return InFlight(len(calls), max(0.0, now - min(calls.values())), stuck)

    def _roll(self, now: float) -> None:
        fresh: defaultdict[int, int] = defaultdict(int)
        with self.totals.lock:
            if now < self._ends:
                return
            ended = self._ends, self._total_seconds, self._counts
            self._ends, self._total_seconds, self._counts = now // 1 + 1, 0.0, fresh
            self._closed.append(_pack(*ended))
            del self._closed[: 1 - WINDOW_SECONDS]
            self._learn(_mean_latency(ended[1], ended[2].copy()))

    def _learn(self, mean: float | None) -> None:
        if mean is not None:
            self._seconds_learned = min(self._seconds_learned + 1, _USUAL_SECONDS)
            usual = self.usual_latency or mean
            self.usual_latency = usual + min((mean - usual) / self._seconds_learned, usual * _FASTEST_RISE)


def _this_second(seconds: dict[int, Counter[_T]], now: float) -> Counter[_T]:
    if (tally := seconds.get(second := math.floor(now))) is None:
        for old in [each for each in list(seconds) if each <= second - WINDOW_SECONDS]:
            seconds.pop(old, None)
        tally = seconds.setdefault(second, Counter())
    return tally


def _since(seconds: dict[int, Counter[_T]], oldest: int) -> Counter[_T]:
    return sum((tally.copy() for second, tally in list(seconds.items()) if second >= oldest), Counter())


def _mean_latency(total_seconds: float, counts: dict[int, int]) -> float | None:
    """None unless most of the calls were answered: a failure says nothing of how long an answer takes."""
    timed = sum(count for slot, count in counts.items() if slot >= _FIRST_BIN)
    return total_seconds / timed if 0 < timed < 2 * counts.get(Outcome.SUCCESS, 0) else None


def _pack(ends: float, total_seconds: float, counts: dict[int, int]) -> bytes:
    entries = array("I", [(count << 8 | slot) & 0xFFFFFFFF for slot, count in counts.items()])
    return _HEAD.pack(ends, total_seconds) + entries.tobytes()
