"""Every decision about the attempts of one outbound call.

A driver repeats `begin`, sends the attempt, and reports it to `finish`, until the call is `settled`.
Whatever happens it then calls `close`, which gives back anything still held. The rules:

- Nothing starts past the deadline, or once the request being served is cancelled.
- An attempt holds one breaker permit and one limiter permit, and nothing is held between attempts.
- The count starts at the inherited one, rises to whatever a reply reports, and bounds further attempts.
- Once the count below is unknown, further attempts are sealed. Under a sealed request there are none.

Not thread-safe: a driver makes one of these calls at a time.
"""

import math

from grpc import StatusCode

from ..._mechanisms.backoff import full_jitter
from ..._mechanisms.breaker import Verdict
from ..._mechanisms.latency_tracker import LatencyTracker
from ..._mechanisms.statistics import Outcome
from ..._mechanisms.ticket import Ticket
from ..classify import judge, outcome_of
from ..refusals import Reason, Refusal
from ..wire import STOP, Trailer, format_header, read_trailer
from .account import NORMAL, OK, SUCCEEDED
from .attempt import Attempt, Reply
from .gates import Gates

# A server may not park its caller for longer than this. Asked to, the caller stops retrying.
_LONGEST_PUSHBACK = 60.0
_HEALTHY = Verdict.SUCCESS
_NEVER = math.inf


