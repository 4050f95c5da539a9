import math
import threading
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from .._policy.schema import Limit
from .adaptive_limit import AdaptiveLimit
from .latency_gauge import Sample
from .ticket import Ticket

_Settings = TypeVar("_Settings", bound=Limit)


class Semaphore(ABC, Generic[_Settings]):
    """A count of calls in flight under a fixed or adaptive limit. A subclass keeps the queue.

    A freed permit goes straight to a ticket, so a newcomer cannot overtake the queue.
    """

    def __init__(self, settings: _Settings) -> None:
        self.in_flight = 0
        self.waiting = 0
        self._given_up = 0
        self._lock = threading.Lock()
        self.adaptive: AdaptiveLimit | None = None
        self.configure(settings)

    def configure(self, settings: _Settings) -> None:
        """Calls in flight keep their permits, even over a lower limit."""
        with self._lock:
            self.settings = settings
            if isinstance(settings.limit, int):
                self.adaptive, self.limit = None, settings.limit
            else:
                self.adaptive = self.adaptive or AdaptiveLimit(settings.min_limit, settings.max_limit)
                self.adaptive.set_bounds(settings.min_limit, settings.max_limit)
                self.limit = self.adaptive.limit
            granted = self._grant(-math.inf)
        for ticket in granted:
            ticket.notify()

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
        with self._lock:
            self.in_flight -= 1
            if was_given_up:
                self._given_up -= 1
            elif sample is not None:
                self._record(sample, now)
            if not self.waiting:
                return
            granted = self._grant(now)
        for ticket in granted:
            ticket.notify()

    def _grant(self, now: float) -> list[Ticket]:
        granted = []
        while self.waiting and self.in_flight < self.limit:
            ticket = self._take_next(now)
            ticket.granted = True
            self.waiting -= 1
            self.in_flight += 1
            granted.append(ticket)
        return granted

    def _record(self, sample: Sample, now: float) -> None:
        if self.adaptive is not None:
            self.adaptive.record(sample, self.in_flight - self._given_up, now)
            self.limit = self.adaptive.limit

    def _note_held_back(self) -> None:
        if self.adaptive is not None:
            self.adaptive.held_back += 1
