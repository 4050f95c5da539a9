from collections import OrderedDict

from .._policy.schema import Concurrency
from .semaphore import Semaphore
from .ticket import Ticket


class Limiter(Semaphore[Concurrency]):
    """A bulkhead, with an optional short first-come queue."""

    def __init__(self, settings: Concurrency) -> None:
        super().__init__(settings)
        self._queue: OrderedDict[Ticket, None] = OrderedDict()

    @property
    def _max_queue(self) -> int:
        return self.settings.max_queue if self.settings.max_wait else 0

    def refuses(self) -> bool:
        """Whether `acquire` would refuse just now. If so, the call counts as refused."""
        if self.in_flight < self.limit or self.waiting < self._max_queue:
            return False
        self._note_held_back()
        return True

    def acquire(self, time_to_spare: float) -> bool | Ticket:
        with self._lock:
            if self.in_flight < self.limit:
                self.in_flight += 1
                return True
            self._note_held_back()
            if time_to_spare <= 0 or self.waiting >= self._max_queue:
                return False
            ticket = Ticket(min(self.settings.max_wait or 0.0, time_to_spare))
            self._queue[ticket] = None
            self.waiting += 1
            return ticket

    def _take_next(self, now: float) -> Ticket:
        return self._queue.popitem(last=False)[0]

    def _remove(self, ticket: Ticket, now: float) -> None:
        del self._queue[ticket]
