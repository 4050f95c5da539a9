_GAIN = 0.1
_DEVIATIONS = 2
_HEADROOM = 1.25


class ServiceTime:
    """How long a method's calls need once they are let in: a running mean, with room for their spread."""

    def __init__(self) -> None:
        self.needed = 0.0
        self._mean = self._deviation = 0.0

    def record(self, seconds: float) -> None:
        mean = self._mean or seconds
        self._deviation += _GAIN * (abs(seconds - mean) - self._deviation)
        self._mean = mean + _GAIN * (seconds - mean)
        self.needed = max(_HEADROOM * self._mean, self._mean + _DEVIATIONS * self._deviation)
