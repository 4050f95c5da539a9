import threading
from abc import ABC, abstractmethod

from .._policy.schema import Limit
from .adaptive_limit import AdaptiveLimit
from .latency_gauge import Sample
from .ticket import Ticket


class Permits(ABC):
    """A count of calls in flight under a fixed or adaptive limit. A subclass keeps the queue.

    A freed permit goes straight to a ticket, so a newcomer cannot overtake the queue.
    """

    def __init__(self, settings: Limit) -> None:
        self.in_flight = 0
        self.waiting = 0
        self._given_up = 0
        self._lock = threading.Lock()
        self.adaptive: AdaptiveLimit | None = None
        if isinstance(settings.limit, int):
            self.limit = settings.limit
        else:
            self.adaptive = AdaptiveLimit(settings.min_limit, settings.max_limit)
            self.limit = self.adaptive.limit

    @abstractmethod
    def _take_next(self, now: float) -> Ticket:
        """Removes the ticket whose turn it is."""

    @abstractmethod
    def _remove(self, ticket: Ticket, now: float) -> None: ...

    def redeem(self, ticket: Ticket, now: float) -> bool:
        """Ends a wait. True means that the caller now holds a permit."""
        with self._lock:
            if ticket.granted is None:
                ticket.granted = False
                self.waiting -= 1
                self._remove(ticket, now)
            return ticket.granted

    def give_up_on(self, sample: Sample, now: float) -> None:
        """A call's caller has gone, though it runs on. In a stall, that is the only news there is."""
        with self._lock:
            self._given_up += 1
            self._record(sample, now)

    def release(self, now: float, sample: Sample | None = None, was_given_up: bool = False) -> None:
        granted = []
        with self._lock:
            self.in_flight -= 1
            if was_given_up:
                self._given_up -= 1
            elif sample is not None:
                self._record(sample, now)
            while self.waiting and self.in_flight < self.limit:
                ticket = self._take_next(now)
                ticket.granted = True
                self.waiting -= 1
                self.in_flight += 1
                granted.append(ticket)
        for ticket in granted:
            ticket.notify()

    def _record(self, sample: Sample, now: float) -> None:
        if self.adaptive is not None:
            self.adaptive.record(sample, self.in_flight - self._given_up, now)
            self.limit = self.adaptive.limit

    def _note_held_back(self) -> None:
        if self.adaptive is not None:
            self.adaptive.held_back += 1
