"""An inbound call's lease: its way past its method's limits and the server's shedder, and what it holds."""

import math
from typing import Any

from ..._mechanisms.latency_gauge import Sample
from ..._mechanisms.semaphore import Semaphore
from ..._mechanisms.ticket import Ticket
from ..._policy.values import Priority
from ..events import Event
from ..plans.plans import ServerPlan
from ..refusals import Reason, Refusal

_NEVER = math.inf
_LIMITED, _OVERLOADED = Reason.CONCURRENCY_LIMIT, Reason.OVERLOAD


class Admission:
    """The limits know it by identity, so `end` gives back exactly what is held, however often it is
    called.
    """

    refusal: Refusal | None = None
    retry_after: float | None = None
    is_admitted = False
    events: tuple[Event, ...] = ()
    _has_waited = _has_token = False
    _waiting_at: Semaphore[Any] | None = None

    def __init__(
        self, plan: ServerPlan, priority: Priority, stated_timeout: float | None, now: float
    ) -> None:
        self._plan = plan
        self._priority = priority
        self.arrived_at = self._admitted_at = now
        # grpcio shows the real deadline only to the handler. Until then there is the caller's word.
        self.deadline = _NEVER if stated_timeout is None else now + stated_timeout
        self._held: dict[Semaphore[Any], int] = {}  # With the calls in flight when each was taken.

    def screen(self, now: float) -> None:
        """On arrival: refuses at once if a limit is full, and takes no permit."""
        plan = self._plan
        if plan.limiter is not None and plan.limiter.refuses():
            self._refuse(_LIMITED, now)
        if plan.rate_limiter is not None and self.refusal is None:
            wait = plan.rate_limiter.take(now)
            self._has_token = not wait
            if wait:
                self._refuse(Reason.RATE_LIMIT, now)
                self.retry_after = wait if self.refusal else None
        if plan.shedder is not None and self.refusal is None and plan.shedder.refuses(self._priority, now):
            self._refuse(_OVERLOADED, now)

    def admit(self, now: float) -> Ticket | None:
        """A ticket to wait on before asking again, or None once the call is admitted or has a `refusal`."""
        plan, ticket = self._plan, None
        limiter, shedder = plan.limiter, plan.shedder
        if (semaphore := self._waiting_at) is not None:
            self._waiting_at = None
            self._take(semaphore, semaphore.redeem(self), now)
        if limiter is not None and self.refusal is None and limiter not in self._held:
            needed = plan.service_time.needed if plan.service_time else 0.0
            ticket = self._take(
                limiter, limiter.acquire(self, now, self._time_to_spare(_LIMITED, now), needed), now
            )
        if shedder is not None and self.refusal is None and ticket is None and shedder not in self._held:
            answer = shedder.take_if_free(self, self._priority) or shedder.acquire(
                self, self._priority, self._time_to_spare(_OVERLOADED, now), now
            )
            ticket = self._take(shedder, answer, now)
        if ticket is not None:
            return ticket
        if self._has_waited:
            plan.statistics.record_wait(now - self.arrived_at)
        if self.refusal is None:
            self.is_admitted, self._admitted_at = True, now
        return None

    def start(self, time_remaining: float | None, now: float) -> None:
        """The handler is due to run, unless this leaves the call with a `refusal`."""
        plan = self._plan
        if time_remaining is not None:
            self.deadline = now + time_remaining
            needed = plan.min_time_remaining
            # A call that never queued is not second-guessed: its caller may know that it will be quick.
            if self._has_waited and plan.shedder is not None:
                needed = max(needed, plan.shedder.baseline(plan.method))
            if time_remaining < needed and self.refusal is None:
                self._refuse(Reason.DEADLINE, now)
        self._has_token = False
        # A stream's length is no latency, and its idle hours are no load.
        if plan.streaming and plan.shedder is not None and self._held.pop(plan.shedder, None) is not None:
            plan.shedder.release(self, now)

    def give_up(self, now: float) -> None:
        """The caller has gone, and the handler runs on."""
        for semaphore in list(self._held):
            if (sample := self._sample(semaphore, now, False, True)) is not None:
                semaphore.give_up_on(self, sample, now)

    def end(self, now: float, succeeded: bool = False, was_late: bool = False) -> None:
        plan = self._plan
        for semaphore in (plan.shedder, plan.limiter):
            if semaphore is not None:
                semaphore.release(self, now, self._sample(semaphore, now, succeeded, was_late))
        if succeeded and plan.service_time is not None:
            plan.service_time.record(now - self._admitted_at)
        if self._has_token and plan.rate_limiter is not None:
            self._has_token = False
            plan.rate_limiter.give_back()

    def _take(self, semaphore: Semaphore[Any], answer: bool | Ticket, now: float) -> Ticket | None:
        if isinstance(answer, Ticket):
            self._waiting_at, self._has_waited = semaphore, True
            return answer
        self._held[semaphore] = semaphore.in_flight
        if not answer:
            self._refuse(_OVERLOADED if semaphore is self._plan.shedder else _LIMITED, now)
        return None

    def _time_to_spare(self, limit: Reason, now: float) -> float:
        if limit in self._plan.observed:
            return 0.0  # A limit that is only observed may not delay a call either.
        return self.deadline - now - self._plan.min_time_remaining

    def _sample(
        self, semaphore: Semaphore[Any], now: float, succeeded: bool, was_late: bool
    ) -> Sample | None:
        if semaphore.adaptive is None or self._plan.streaming or not self.is_admitted or self.refusal:
            return None
        return self._plan.method, now - self._admitted_at, self._held.get(semaphore, 0), succeeded, was_late

    def _refuse(self, reason: Reason, now: float) -> None:
        name = "would_reject" if reason in self._plan.observed else "rejected"
        if name == "rejected":
            self.refusal = Refusal(reason, self._plan.method)
            self.end(now)
        if not any(event.attributes["reason"] == reason for event in self.events):
            self.events += (Event(name, now, {"reason": reason.value}),)