class ClientCall(Gates):
    running: tuple[Attempt, ...] = ()
    settled = False
    # False if the caller's answer depends on more than these attempts. Whoever says so calls `report`.
    reports_itself = True
    _stopped_by: Reason | None = None  # Set once nothing more may be sent.
    _retry_is_granted = False
    _retries_since_pushback = 0

    @property
    def may_send_again(self) -> bool:
        return self.count < self.plan.max_attempts and self._stopped_by is None and not self.is_sealed

    def begin(self, now: float) -> Attempt | Ticket | Refusal:
        """The next attempt, a ticket to wait on before asking again, or the reason that there is none."""
        if self._waiting is not None and not self._stop_waiting(now):
            return self._refuse(Reason.CONCURRENCY_LIMIT, now)
        if now >= self.deadline:
            return self._refuse(Reason.DEADLINE, now)
        if self.request is not None and self.request.cancelled:
            return self._refuse(Reason.CANCELLED, now)
        if self.attempts_made and (objection := self._objection_to_sending_again(now)):
            return self._refuse(objection, now)
        # A hedge is optional work, so it does not queue.
        obstacle = self._pass_gates(now, not self.running)
        if obstacle is None:
            return self._start(now)
        return obstacle if isinstance(obstacle, Ticket) else self._refuse(obstacle, now)

    def hedge_delay(self) -> float | None:
        """How long the attempt just begun runs alone before `begin` is asked for another."""
        after = self.plan.hedge_after
        if after is None or not self.may_send_again:
            return None
        return after.value if isinstance(after, LatencyTracker) else after

    def commit(self, attempt: Attempt, now: float) -> None:
        """Part of the attempt's response has reached the caller, so no other can take its place."""
        attempt.committed = True
        # A stream may last for hours, and the breaker cannot wait that long for its probe.
        if attempt.permit is not None and attempt.permit.is_probe:
            self._settle(attempt.permit, Verdict.SUCCESS, now)
            attempt.permit = None

    def finish(self, attempt: Attempt, reply: Reply, now: float, replayable: bool = True) -> float | None:
        """The wait before the next `begin`, if there is to be one. If not, see `settled`."""
        plan = self.plan
        self.code = reply.code
        if reply.code is not OK:
            return self._finish_failed(attempt, reply, now, replayable)
        if reply.trailers:
            self._learn_from(read_trailer(reply.trailers))
        if isinstance(plan.hedge_after, LatencyTracker):
            # The oldest attempt, even if it lost: leaving out the slow ones would drag the percentile down.
            plan.hedge_after.record(now - self.running[0].started_at)
        if plan.throttler is not None:
            plan.throttler.record(self.priority, True, now)
        is_slow = now - attempt.started_at >= plan.slow_call
        self._release(attempt, Verdict.FAILURE if is_slow else _HEALTHY, now, self.code)
        self.outcome, self.settled = SUCCEEDED, True
        return None

    def expire(self, now: float) -> None:
        """The callers that it worked for have run out of time. That is a timeout, not a cancellation."""
        self.deadline = self._imposed_deadline = now
        self.code, self.outcome, self.settled = StatusCode.DEADLINE_EXCEEDED, Outcome.TIMEOUT, True
        for attempt in self.running:
            self._weigh(attempt, Reply(self.code), False, now)

    def close(self, now: float) -> None:
        """Call exactly once."""
        if not self.settled:
            self.code, self.outcome, self.settled = StatusCode.CANCELLED, Outcome.CANCELLED, True
        if self._waiting is not None:
            self._stop_waiting(now)
            self._give_back(now)
        for attempt in self.running:
            self._count_is_unknown = True
            self._release(attempt, Verdict.IGNORED, now, None)
        if self.reports_itself:
            self.report(now)

    def _start(self, now: float) -> Attempt:
        plan = self.plan
        if self.attempts_made:
            self.count += 1
            self._retry_is_granted = False
            if self.running:
                self._count_is_unknown = True
                self.note("hedge", now, {"attempt": self.count})
        elif plan.budget is not None:
            plan.budget.deposit(now)
        return self._new_attempt(now)

    def _new_attempt(self, now: float) -> Attempt:
        attempt = Attempt(now, *self._terms(now), self._permit, self.plan.limiter if self._has_slot else None)
        self._permit, self._has_slot = None, False
        self.attempts_made += 1
        self.running += (attempt,)
        return attempt

    def _terms(self, now: float) -> tuple[float | None, str | None]:
        """The timeout and header of an attempt that starts now."""
        seconds = self.deadline - now
        if self.plan.attempt_timeout < seconds:
            seconds = self.plan.attempt_timeout
        timeout = None if seconds == _NEVER else seconds
        if self.request is None and self.count == 1 and self.priority is NORMAL:
            return timeout, None
        return timeout, format_header(
            self.count, self._count_is_unknown or self.is_sealed, timeout, self.priority
        )

    def _finish_failed(self, attempt: Attempt, reply: Reply, now: float, replayable: bool) -> float | None:
        plan, trailer = self.plan, read_trailer(reply.trailers)
        self._learn_from(trailer)
        if trailer.attempt is None and trailer.rejected is None:
            self._count_is_unknown = True
        if trailer.pushback == STOP:
            self._gave_up = True
            self._stopped_by = Reason.PUSHBACK
        was_shed = trailer.tells_of_shed(reply.code)
        self.outcome = outcome_of(reply, was_shed, plan.failure_codes)
        self._weigh(attempt, reply, was_shed, now)

        if reply.is_local or not (was_shed or self._is_retryable(attempt, reply.code, now)):
            self.settled = True
            return None
        if attempt.committed or not replayable or (plan.streaming and reply.has_headers):
            self._stopped_by = Reason.COMMITTED
        elif plan.idempotent is False and not was_shed:
            self._stopped_by = Reason.NOT_IDEMPOTENT
        return self._plan_retry(trailer.pushback, now)

    def _weigh(self, attempt: Attempt, reply: Reply, was_shed: bool, now: float) -> None:
        """Tells the throttle, the breaker and the limiter of an attempt that failed."""
        plan, throttler = self.plan, self.plan.throttler
        if throttler is not None and not reply.is_local and reply.code is not StatusCode.CANCELLED:
            throttler.record(self.priority, not was_shed and reply.code not in throttler.settings.codes, now)
        allowed = min(plan.timeout, plan.attempt_timeout)
        verdict = judge(
            reply,
            plan.failure_codes,
            was_shed=was_shed,
            was_slow=now - attempt.started_at >= plan.slow_call,
            was_rushed=self._imposed_deadline <= self.deadline < attempt.started_at + allowed / 2,
        )
        self._release(attempt, verdict, now, reply.code)

    def _learn_from(self, trailer: Trailer) -> None:
        self.count = max(self.count, trailer.attempt or 1)
        self._count_is_unknown |= trailer.sealed

    def _is_retryable(self, attempt: Attempt, code: StatusCode, now: float) -> bool:
        if code in self.plan.retry_codes:
            return True
        # The attempt's own timeout, which comes back early by the margins of the hops below.
        return (
            code is StatusCode.DEADLINE_EXCEEDED and now - attempt.started_at >= self.plan.attempt_timeout / 2
        )

    def _plan_retry(self, pushback: float | None, now: float) -> float | None:
        plan = self.plan
        if self._retry_is_granted:
            return None  # Another hedge failed first, and its successor is already due.
        if pushback is not None:
            delay, self._retries_since_pushback = pushback, 0
        elif plan.backoff is not None:
            delay = full_jitter(plan.backoff, self._retries_since_pushback, plan.random())
            self._retries_since_pushback += 1
        else:
            delay = 0.0

        # Every objection is heard before the wait, so that no call sleeps only to fail.
        objection = self._objection_to_count()
        if objection is None:
            if now + delay >= self.deadline:
                objection = Reason.DEADLINE
            elif pushback is not None and pushback > _LONGEST_PUSHBACK:
                objection = self._stopped_by = Reason.PUSHBACK
            elif self.is_unwanted:
                objection = Reason.CANCELLED
            elif self._will_be_open_at(now + delay):
                objection = Reason.CIRCUIT_OPEN
                self._gave_up = True
            else:
                objection = self._objection_from_budget(now)

        if objection is None:
            self._retry_is_granted = True
            self.note("retry", now, {"attempt": self.count + 1, "delay": delay, "code": self.code.name})
            return delay
        if plan.max_attempts > 1:
            self.note("retry_suppressed", now, {"reason": objection.value, "code": self.code.name})
        self.settled = not self.running
        return None

    def _objection_to_sending_again(self, now: float) -> Reason | None:
        return self._objection_to_count() or (
            None if self._retry_is_granted else self._objection_from_budget(now)
        )

    def _objection_to_count(self) -> Reason | None:
        if self._stopped_by is not None or self.is_sealed:
            return self._stopped_by or Reason.SEALED
        if self.count >= self.plan.max_attempts:
            self._gave_up |= self.attempts_made > 1
            return Reason.MAX_ATTEMPTS
        return None

    def _objection_from_budget(self, now: float) -> Reason | None:
        if self.plan.budget is None or self.plan.budget.withdraw(now):
            return None
        self._gave_up = True
        return Reason.BUDGET

    def _refuse(self, reason: Reason, now: float) -> Refusal:
        self._give_back(now)
        self._gave_up |= reason is Reason.CIRCUIT_OPEN
        self._retry_is_granted = False
        self.settled = not self.running
        refusal = Refusal(reason, self.plan.method)
        if self.attempts_made:
            self.note("retry_suppressed", now, {"reason": reason.value})
        else:
            self.code, self.outcome = refusal.code, refusal.outcome
            self.note("rejected", now, {"reason": reason.value})
        return refusal

    def _release(self, attempt: Attempt, verdict: Verdict, now: float, code: StatusCode | None) -> None:
        running = self.running
        self.running = () if len(running) == 1 else tuple(each for each in running if each is not attempt)
        if (limiter := attempt.limiter) is not None:
            sample = None
            if limiter.adaptive is not None and code is not None and not self.plan.streaming:
                latency, was_late = now - attempt.started_at, code is StatusCode.DEADLINE_EXCEEDED
                sample = self.plan.method, latency, attempt.concurrency, code is OK, was_late
            limiter.release(now, sample)
        if attempt.permit is not None:
            self._settle(attempt.permit, verdict, now)
