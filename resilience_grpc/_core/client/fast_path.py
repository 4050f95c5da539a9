"""A short way through for the usual call: one attempt that nothing opposes, and that succeeds in good time.

It decides nothing. It only sees that there is nothing to decide, and skips the bookkeeping that further
attempts would need. At the first sign of anything else, a driver runs it as the `ClientCall` that it is.
"""

from ..._mechanisms.ticket import Ticket
from ..refusals import Refusal
from .account import SUCCEEDED
from .attempt import Attempt
from .call import ClientCall


class PlainCall(ClientCall):
    """Only for a plan that `is_fast`."""

    is_under_way = False

    def set_out(self) -> tuple[float | None, str | None] | None:
        """The timeout and header of an attempt to send now. None leaves the call to a driver."""
        plan, now, request = self.plan, self.started_at, self.request
        breaker, limiter, permit = plan.breaker, plan.limiter, None
        if now >= self.deadline or (request is not None and request.cancelled):
            return None
        if breaker is not None and (permit := breaker.free_pass) is None:
            return None
        if limiter is not None and not limiter.acquire(0.0):
            return None
        self._permit, self.is_under_way = permit, True
        if plan.budget is not None:
            plan.budget.deposit(now)
        return self._terms(now)

    def succeed(self, now: float) -> bool:
        """For a reply with no trailers. True ends the call, and False leaves it to a driver."""
        plan, permit, latency = self.plan, self._permit, now - self.started_at
        if latency >= plan.slow_call or not self.is_under_way:
            return False
        if permit is not None and not plan.breaker.settle_if_calm(permit, now):  # type: ignore[union-attr]
            return False
        self.is_under_way = False
        if plan.limiter is not None:
            plan.limiter.release(now)
        if self.request is not None:
            self._leave_request(self.request)
        plan.statistics.record(SUCCEEDED, latency, 1, now)
        return True

    def begin(self, now: float) -> Attempt | Ticket | Refusal:
        """The driver is given the attempt that is under way, and must not send it again."""
        if not self.is_under_way:
            return super().begin(now)
        self.is_under_way, self._has_slot = False, True
        return self._new_attempt(self.started_at)
