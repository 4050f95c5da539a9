import math
import threading
from collections import deque

_SAMPLES_BEYOND = 50
_MAX_SAMPLES = 10_000
_REFRESHES_PER_TURNOVER = 20


class LatencyTracker:
    """One percentile of recent latencies. `value` is None until enough calls have been seen."""

    def __init__(self, fraction: float) -> None:
        self.value: float | None = None
        self._fraction = fraction
        capacity = min(_MAX_SAMPLES, round(_SAMPLES_BEYOND / (1 - fraction)))
        self._samples: deque[float] = deque(maxlen=capacity)
        self._refresh_every = capacity // _REFRESHES_PER_TURNOVER
        self._since_refresh = 0
        self._lock = threading.Lock()

    def record(self, latency: float) -> None:
        with self._lock:
            self._samples.append(latency)
            self._since_refresh += 1
            if self._since_refresh < self._refresh_every:
                return
            self._since_refresh = 0
            samples = list(self._samples)
        samples.sort()
        self.value = samples[math.floor(self._fraction * len(samples))]
