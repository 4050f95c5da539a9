import math
from collections.abc import Hashable

from .._policy.schema import Concurrency
from .semaphore import Semaphore
from .ticket import Method, Ticket


class Limiter(Semaphore[Concurrency]):
    """A bulkhead, with an optional short first-come queue."""

    @property
    def _max_queue(self) -> int:
        return self.settings.max_queue if self.settings.max_wait else 0

    def is_at_rest(self, now: float) -> bool:
        return not self.holders

    def refuses(self, method: Method, now: float) -> bool:
        """Whether `acquire` would refuse just now. If so, the call counts as refused."""
        with self._lock:
            if self.waiting < self._max_queue or self._has_room(method, now):
                return False
            self._note_refusal(now)
            return True

    def acquire(
        self, holder: Hashable, method: Method, now: float, time_left: float = 0.0, needed: float = 0.0
    ) -> bool | Ticket:
        """The call may wait for `time_left`, of which it is likely to need `needed` once it starts."""
        if self.take(holder, method, now):
            return True
        with self._lock:
            if self.take(holder, method, now):
                return True
            if time_left <= 0 or self.waiting >= self._max_queue:
                self._note_refusal(now)
                return False
            # A caller that allows less than usual from the start may know that this call will be quick.
            useful_until = now + time_left - needed if time_left > needed else math.inf
            ticket = Ticket(holder, min(self.settings.max_wait or 0.0, time_left), useful_until, method)
            self._tickets[holder] = ticket
        self._grant(now)  # A permit may have come free just before the ticket could be seen.
        return ticket

    def _next_in_turn(self) -> Ticket:
        return next(iter(self._tickets.values()))
