"""A server's limit, with the queue that decides who is served under overload.

Each priority has a lane, and a freed permit goes to the highest. A calm lane is first come, first served,
and absorbs bursts. A lane that has not emptied for a while has a *standing* queue (CoDel), which only adds
delay. It then keeps a few of the newest calls and serves the newest first, since those have the most time
left, and the lanes below it take nothing. It is calm again once it has refused nothing for a while.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable

from .._policy.schema import LoadShedding
from .._policy.values import Priority
from .semaphore import Semaphore
from .ticket import Ticket

_SHEDDABLE = Priority.SHEDDABLE
_INTERVAL = 0.25
_TOLERATED_WAIT = 0.1
_OVERLOADED_PATIENCE = 0.025


class _Lane:
    def __init__(self) -> None:
        self.tickets: OrderedDict[Ticket, float] = OrderedDict()  # With the time at which each joined.
        self.busy_since = 0.0
        self.overloaded_until = -math.inf

    def longest_wait(self, now: float) -> float:
        return now - next(iter(self.tickets.values()), now)

    def is_standing(self, now: float) -> bool:
        return now - self.busy_since > _INTERVAL and self.longest_wait(now) > _TOLERATED_WAIT


class Shedder(Semaphore[LoadShedding]):
    def __init__(self, settings: LoadShedding) -> None:
        self._lanes = [_Lane() for _ in Priority]
        super().__init__(settings)

    def baseline(self, method: str) -> float:
        """The method's latency with no queue, or 0 if that is not known."""
        return 0.0 if self.adaptive is None else self.adaptive.gauge.baseline(method)

    def refuses(self, priority: Priority, now: float) -> bool:
        """Whether `acquire` would refuse just now. If so, the call counts as refused."""
        if self.in_flight < self.limit and priority is not _SHEDDABLE:
            return False
        self._widen_if_stuck(now)
        with self._lock:
            is_refused = self._place_for(priority, now) is False
            if is_refused:
                self._note_held_back()
            return is_refused

    def take_if_free(self, holder: Hashable, priority: Priority) -> bool:
        """The usual case, with nothing to weigh. After False, ask `acquire`."""
        return priority is not _SHEDDABLE and self.take(holder)

    def acquire(
        self, holder: Hashable, priority: Priority, time_to_spare: float, now: float
    ) -> bool | Ticket:
        with self._lock:
            place = self._place_for(priority, now)
            if place is True and self.take(holder):
                return True
            self._note_held_back()
            if place is False or time_to_spare <= 0:
                return False
            lane = self._lanes[priority]
            if not lane.tickets:
                lane.busy_since = now
            patience = _OVERLOADED_PATIENCE if now < lane.overloaded_until else math.inf
            ticket = self._tickets[holder] = Ticket(
                holder, min(patience, self.settings.max_wait, time_to_spare)
            )
            lane.tickets[ticket] = now
            if place is not True:
                self._decide(place, False)
        if place is not True:
            place.notify()
        self._grant(now)
        return ticket

    def _widen_if_stuck(self, now: float) -> None:
        with self._lock:
            # Calls whose callers have gone are a stall, which more permits would only deepen.
            if (
                self.adaptive is None
                or self.in_flight < self.limit
                or 2 * len(self._given_up) >= self.in_flight
            ):
                return
            self.adaptive.widen_if_stuck(self.in_flight, now)
            self.limit = self.adaptive.limit
        self._grant(now)

    def _place_for(self, priority: Priority, now: float) -> bool | Ticket:
        """Whether a call may come in, or the ticket whose place it would take."""
        lanes = self._lanes
        if priority is _SHEDDABLE and any(now < lane.overloaded_until for lane in lanes[1:]):
            return False
        if self.in_flight < self.limit:
            return True
        lane = lanes[priority]
        is_excused = self.adaptive is not None and self.adaptive.may_be_causing_a_queue
        is_overloaded = now < lane.overloaded_until or (lane.is_standing(now) and not is_excused)
        if is_overloaded and len(lane.tickets) >= self._short_queue():
            lane.overloaded_until = now + _INTERVAL
            return next(iter(lane.tickets)) if lane.longest_wait(now) > _OVERLOADED_PATIENCE else False
        if self.waiting < self.settings.max_queue:
            return True
        lane.overloaded_until = now + _INTERVAL
        return next((next(iter(lower.tickets)) for lower in lanes[:priority] if lower.tickets), False)

    def _short_queue(self) -> int:
        # An adaptive limit has slack of its own. A fixed one needs calls at hand to keep its permits busy.
        return 1 + (math.isqrt(self.limit) if self.adaptive is None else self.limit // 100)

    def _next_in_turn(self, now: float) -> Ticket:
        lane = next(lane for lane in reversed(self._lanes) if lane.tickets)
        is_newest_first = now < lane.overloaded_until or lane.is_standing(now)
        return next(reversed(lane.tickets) if is_newest_first else iter(lane.tickets))

    def _decide(self, ticket: Ticket, granted: bool) -> None:
        super()._decide(ticket, granted)
        for lane in self._lanes:
            lane.tickets.pop(ticket, None)
