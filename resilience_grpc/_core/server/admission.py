"""An inbound call's way past the rate limit, its method's limit and the server's shedder, in that order."""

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
    _retry_after: float | None = None

    def __init__(
        self, plan: ServerPlan, priority: Priority, stated_timeout: float | None, now: float
    ) -> None:
        self.plan = plan
        self.refusal: Refusal | None = None
        self.is_admitted = self._has_waited = self._was_given_up = False
        self._priority = priority
        self._arrived_at = self._admitted_at = now
        # grpcio shows the real deadline only to the handler. Until then there is the caller's word.
        self._stated_deadline = _NEVER if stated_timeout is None else now + stated_timeout
        self._held: dict[Semaphore[Any], int] = {}  # With the calls in flight when each was taken.
        self._waiting: tuple[Semaphore[Any], Ticket] | None = None
        self._events: tuple[Event, ...] = ()

    def screen(self, now: float) -> None:
        plan = self.plan
        if plan.limiter is not None and plan.limiter.refuses():
            self._refuse(_LIMITED, now)
        if plan.rate_limiter is not None and self.refusal is None and (wait := plan.rate_limiter.take(now)):
            self._refuse(Reason.RATE_LIMIT, now)
            self._retry_after = wait if self.refusal else None
        if plan.shedder is not None and self.refusal is None and plan.shedder.refuses(self._priority, now):
            self._refuse(_OVERLOADED, now)

    def admit(self, now: float) -> Ticket | None:
        """A ticket to wait on before asking again, or None once the call is admitted or has a `refusal`."""
        limiter, shedder = self.plan.limiter, self.plan.shedder
        is_only_gate = limiter is None and self._waiting is None and self.refusal is None
        if is_only_gate and shedder is not None and shedder.take_if_free(self._priority):
            self._held[shedder], self.is_admitted, self._admitted_at = shedder.in_flight, True, now
            return None
        if self._waiting is not None:
            (permits, ticket), self._waiting = self._waiting, None
            self._take(permits, permits.redeem(ticket, now), now)
        if limiter is not None and self._still_needs(limiter):
            self._take(limiter, limiter.acquire(self._time_to_spare(_LIMITED, now)), now)
        if shedder is not None and self._still_needs(shedder):
            self._take(
                shedder, shedder.acquire(self._priority, self._time_to_spare(_OVERLOADED, now), now), now
            )
        if self._waiting is not None:
            return self._waiting[1]
        if self._has_waited:
            self.plan.statistics.record_wait(now - self._arrived_at)
        if self.refusal is None:
            self.is_admitted = True
            self._admitted_at = now
        else:
            self._release(now, False, False)
        return None

    def _still_needs(self, permits: Semaphore[Any]) -> bool:
        return self.refusal is None and self._waiting is None and permits not in self._held

    def _take(self, permits: Semaphore[Any], answer: bool | Ticket, now: float) -> None:
        if answer is True:
            self._held[permits] = permits.in_flight
        elif answer is False:
            self._refuse(_OVERLOADED if permits is self.plan.shedder else _LIMITED, now)
        else:
            self._waiting = (permits, answer)
            self._has_waited = True

    def _time_needed_after_a_wait(self) -> float:
        """A call that never queued is not second-guessed: its caller may know that it will be quick."""
        plan = self.plan
        return max(plan.min_time_remaining, plan.shedder.baseline(plan.method) if plan.shedder else 0.0)

    def _time_to_spare(self, limit: Reason, now: float) -> float:
        if self.plan.observed and limit in self.plan.observed:
            return 0.0  # A limit that is only observed may not delay a call either.
        return self._stated_deadline - now - self.plan.min_time_remaining

    def _leave_shedder(self, now: float) -> None:
        """For a stream, whose length is no latency and whose idle hours are no load."""
        if (shedder := self.plan.shedder) is not None and self._held.pop(shedder, None) is not None:
            shedder.release(now)

    def _release(self, now: float, succeeded: bool, was_late: bool) -> None:
        if self._waiting is not None:
            (permits, ticket), self._waiting = self._waiting, None
            if permits.redeem(ticket, now):
                permits.release(now)
        while self._held:
            permits, concurrency = self._held.popitem()
            sample = self._sample(permits, concurrency, now, succeeded, was_late)
            permits.release(now, sample, sample is not None and self._was_given_up)

    def _give_up(self, now: float) -> None:
        """The caller has gone, and the handler runs on."""
        if not self._was_given_up:
            self._was_given_up = True
            for permits, concurrency in list(self._held.items()):
                if (sample := self._sample(permits, concurrency, now, False, True)) is not None:
                    permits.give_up_on(sample, now)

    def _sample(
        self, permits: Semaphore[Any], concurrency: int, now: float, succeeded: bool, was_late: bool
    ) -> Sample | None:
        if (
            permits.adaptive is None
            or self.plan.streaming
            or not self.is_admitted
            or self.refusal is not None
        ):
            return None
        return self.plan.method, now - self._admitted_at, concurrency, succeeded, was_late

    def _refuse(self, reason: Reason, now: float) -> None:
        name = "would_reject" if reason in self.plan.observed else "rejected"
        if name == "rejected":
            self.refusal = Refusal(reason, self.plan.method)
        if not any(event.attributes["reason"] == reason for event in self._events):
            self._events += (Event(name, now, {"reason": reason.value}),)
