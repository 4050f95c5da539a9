import math

_BUCKETS = 10


class RollingWindow:
    """Two counts over the recent past: `total`, and `marked` (failures, retries). Not thread-safe."""

    __slots__ = (
        "_bucket",
        "_bucket_ends",
        "_marked",
        "_slot",
        "_totals",
        "_width",
        "length",
        "marked",
        "total",
    )

    def __init__(self, length: float) -> None:
        self.length = length
        self._width = length / _BUCKETS
        self._totals = [0] * _BUCKETS
        self._marked = [0] * _BUCKETS
        self._bucket = self._slot = 0
        self._bucket_ends = -math.inf
        self.total = self.marked = 0

    def resized(self, length: float) -> "RollingWindow":
        """Counts do not carry over into buckets of another width."""
        return self if length == self.length else RollingWindow(length)

    def add(self, now: float, total: int, marked: int) -> None:
        if now >= self._bucket_ends:
            self._roll(now)
        self._totals[self._slot] += total
        self.total += total
        if marked:
            self._marked[self._slot] += marked
            self.marked += marked

    def expire(self, now: float) -> None:
        self.add(now, 0, 0)

    def _roll(self, now: float) -> None:
        bucket = math.floor(now / self._width)
        for passed in range(max(self._bucket + 1, bucket - _BUCKETS + 1), bucket + 1):
            slot = passed % _BUCKETS
            self.total -= self._totals[slot]
            self.marked -= self._marked[slot]
            self._totals[slot] = self._marked[slot] = 0
        self._bucket, self._slot = bucket, bucket % _BUCKETS
        self._bucket_ends = (bucket + 1) * self._width
