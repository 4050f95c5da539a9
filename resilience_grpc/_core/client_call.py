"""Every decision about one outbound call.

A driver repeats `begin`, sends the attempt, and reports it to `finish`, until the call is `settled`.
Whatever happens it then calls `close`, which gives back anything still held. The rules:

- Nothing starts past the deadline, or once the request being served is cancelled.
- An attempt holds one breaker permit and one limiter permit, and nothing is held between attempts.
- The count starts at the inherited one, rises to whatever a reply reports, and bounds further attempts.
- Once the count below is unknown, further attempts are sealed. Under a sealed request there are none.

Not thread-safe: a driver makes one of these calls at a time.
"""

import math
from collections.abc import Callable
from contextvars import Context

from grpc import StatusCode

from .._mechanisms.backoff import full_jitter
from .._mechanisms.breaker import Permit, Verdict
from .._mechanisms.latency_gauge import Sample
from .._mechanisms.latency_tracker import LatencyTracker
from .._mechanisms.ticket import Ticket
from .._policy.values import Priority
from .attempt import Attempt, Reply
from .events import Attributes, CallRecord
from .journal import Journal
from .plans import ClientPlan
from .refusals import Reason, Refusal
from .request import FOREVER, chosen_priority, current_request
from .verdicts import judge
from .wire import STOP, Trailer, format_header, read_trailer

# A server may not park its caller for longer than this. Asked to, the caller stops retrying.
_LONGEST_PUSHBACK = 60.0


