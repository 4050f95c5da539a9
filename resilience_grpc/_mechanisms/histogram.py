"""Latencies in bins that grow by 9%, so that the middle of a bin is within 4.5% of anything in it.

Snapshots of different processes and releases are added bin by bin, so the bins may never change.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

BINS = 224  # Up to about 40 minutes.
_SHORTEST = 1e-5
_GROWTH = 1.09

BOUNDS = [_SHORTEST * _GROWTH**index for index in range(1, BINS)]  # Between one bin and the next.


@dataclass(frozen=True, slots=True)
class Histogram:
    """Every figure is in seconds, and is None if there are no samples."""

    bins: Mapping[int, int] = field(default_factory=dict)
    total_seconds: float = 0.0

    def __add__(self, other: "Histogram") -> "Histogram":
        bins = Counter(self.bins) + Counter(other.bins)
        return Histogram(dict(bins), self.total_seconds + other.total_seconds)

    @property
    def count(self) -> int:
        return sum(self.bins.values())

    @property
    def mean(self) -> float | None:
        return self.total_seconds / self.count if self.count else None

    def percentile(self, percent: float) -> float | None:
        rank = max(1, math.ceil(round(self.count * percent / 100, 6)))
        for index in sorted(self.bins):
            rank -= self.bins[index]
            if rank <= 0:
                return _SHORTEST * math.pow(_GROWTH, index + 0.5)
        return None

    @property
    def median(self) -> float | None:
        return self.percentile(50)

    @property
    def p90(self) -> float | None:
        return self.percentile(90)

    @property
    def p99(self) -> float | None:
        return self.percentile(99)

    @property
    def p99_5(self) -> float | None:
        return self.percentile(99.5)

    @property
    def p99_9(self) -> float | None:
        return self.percentile(99.9)
