import math
import threading
from array import array

_SAMPLES_BEYOND = 50
_MAX_SAMPLES = 10_000
_REFRESHES_PER_TURNOVER = 20


class LatencyTracker:
    """One percentile of recent latencies. `value` is None until enough calls have been seen."""

    def __init__(self, fraction: float) -> None:
        self.value: float | None = None
        self._samples = array("f")
        self._lock = threading.Lock()
        self.configure(fraction)

    def configure(self, fraction: float) -> None:
        with self._lock:
            self._fraction = fraction
            self._capacity = min(_MAX_SAMPLES, round(_SAMPLES_BEYOND / (1 - fraction)))
            self._until_refresh = self._capacity // _REFRESHES_PER_TURNOVER

    def record(self, latency: float) -> None:
        with self._lock:
            self._samples.append(latency)
            self._until_refresh -= 1
            if self._until_refresh:
                return
            self._until_refresh = self._capacity // _REFRESHES_PER_TURNOVER
            self._samples = self._samples[-self._capacity :]
            samples = self._samples.tolist()
        samples.sort()
        self.value = samples[math.floor(self._fraction * len(samples))]
