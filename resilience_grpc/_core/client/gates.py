"""An attempt's way past the health check, the breaker, the throttle and the limits, in that order."""

from ..._mechanisms.breaker import Permit, Verdict
from ..._mechanisms.ticket import Ticket
from ..refusals import Reason
from .account import Account


class Gates(Account):
    """What has been taken so far is kept here, until an attempt takes it over or `_give_back` returns it."""

    _permit: Permit | None = None
    _has_slot = False
    _waiting: tuple[Ticket, float] | None = None

    def _pass_gates(self, now: float, may_wait: bool) -> Ticket | Reason | None:
        """None once through. A ticket means to wait on it, call `_stop_waiting`, and ask again."""
        plan = self.plan
        breaker = plan.breaker
        if plan.health is not None and plan.is_held_open(now):
            if self._enforces(Reason.CIRCUIT_OPEN, now):
                return Reason.CIRCUIT_OPEN
        elif breaker is not None and (self._permit is None or not breaker.is_current(self._permit)):
            self._permit = permit = breaker.admit(now)
            if permit is None:
                if self._enforces(Reason.CIRCUIT_OPEN, now):
                    return Reason.CIRCUIT_OPEN
            elif permit.transition is not None:
                self._journal().note_transition(permit.transition, now)
        if self._has_slot:
            return None

        throttler, rate_limiter, limiter = plan.throttler, plan.rate_limiter, plan.limiter
        is_throttled = throttler is not None and not throttler.admit(self.priority, now)
        if is_throttled and self._enforces(Reason.THROTTLED, now):
            return Reason.THROTTLED
        if rate_limiter is not None and rate_limiter.take(now) and self._enforces(Reason.RATE_LIMIT, now):
            return Reason.RATE_LIMIT
        if limiter is None:
            return None
        if plan.observed and Reason.CONCURRENCY_LIMIT in plan.observed:
            may_wait = False
        slot = limiter.acquire(self.deadline - now if may_wait else 0.0)
        if slot is True:
            self._has_slot = True
            return None
        if slot is False:
            return Reason.CONCURRENCY_LIMIT if self._enforces(Reason.CONCURRENCY_LIMIT, now) else None
        self._waiting = (slot, now)
        return slot

    def _enforces(self, reason: Reason, now: float) -> bool:
        if reason not in self.plan.observed:
            return True
        self.note("would_reject", now, {"reason": reason.value})
        return False

    def _will_be_open_at(self, when: float) -> bool:
        plan = self.plan
        is_open = plan.is_held_open(when) or (plan.breaker is not None and plan.breaker.will_refuse_at(when))
        return is_open and Reason.CIRCUIT_OPEN not in plan.observed

    def _stop_waiting(self, now: float) -> bool:
        assert self._waiting is not None and self.plan.limiter is not None
        (ticket, since), self._waiting = self._waiting, None
        self._has_slot = self.plan.limiter.redeem(ticket, now)
        self.plan.statistics.record_wait(now - since)
        return self._has_slot

    def _give_back(self, now: float) -> None:
        if self._has_slot and self.plan.limiter is not None:
            self.plan.limiter.release(now)
        if self._permit is not None:
            self._settle(self._permit, Verdict.IGNORED, now)
        self._permit, self._has_slot = None, False

    def _settle(self, permit: Permit, verdict: Verdict, now: float) -> None:
        assert self.plan.breaker is not None
        if (transition := self.plan.breaker.settle(permit, verdict, now)) is not None:
            self._journal().note_transition(transition, now)
