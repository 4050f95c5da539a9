"""The calls that have run under one value of a limit."""

import math
from collections import defaultdict
from collections.abc import Hashable

from .trend import Sample

_FEWEST, _MOST = 5, 100
_PRECISION = 0.08
_SHORTEST_LATENCY = 1e-6


class Window:
    def __init__(self, since: float) -> None:
        self.since = since
        self.allowed = 0.0
        self.cleared_at: dict[Hashable, float] = {}  # When each method first saw one of them through.
        self._count = self._late = self._concurrency = 0
        self._seconds = self._squares = 0.0
        self._by_method: defaultdict[Hashable, list[float]] = defaultdict(list)

    @property
    def latency(self) -> float:
        return max(_SHORTEST_LATENCY, self._seconds / self._count)

    @property
    def concurrency(self) -> float:
        return self._concurrency / self._count

    @property
    def is_late(self) -> bool:
        return 2 * self._late > self._count

    @property
    def methods(self) -> int:
        return len(self._by_method)

    def add(self, method: Hashable, latency: float, concurrency: int, sample: Sample) -> None:
        self._count += 1
        self._late += sample.was_late
        self._concurrency += concurrency
        self._seconds += latency
        self._squares += latency * latency
        self.allowed = max(self.allowed, sample.allowed)
        self._by_method[method].append(math.inf if sample.was_late else latency)

    def latency_of(self, method: Hashable) -> float | None:
        """The median, which is infinite if most were late."""
        latencies = sorted(self._by_method.get(method, ()))
        return latencies[(len(latencies) - 1) // 2] if latencies else None

    def is_conclusive(self, limit: float) -> bool:
        if self._late == self._count:
            return self._count >= min(_FEWEST, limit)
        # The first calls to end are the quickest, so it takes two rounds of them.
        if self._count < max(_FEWEST, 2 * limit):
            return False
        variance = self._squares / self._count - self.latency**2
        return self._count >= _MOST or variance <= self._count * (_PRECISION * self.latency) ** 2
