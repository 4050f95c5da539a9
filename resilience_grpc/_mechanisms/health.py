import math
import threading

from .._policy.schema import HealthCheck
from .breaker import State, Transition

_LEASE_INTERVALS = 3
_EARLY = 0.9  # Timers jitter, and a probe that is a moment early must not wait a whole interval more.


class Health:
    """What the probes say of one service. It starts healthy.

    Being down is a lease that each probe renews, so that it cannot outlast the last channel that probes.
    """

    def __init__(self, settings: HealthCheck) -> None:
        self.settings = settings
        self.down_until = -math.inf
        self.has_answered = False
        self.is_known_silent = False  # Its server will not say, and that has been logged.
        self._claimed_at = -math.inf
        self._disagreeing = 0  # Probes in a row that contradict the present state.
        self._lock = threading.Lock()

    def configure(self, settings: HealthCheck) -> None:
        self.settings = settings

    def claim_probe(self, now: float) -> bool:
        """True once an interval, however many channels ask."""
        with self._lock:
            if now < self._claimed_at + _EARLY * self.settings.interval:
                return False
            self._claimed_at = now
            return True

    def record(self, is_healthy: bool, now: float) -> Transition | None:
        settings = self.settings
        with self._lock:
            is_down = now < self.down_until
            self._disagreeing = self._disagreeing + 1 if is_healthy == is_down else 0
            changes = self._disagreeing >= (
                settings.healthy_threshold if is_down else settings.unhealthy_threshold
            )
            if changes:
                is_down, self._disagreeing = not is_down, 0
            self.down_until = now + _LEASE_INTERVALS * settings.interval if is_down else -math.inf
        return Transition(State.OPEN if is_down else State.CLOSED, "health_check") if changes else None
