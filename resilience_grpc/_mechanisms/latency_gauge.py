"""How much slower calls are than their own baselines, whatever the mix of methods."""

import math
from itertools import accumulate
from typing import NamedTuple

_MAX_METHODS = 10_000
_SAMPLES_TO_HALF_TRUST = 20
_LATE_SLOWDOWN = 2
_SHORTEST_LATENCY = 1e-6
_QUORUM = 0.25
_TRAFFIC_MEMORY = 400


# A plain tuple, since every call makes one: its method; its latency; the calls in flight when it was
# admitted, itself included; whether it succeeded; whether its caller had stopped waiting.
Sample = tuple[str, float, int, bool, bool]


class Reading(NamedTuple):
    slowdown: float  # 1 at the baseline.
    error: float  # The standard error of that.
    concurrency: float
    late_share: float
    peak_concurrency: int

    @property
    def work(self) -> float:
        return self.concurrency / max(1.0, self.slowdown)

    def is_slower_than(self, slowdown: float) -> bool:
        return self.slowdown - 2 * self.error > slowdown


class LatencyGauge:
    """A method's baseline is its weight times one common scale. Not thread-safe.

    Weights follow how methods differ from one another. Only `rebase` moves the scale, so that a long
    overload cannot become the new normal.
    """

    def __init__(self) -> None:
        self._weights: dict[str, float] = {}
        self._scale = 1.0
        self._traffic: dict[str, int] = {}  # Recent calls of each method, over many windows.
        self._traffic_total = 0
        self.clear()

    def clear(self) -> None:
        self.count = self._late = self._concurrency = self._peak = 0
        self._by_method: dict[str, list[float]] = {}  # Count, sum and sum of squares.

    def baseline(self, method: str) -> float:
        """0 for a method that has none yet."""
        return self._weights.get(method, 0.0) * self._scale

    def add(self, sample: Sample) -> bool:
        method, latency, concurrency, succeeded, was_late = sample
        if not succeeded:
            # A quick failure did none of the work. A slow one still shows how long the work takes at least.
            baseline = self.baseline(method)
            if latency < baseline or not (baseline or was_late):
                return False
        elif self.count and self._late == self.count:
            self.clear()  # A stall has ended, and what it left says nothing of now.
        sums = self._by_method.get(method)
        if sums is None:
            if method not in self._weights and len(self._weights) + len(self._by_method) >= _MAX_METHODS:
                return False
            sums = self._by_method[method] = [0, 0.0, 0.0]
        sums[0] += 1
        sums[1] += latency
        sums[2] += latency * latency
        self.count += 1
        # A call that was late at the usual speed had too little time, which is no fault of the limit.
        if was_late and latency > _LATE_SLOWDOWN * self.baseline(method):
            self._late += 1
        self._concurrency += concurrency
        if concurrency > self._peak:
            self._peak = concurrency
        return True

    def read(self) -> Reading:
        known = [
            (self.baseline(name), *sums) for name, sums in self._by_method.items() if name in self._weights
        ]
        expected = sum(baseline * count for baseline, count, _, _ in known)
        slowdown, error = 1.0, 0.0
        if expected:
            slowdown = max(sum(total for _, _, total, _ in known), _SHORTEST_LATENCY) / expected
            residue = sum(
                squares - 2 * slowdown * baseline * total + count * (slowdown * baseline) ** 2
                for baseline, count, total, squares in known
            )
            error = math.sqrt(max(residue, 0.0)) / expected
            if len(known) > 1:
                agreed = self._agreed(slowdown)
                slowdown, error = agreed, error * min(1.0, agreed / slowdown)
        return Reading(slowdown, error, self._concurrency / self.count, self._late / self.count, self._peak)

    def end_window(self, reading: Reading) -> None:
        for method, (count, total, _) in self._by_method.items():
            seen = max(total / count, _SHORTEST_LATENCY) / (reading.slowdown * self._scale)
            weight = self._weights.get(method, seen)
            self._weights[method] = weight + (seen - weight) * count / (count + _SAMPLES_TO_HALF_TRUST)
            self._traffic[method] = self._traffic.get(method, 0) + int(count)
        self._traffic_total += self.count
        if self._traffic_total > _TRAFFIC_MEMORY:
            self._traffic = {method: calls // 2 for method, calls in self._traffic.items() if calls > 1}
            self._traffic_total //= 2
        self.clear()

    def rebase(self, slowdown: float) -> None:
        """Takes this much slowdown as the latency of a server with no queue."""
        self._scale *= slowdown

    def _agreed(self, slowdown: float) -> float:
        """No further from 1 than a quorum of the traffic has moved.

        One rare method that turns slow, such as a long poll, outweighs all the rest in seconds. But a queue
        that a limit could relieve delays the other methods too.
        """
        methods = sorted(
            (
                (total / count / self.baseline(name), self._traffic.get(name, 0) + count)
                for name, (count, total, _) in self._by_method.items()
                if name in self._weights
            ),
            reverse=slowdown > 1,
        )
        needed = _QUORUM * sum(calls for _, calls in methods)
        shares = accumulate(calls for _, calls in methods)
        moved = next(own for (own, _), share in zip(methods, shares, strict=True) if share >= needed)
        return sorted((1.0, moved, slowdown))[1]
