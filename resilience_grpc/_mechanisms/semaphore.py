import math
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from .._policy.schema import Limit
from .overload.adaptive_limit import AdaptiveLimit, State
from .overload.trend import Sample
from .ticket import Method, Ticket

_Settings = TypeVar("_Settings", bound=Limit)


class Semaphore(ABC, Generic[_Settings]):
    """Permits under a fixed or adaptive limit. A subclass chooses whose turn it is.

    A permit belongs to its holder by identity. Taking one is a single step, and releasing it twice is
    harmless, so an exception at any point, as from a signal handler, cannot make the count wrong.
    """

    def __init__(self, settings: _Settings) -> None:
        self.holders: dict[Hashable, Method] = {}
        self._tickets: OrderedDict[Hashable, Ticket] = OrderedDict()
        self._lock = threading.RLock()
        self.adaptive: AdaptiveLimit | None = None
        self.configure(settings)

    @property
    def in_flight(self) -> int:
        return len(self.holders)

    @property
    def waiting(self) -> int:
        return len(self._tickets)

    @property
    def limit(self) -> int:
        return self.ceiling if self.adaptive is None else int(min(self.ceiling, self.adaptive.limit))

    def configure(self, settings: _Settings) -> None:
        """Calls in flight keep their permits, even over a lower limit."""
        with self._lock:
            self.settings = settings
            if isinstance(settings.limit, int):
                self.adaptive, self.ceiling = None, settings.limit
            else:
                self.adaptive, self.ceiling = self.adaptive or AdaptiveLimit(0), settings.max_limit
                self.adaptive.lowest = settings.min_limit
        self._grant(-math.inf)

    def take(self, holder: Hashable, method: Method = None, now: float = -math.inf) -> bool:
        """A permit if one is free and nobody is waiting for it. Under a fixed limit it needs no lock."""
        holders = self.holders
        if self.adaptive is not None:
            with self._lock:
                if has_room := self._has_room(method, now):
                    self._hold(holder, method, now)
                return has_room
        if self._tickets or len(holders) >= self.ceiling:
            return False
        holders[holder] = method
        if len(holders) <= self.ceiling:
            return True
        self.release(holder, now)  # Another thread took the last one at the same moment.
        return False

    def redeem(self, holder: Hashable, now: float) -> bool:
        """Ends a wait. True means that the holder has a permit."""
        with self._lock:
            if (ticket := self._tickets.get(holder)) is not None:
                self._decide(ticket, False, now)
            return holder in self.holders

    def give_up_on(self, holder: Hashable, sample: Sample | None, now: float) -> None:
        """A call's caller has gone, though it runs on. In a stall, that is the only news there is."""
        self._record(holder, sample, now, has_ended=False)

    def release(self, holder: Hashable, now: float, sample: Sample | None = None) -> None:
        """Takes back the holder's permit or its place in the queue, if it has either."""
        if holder in self._tickets:
            self.redeem(holder, now)
        if self.adaptive is not None:
            self._record(holder, sample, now, has_ended=True)
        self.holders.pop(holder, None)
        if self._tickets:
            self._grant(now)

    @abstractmethod
    def _next_in_turn(self) -> Ticket: ...

    def _has_room(self, method: Method, now: float) -> bool:
        adaptive = self.adaptive
        if adaptive is not None and adaptive.limited:
            adaptive.review(now)
            if method not in adaptive.limited:
                return len(self.holders) < self.ceiling  # The queue is of other methods.
            if adaptive.state is State.TESTING:
                # Its own few calls do not wait behind those of a method that hangs.
                return self._is_free(method)
        return not self._tickets and self._is_free(method)

    def _is_free(self, method: Method) -> bool:
        return len(self.holders) < self.ceiling and (self.adaptive is None or self.adaptive.has_room(method))

    def _hold(self, holder: Hashable, method: Method, now: float) -> None:
        self.holders[holder] = method
        if self.adaptive is not None and method is not None and now > -math.inf:
            self.adaptive.start(holder, method, now)

    def _decide(self, ticket: Ticket, granted: bool, now: float) -> None:
        if granted:
            self._hold(ticket.holder, ticket.method, now)
        else:
            self._note_refusal(now)
        ticket.granted = granted
        self._tickets.pop(ticket.holder, None)

    def _grant(self, now: float) -> None:
        decided = []
        with self._lock:
            while self._tickets and self._is_free((ticket := self._next_in_turn()).method):
                decided.append(ticket)
                # A call that is unlikely to finish gives way, but a permit is never left idle for that.
                self._decide(ticket, now <= ticket.useful_until or len(self._tickets) == 1, now)
        for ticket in decided:
            ticket.notify()

    def _record(self, holder: Hashable, sample: Sample | None, now: float, has_ended: bool) -> None:
        with self._lock:
            if self.adaptive is not None and (method := self.holders.get(holder)) is not None:
                self.adaptive.record(holder, method, sample, now, has_ended)

    def _note_refusal(self, now: float, weight: float = 1.0) -> None:
        with self._lock:
            if self.adaptive is not None:
                self.adaptive.note_refusal(now, weight)
