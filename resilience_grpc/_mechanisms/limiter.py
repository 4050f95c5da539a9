import threading
from collections import OrderedDict

from .._policy.schema import Concurrency
from .ticket import Ticket


class Limiter:
    """A bulkhead: at most `limit` permits, and a short first-come queue for them.

    A freed permit goes straight to the first ticket, so a newcomer cannot overtake the queue.
    """

    def __init__(self, settings: Concurrency) -> None:
        self.limit = settings.limit
        self.in_flight = 0
        self._max_wait = settings.max_wait or 0.0
        self._max_queue = settings.max_queue if settings.max_wait else 0
        self._lock = threading.Lock()
        self._queue: OrderedDict[Ticket, None] = OrderedDict()

    def is_full(self) -> bool:
        return self.in_flight >= self.limit and len(self._queue) >= self._max_queue

    def acquire(self, time_to_spare: float) -> bool | Ticket:
        with self._lock:
            if self.in_flight < self.limit:
                self.in_flight += 1
                return True
            if time_to_spare <= 0 or len(self._queue) >= self._max_queue:
                return False
            ticket = Ticket(min(self._max_wait, time_to_spare))
            self._queue[ticket] = None
            return ticket

    def redeem(self, ticket: Ticket) -> bool:
        """Ends a wait. True means that the caller now holds a permit."""
        with self._lock:
            self._queue.pop(ticket, None)
            return bool(ticket.granted)

    def release(self) -> None:
        with self._lock:
            if not self._queue:
                self.in_flight -= 1
                return
            ticket, _ = self._queue.popitem(last=False)
            ticket.granted = True
        ticket.notify()
