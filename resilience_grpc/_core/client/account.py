"""What an outbound call inherits from the request being served, and what it reports when it is over."""

import math
from collections.abc import Callable
from contextvars import Context
from typing import NamedTuple

from grpc import StatusCode

from ..._mechanisms.statistics import Outcome
from ..._policy.values import Priority
from ..context import FOREVER, RequestContext, chosen_priority, current_request
from ..events import Attributes, CallRecord, counted
from ..plans.plans import ClientPlan
from .journal import Journal

# Looking a member up on its enum is slow enough to show on a healthy call.
OK, SUCCEEDED, NORMAL = StatusCode.OK, Outcome.SUCCESS, Priority.NORMAL
_NEVER = math.inf
_LAST_WITH_LATENCY = Outcome.TIMEOUT


class Ending(NamedTuple):
    """How work ended, for a call that waited on it and sent nothing itself."""

    code: StatusCode
    outcome: Outcome
    count: int = 1  # type: ignore[assignment]
    count_is_unknown: bool = False
    gave_up: bool = False


class Account:
    # Class-level defaults, so that a healthy call pays only for what it changes.
    journal: Journal | None = None
    context: Context | None = None
    code = StatusCode.CANCELLED
    outcome = Outcome.CANCELLED
    attempts_made = 0
    # Set by a driver that can act on the request's cancellation.
    interrupt: Callable[[], object] | None = None
    # It works for other calls, which are counted in its place.
    is_shared = False
    _count_is_unknown = False
    _gave_up = False

    def __init__(self, plan: ClientPlan, timeout: float | None, now: float) -> None:
        self.plan = plan
        self.started_at = now
        self.request = request = current_request.get()
        imposed = _NEVER
        if timeout is not None and not timeout >= FOREVER:
            imposed = now + timeout if timeout > 0 else now
        if request is None:
            self.count, self.is_sealed, self.priority = 1, False, NORMAL
        else:
            self.count, self.is_sealed, self.priority = request.attempt, request.sealed, request.priority
            request.calls.add(self)
            if request.deadline < imposed:
                imposed = request.deadline
        if (priority := chosen_priority.get()) is not None:
            self.priority = priority
        allowed, self._imposed_deadline = now + plan.timeout, imposed
        self.deadline = allowed if allowed < imposed else imposed

    @property
    def is_unwanted(self) -> bool:
        return self.request is not None and self.request.cancelled

    def ending(self) -> Ending:
        return Ending(self.code, self.outcome, self.count, self._count_is_unknown, self._gave_up)

    def adopt(self, ending: Ending) -> None:
        self.code, self.outcome, count, self._count_is_unknown, self._gave_up = ending
        self.count = max(self.count, count)

    def note(self, name: str, now: float, attributes: Attributes) -> None:
        self._journal().note(name, now, attributes)

    def note_rescue(self, step: str, now: float) -> None:
        self.note("fallback", now, {"step": step, "code": self.code.name})
        self.code = OK

    def report(self, now: float) -> None:
        """Call exactly once. A journal, if there is one, is then ready to publish."""
        plan, outcome = self.plan, self.outcome
        if self.request is not None:
            self._leave_request(self.request)
        self.interrupt = None

        if self.is_shared:
            plan.statistics.record_attempts(self.attempts_made)
        elif plan.streaming or outcome > _LAST_WITH_LATENCY:
            plan.statistics.record(outcome, None, self.attempts_made, now)
        else:
            latency = now - self.started_at
            if latency >= plan.slow_call and outcome is SUCCEEDED:
                outcome = Outcome.SLOW_SUCCESS
            plan.statistics.record(outcome, latency, self.attempts_made, now)

        if self.journal is not None:
            events = self.journal.events
            plan.statistics.record_events(map(counted, events), now)
            times = self.started_at, now
            self.journal.close(
                CallRecord(
                    "client",
                    plan.method,
                    plan.target,
                    *times,
                    self.code,
                    self.attempts_made,
                    events,
                    self.context,
                )
            )

    def _leave_request(self, request: RequestContext) -> None:
        gave_up = self._gave_up and self.code is not OK
        if self.count > 1 or self._count_is_unknown or gave_up:
            request.report(self.count, self._count_is_unknown, gave_up)
        request.calls.discard(self)
        self.interrupt = None

    def _journal(self) -> Journal:
        if self.journal is None:
            self.journal = Journal(self.plan)
        return self.journal
