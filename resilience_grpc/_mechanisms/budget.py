import math
import threading

from .._policy.schema import RetryBudget
from .rolling_window import RollingWindow

_ROUNDING = 1e-9


class Budget:
    """Keeps retries and hedges within a share of recent first attempts, plus a reserve for quiet clients."""

    def __init__(self, settings: RetryBudget) -> None:
        self._lock = threading.Lock()
        self._window = RollingWindow(settings.window)
        self.configure(settings)

    def configure(self, settings: RetryBudget) -> None:
        with self._lock:
            self._ratio = settings.ratio
            self._reserve = math.ceil(settings.min_per_second * settings.window - _ROUNDING)
            self._window = self._window.resized(settings.window)
            self.deposit = self._window.add  # For each first attempt, with the time.

    def deposit_for_one_retry(self, calls: float, now: float) -> None:
        """That many calls, but no more than pay for one retry: a busy stream must not fund a storm."""
        if self._ratio:
            self._window.add(now, math.ceil(min(calls, 1 / self._ratio) - _ROUNDING), 0)

    def withdraw(self, now: float) -> bool:
        with self._lock:
            if not self._balance(now):
                return False
            self._window.add(now, 0, 1)
            return True

    def retries_left(self, now: float) -> int:
        with self._lock:
            return self._balance(now)

    def _balance(self, now: float) -> int:
        window = self._window
        window.expire(now)
        return max(0, math.floor(self._ratio * window.total + self._reserve + _ROUNDING) - window.marked)
