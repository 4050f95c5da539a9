import math
import threading

_BUCKETS = 10


class RollingWindow:
    """Two counts over the recent past: `total`, and `marked` (failures, retries).

    Adding takes no lock. An owner that acts on the counts holds its own.
    """

    __slots__ = ("_bucket", "_bucket_ends", "_lock", "_marked", "_totals", "length", "marked", "total")

    def __init__(self, length: float) -> None:
        self.length = length
        self._lock = threading.Lock()
        self._totals = [0] * _BUCKETS
        self._marked = [0] * _BUCKETS
        self._bucket = 0
        self._bucket_ends = -math.inf
        self.total = self.marked = 0

    def resized(self, length: float) -> "RollingWindow":
        """Counts do not carry over into buckets of another width."""
        return self if length == self.length else RollingWindow(length)

    def add(self, now: float, total: int = 1, marked: int = 0) -> None:
        if now >= self._bucket_ends:
            self._roll(now)
        self.total += total
        if marked:
            self.marked += marked

    def expire(self, now: float) -> None:
        self.add(now, 0, 0)

    def _roll(self, now: float) -> None:
        width = self.length / _BUCKETS
        bucket = math.floor(now / width)
        with self._lock:
            if now < self._bucket_ends:
                return
            # The bucket that ends gets whatever has been added since it began.
            self._totals[self._bucket % _BUCKETS] += self.total - sum(self._totals)
            self._marked[self._bucket % _BUCKETS] += self.marked - sum(self._marked)
            for passed in range(max(self._bucket + 1, bucket - _BUCKETS + 1), bucket + 1):
                slot = passed % _BUCKETS
                self.total -= self._totals[slot]
                self.marked -= self._marked[slot]
                self._totals[slot] = self._marked[slot] = 0
            self._bucket, self._bucket_ends = bucket, (bucket + 1) * width