class ClientCall:
    # Class-level defaults, so that a healthy call pays only for what it changes.
    interrupt: Callable[[], object] | None = (
        None  # Set by a driver that can act on the request's cancellation.
    )
    journal: Journal | None = None
    context: Context | None = None
    settled = False
    attempts_made = 0
    _code = StatusCode.CANCELLED
    _count = 1
    _count_is_unknown = False
    _gave_up = False
    _stopped_by: Reason | None = None  # Set once nothing more may be sent.
    _retry_is_granted = False
    _retries_since_pushback = 0
    _waiting: tuple[Ticket, Permit | None] | None = None

    def __init__(self, plan: ClientPlan, timeout: float | None, now: float) -> None:
        self.plan = plan
        self.running: list[Attempt] = []
        self.started_at = now
        self.request = request = current_request.get()
        priority = chosen_priority.get()

        imposed = math.inf
        if timeout is not None and not timeout >= FOREVER:
            imposed = now + timeout if timeout > 0 else now
        if request is not None:
            imposed = min(imposed, request.deadline)
            self._count = request.attempt
            if request.sealed:
                self._stopped_by = Reason.SEALED
            if priority is None:
                priority = request.priority
            request.calls.add(self)
        self._priority = Priority.NORMAL if priority is None else priority
        self._imposed_deadline = imposed
        self.deadline = min(imposed, now + plan.timeout)

    @property
    def may_send_again(self) -> bool:
        return self._stopped_by is None and self._count < self.plan.max_attempts

    @property
    def is_unwanted(self) -> bool:
        return self.request is not None and self.request.cancelled

    def begin(self, now: float) -> Attempt | Ticket | Refusal:
        """The next attempt, a ticket to wait on before asking again, or the reason that there is none."""
        plan = self.plan
        limiter = plan.limiter
        permit = None
        has_slot = False
        if self._waiting is not None:
            permit, has_slot = self._stop_waiting(now)
            if not has_slot:
                return self._refuse(Reason.CONCURRENCY_LIMIT, now, permit)

        if now >= self.deadline:
            return self._refuse(Reason.DEADLINE, now, permit, has_slot)
        if self.request is not None and self.request.cancelled:
            return self._refuse(Reason.CANCELLED, now, permit, has_slot)
        if self.attempts_made and (objection := self._objection_to_sending_again(now)):
            return self._refuse(objection, now, permit, has_slot)

        breaker = plan.breaker
        if breaker is not None and (permit is None or not breaker.is_current(permit)):
            permit = breaker.admit(now)
            if permit is None:
                self._gave_up = True
                return self._refuse(Reason.CIRCUIT_OPEN, now, None, has_slot)
            if permit.transition is not None:
                self._journal().note_transition(permit.transition, now)

        if has_slot:
            return self._start(permit, now)
        if plan.throttler is not None and not plan.throttler.admit(self._priority, now):
            return self._refuse(Reason.THROTTLED, now, permit)
        if plan.rate_limiter is not None and plan.rate_limiter.take(now):
            return self._refuse(Reason.RATE_LIMIT, now, permit)
        if limiter is not None:
            # A hedge is optional work, so it does not queue.
            slot = limiter.acquire(0.0 if self.running else self.deadline - now)
            if slot is False:
                return self._refuse(Reason.CONCURRENCY_LIMIT, now, permit)
            if slot is not True:
                self._waiting = (slot, permit)
                return slot
        return self._start(permit, now)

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
        plan, code = self.plan, reply.code
        self._code = code
        trailer = None
        if reply.trailers or code is not StatusCode.OK:
            trailer = read_trailer(reply.trailers)
            self._learn_from(trailer, code)
        was_shed = (
            trailer is not None and trailer.rejected is not None and code is StatusCode.RESOURCE_EXHAUSTED
        )

        verdict = Verdict.IGNORED
        if plan.breaker is not None:
            verdict = judge(
                plan.breaker.settings,
                reply,
                was_shed=was_shed,
                was_rushed=code is StatusCode.DEADLINE_EXCEEDED and self._was_rushed(attempt),
                latency=None if plan.streaming else now - attempt.started_at,
            )
        if code is StatusCode.OK and plan.hedge_after is not None:
            self._sample_latency(now)
        if plan.throttler is not None and not reply.is_local and code is not StatusCode.CANCELLED:
            plan.throttler.record(
                self._priority, not was_shed and code not in plan.throttler.settings.codes, now
            )
        sample = None
        if attempt.concurrency and not plan.streaming:
            was_late = code is StatusCode.DEADLINE_EXCEEDED
            sample = Sample(
                plan.method, now - attempt.started_at, attempt.concurrency, code is StatusCode.OK, was_late
            )
        self._release(attempt, verdict, now, sample)

        if trailer is None or reply.is_local or not (was_shed or self._is_retryable(attempt, code, now)):
            self.settled = True
            return None
        if attempt.committed or not replayable or (plan.streaming and reply.has_headers):
            self._stopped_by = Reason.COMMITTED
        elif plan.idempotent is False and not was_shed:
            self._stopped_by = Reason.NOT_IDEMPOTENT
        return self._plan_retry(trailer.pushback, now)

    def close(self, now: float) -> None:
        """Call exactly once."""
        if not self.settled:
            self._code = StatusCode.CANCELLED
            self.settled = True
        if self._waiting is not None:
            self._give_back(*self._stop_waiting(now), now)
        while self.running:
            self._count_is_unknown = True
            self._release(self.running[-1], Verdict.IGNORED, now)
        request = self.request
        if request is not None:
            gave_up = self._gave_up and self._code is not StatusCode.OK
            if self._count > 1 or self._count_is_unknown or gave_up:
                request.report(self._count, self._count_is_unknown, gave_up)
            request.calls.discard(self)
        self.interrupt = None
        if self.journal is not None:
            plan, events = self.plan, self.journal.events
            self.journal.close(
                CallRecord(
                    "client",
                    plan.method,
                    plan.target,
                    self.started_at,
                    now,
                    self._code,
                    self.attempts_made,
                    events,
                    self.context,
                )
            )

    def _start(self, permit: Permit | None, now: float) -> Attempt:
        plan = self.plan
        if self.attempts_made:
            self._count += 1
            self._retry_is_granted = False
            if self.running:
                self._count_is_unknown = True
                self._note("hedge", now, {"attempt": self._count})
        elif plan.budget is not None:
            plan.budget.deposit(now)
        self.attempts_made += 1

        seconds = min(self.deadline - now, plan.attempt_timeout)
        timeout = None if seconds == math.inf else seconds
        header = None
        if self.request is not None or self._count > 1 or self._priority is not Priority.NORMAL:
            sealed = self._count_is_unknown or self._stopped_by is Reason.SEALED
            header = format_header(self._count, sealed, timeout, self._priority)
        attempt = Attempt(now, timeout, header, permit)
        if plan.limiter is not None and plan.limiter.adaptive is not None:
            attempt.concurrency = plan.limiter.in_flight
        self.running.append(attempt)
        return attempt

    def _learn_from(self, trailer: Trailer, code: StatusCode) -> None:
        if trailer.attempt is not None:
            self._count = max(self._count, trailer.attempt)
        failed = code is not StatusCode.OK
        if trailer.sealed or (failed and trailer.attempt is None and trailer.rejected is None):
            self._count_is_unknown = True
        if failed and trailer.pushback == STOP:
            self._gave_up = True
            self._stopped_by = Reason.PUSHBACK

    def _was_rushed(self, attempt: Attempt) -> bool:
        allowed = min(self.plan.timeout, self.plan.attempt_timeout)
        return self._imposed_deadline <= self.deadline and self.deadline - attempt.started_at < allowed / 2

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
            elif plan.breaker is not None and plan.breaker.will_refuse_at(now + delay):
                objection = Reason.CIRCUIT_OPEN
                self._gave_up = True
            else:
                objection = self._objection_from_budget(now)

        if objection is None:
            self._retry_is_granted = True
            self._note("retry", now, {"attempt": self._count + 1, "delay": delay, "code": self._code.name})
            return delay
        if plan.max_attempts > 1:
            self._note("retry_suppressed", now, {"reason": objection.value, "code": self._code.name})
        self.settled = not self.running
        return None

    def _objection_to_sending_again(self, now: float) -> Reason | None:
        return self._objection_to_count() or (
            None if self._retry_is_granted else self._objection_from_budget(now)
        )

    def _objection_to_count(self) -> Reason | None:
        if self._stopped_by is None and self._count >= self.plan.max_attempts:
            self._gave_up |= self.attempts_made > 1
            return Reason.MAX_ATTEMPTS
        return self._stopped_by

    def _objection_from_budget(self, now: float) -> Reason | None:
        if self.plan.budget is None or self.plan.budget.withdraw(now):
            return None
        self._gave_up = True
        return Reason.BUDGET

    def _refuse(self, reason: Reason, now: float, permit: Permit | None, has_slot: bool = False) -> Refusal:
        self._give_back(permit, has_slot, now)
        self._retry_is_granted = False
        self.settled = not self.running
        refusal = Refusal(reason, self.plan.method)
        if self.attempts_made:
            self._note("retry_suppressed", now, {"reason": reason.value})
        else:
            self._code = refusal.code
            self._note("rejected", now, {"reason": reason.value})
        return refusal

    def _stop_waiting(self, now: float) -> tuple[Permit | None, bool]:
        assert self._waiting is not None and self.plan.limiter is not None
        (ticket, permit), self._waiting = self._waiting, None
        return permit, self.plan.limiter.redeem(ticket, now)

    def _sample_latency(self, now: float) -> None:
        # The oldest attempt, even if it lost: leaving out the slow ones would drag the percentile down.
        if isinstance(self.plan.hedge_after, LatencyTracker):
            self.plan.hedge_after.record(now - self.running[0].started_at)

    def _release(self, attempt: Attempt, verdict: Verdict, now: float, sample: Sample | None = None) -> None:
        self.running.remove(attempt)
        if self.plan.limiter is not None:
            self.plan.limiter.release(now, sample)
        if attempt.permit is not None:
            self._settle(attempt.permit, verdict, now)

    def _give_back(self, permit: Permit | None, has_slot: bool, now: float) -> None:
        if has_slot and self.plan.limiter is not None:
            self.plan.limiter.release(now)
        if permit is not None:
            self._settle(permit, Verdict.IGNORED, now)

    def _settle(self, permit: Permit, verdict: Verdict, now: float) -> None:
        assert self.plan.breaker is not None
        if (transition := self.plan.breaker.settle(permit, verdict, now)) is not None:
            self._journal().note_transition(transition, now)

    def _note(self, name: str, now: float, attributes: Attributes) -> None:
        self._journal().note(name, now, attributes)

    def _journal(self) -> Journal:
        if self.journal is None:
            self.journal = Journal(self.plan)
        return self.journal
