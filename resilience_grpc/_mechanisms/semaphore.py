import math
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from .._policy.schema import Limit
from .adaptive_limit import AdaptiveLimit
from .latency_gauge import Sample
from .ticket import Ticket

_Settings = TypeVar("_Settings", bound=Limit)


class Semaphore(ABC, Generic[_Settings]):
    """Permits under a fixed or adaptive limit. A subclass chooses whose turn it is.

    A permit belongs to its holder by identity. Taking one is a single step, and releasing it twice is
    harmless, so an exception at any point, as from a signal handler, cannot make the count wrong.
    """

    def __init__(self, settings: _Settings) -> None:
        self.holders: set[Hashable] = set()
        self._tickets: OrderedDict[Hashable, Ticket] = OrderedDict()
        self._given_up: set[Hashable] = set()
        self._lock = threading.RLock()
        self.adaptive: AdaptiveLimit | None = None
        self.configure(settings)

    @property
    def in_flight(self) -> int:
        return len(self.holders)

    @property
    def waiting(self) -> int:
        return len(self._tickets)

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
        self._grant(-math.inf)

    def take(self, holder: Hashable) -> bool:
        """A permit if one is free and nobody is waiting. It needs no lock."""
        holders = self.holders
        if self._tickets or len(holders) >= self.limit:
            return False
        holders.add(holder)
        if len(holders) <= self.limit:
            return True
        self.release(holder, -math.inf)  # Another thread took the last one at the same moment.
        return False

    def redeem(self, holder: Hashable) -> bool:
        """Ends a wait. True means that the holder has a permit."""
        with self._lock:
            if (ticket := self._tickets.get(holder)) is not None:
                self._decide(ticket, holder in self.holders)
            return holder in self.holders

    def give_up_on(self, holder: Hashable, sample: Sample, now: float) -> None:
        """A call's caller has gone, though it runs on. In a stall, that is the only news there is."""
        with self._lock:
            if holder in self.holders:
                self._given_up.add(holder)
                self._record(sample, now)

    def release(self, holder: Hashable, now: float, sample: Sample | None = None) -> None:
        """Takes back the holder's permit or its place in the queue, if it has either."""
        if holder in self._tickets:
            self.redeem(holder)
        if sample is not None and holder in self.holders and holder not in self._given_up:
            with self._lock:
                self.holders.discard(holder)
                self._record(sample, now)
        self._given_up.discard(holder)
        self.holders.discard(holder)
        if self._tickets:
            self._grant(now)

    @abstractmethod
    def _next_in_turn(self, now: float) -> Ticket: ...

    def _decide(self, ticket: Ticket, granted: bool) -> None:
        if granted:
            self.holders.add(ticket.holder)
        ticket.granted = granted
        self._tickets.pop(ticket.holder, None)

    def _grant(self, now: float) -> None:
        decided = []
        with self._lock:
            while self._tickets and len(self.holders) < self.limit:
                decided.append(ticket := self._next_in_turn(now))
                # A call that is unlikely to finish gives way, but a permit is never left idle for that.
                self._decide(ticket, now <= ticket.useful_until or len(self._tickets) == 1)
        for ticket in decided:
            ticket.notify()

    def _record(self, sample: Sample, now: float) -> None:
        if self.adaptive is not None:
            self.adaptive.record(sample, self.in_flight - len(self._given_up), now)
            self.limit = self.adaptive.limit

    def _note_held_back(self) -> None:
        if self.adaptive is not None:
            self.adaptive.held_back += 1
