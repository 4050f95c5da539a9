import math
import threading
from collections.abc import Callable

from .._policy.schema import Throttle
from .._policy.values import Priority
from .rolling_window import RollingWindow

_RECOVERED_AFTER = 1.0


class Throttler:
    """Refuses locally with probability (requests - k x accepts) / (requests + 1), for each priority.

    A server that sheds is then offered about k times what it accepts, and spends little on refusing. Once it
    has accepted everything for a second, the past is forgotten.
    """

    def __init__(self, settings: Throttle, random: Callable[[], float]) -> None:
        self.settings = settings
        self._random = random
        self._lock = threading.Lock()
        self._windows = [RollingWindow(settings.window) for _ in Priority]
        self._accepting_since = [math.inf for _ in Priority]
        self._last_sent_at = [-math.inf for _ in Priority]

    def configure(self, settings: Throttle) -> None:
        with self._lock:
            self.settings = settings
            self._windows = [window.resized(settings.window) for window in self._windows]

    def admit(self, priority: Priority, now: float) -> bool:
        with self._lock:
            window = self._windows[priority]
            window.expire(now)
            excess = window.total - self.settings.k * window.marked
            # A few calls always go through, or the server's recovery would never be seen.
            is_owed_a_call = (now - self._last_sent_at[priority]) * self.settings.min_per_second >= 1
            if excess > 0 and not is_owed_a_call and self._random() < excess / (window.total + 1):
                window.add(now, 1, 0)
                return False
            self._last_sent_at[priority] = now
            return True

    def record(self, priority: Priority, accepted: bool, now: float) -> None:
        """A call counts once it is answered. Counted when sent, a burst in flight would look refused."""
        with self._lock:
            self._accepting_since[priority] = (
                min(self._accepting_since[priority], now) if accepted else math.inf
            )
            window = self._windows[priority]
            if now >= self._accepting_since[priority] + _RECOVERED_AFTER and window.total > window.marked:
                window = self._windows[priority] = RollingWindow(window.length)
            window.add(now, 1, accepted)
