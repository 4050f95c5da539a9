"""One try of a call."""

import math
from typing import Any

from grpc import StatusCode

from ..._mechanisms.breaker import OnChange
from ..._mechanisms.dependency import Dependency
from ..._mechanisms.overload.meter import was_in_time
from ..._mechanisms.statistics import Outcome
from ..._policy.values import Priority
from ..classify import LASTING_STREAM, Progress, Reply, Source, Verdict
from ..faults import InjectedFault, draw_fault
from .lease import Lease

# grpcio shows a message only to a reader. One who comes late gets this long to find that it is there.
_TIME_TO_READ = 0.25
_TIME_TO_WAKE = 0.02  # Even a reader who is ready can come this late, and a quick server is then there first.


class Attempt:
    committed = False  # Headers or a message have reached the caller, so no other can take its place.
    delivered = 0  # Messages of a response stream.
    awaited_since: float | None = None  # While the caller is waiting for the next.
    awaits_upload = is_unread = False  # Either way it is the caller who keeps it waiting.
    fault: InjectedFault | None = None  # In place of sending it, or before.
    later_fault: InjectedFault | None = None  # After some messages.
    cut_short: Reply | None = None  # How it ends, if this side has ended it.
    # These belong to whoever sends it.
    endpoint: Any = None
    handle: Any = None
    may_be_live = False  # On the wire, even once it has ended here: a cancellation cannot reach it.
    readers = 0
    is_stalled = False
    held_reply: Reply | None = None

    def __init__(
        self, lease: Lease, started_at: float, timeout: float | None, header: str | None, is_deferred: bool
    ) -> None:
        """`is_deferred`: it is sent after the caller has had control back."""
        self.lease, self.started_at, self.header, self.is_deferred = lease, started_at, header, is_deferred
        self.timeout = self.time_left = timeout  # The second is that at its sending.

    @property
    def limit_on_silence(self) -> tuple[str, float]:
        """The setting that applies to its next message, and its value."""
        plan = self.lease.plan
        is_first = not self.delivered and plan.first_message < math.inf
        return ("first_message", plan.first_message) if is_first else ("idle", plan.idle)

    def silent_at(self) -> float:
        """If no message comes. A caller who is not waiting is never cut."""
        setting, seconds = self.limit_on_silence
        if self.awaited_since is None:
            return math.inf
        if setting == "idle":
            return self.awaited_since + seconds
        return max(self.started_at + seconds, self.awaited_since + min(seconds, _TIME_TO_READ))

    def wait_for_first_message(self, now: float) -> float | None:
        """None if its reader came so late that the time says little of the server."""
        if self.awaited_since is None:
            return None
        waited, lateness = now - self.awaited_since, self.awaited_since - self.started_at
        if waited >= lateness:
            return lateness + waited
        return waited if lateness < _TIME_TO_WAKE else None

    def draw_fault(self, streams_responses: bool) -> InjectedFault | None:
        plan = self.lease.plan
        fault = draw_fault(plan.faults, plan.random)
        if fault is not None and fault.after_messages:
            self.later_fault = fault
        elif fault is not None:
            silence = self.limit_on_silence[1] if streams_responses else math.inf
            self.fault = fault.within(self.timeout, silence)
        return fault

    def postpone(self, now: float) -> None:
        """It is sent only now, after an injected delay."""
        self.fault, self.is_deferred, self.lease.was_disconnected = None, True, False
        if self.timeout is not None:
            self.time_left = self.started_at + self.timeout - now

    def commit(self, is_message: bool) -> None:
        self.committed |= is_message or self.lease.plan.headers_commit

    def progress(self, now: float) -> Progress:
        awaits_caller = self.awaits_upload or self.is_unread
        elapsed = now - self.started_at
        return Progress(self.timeout, elapsed, self.delivered > 0, awaits_caller, self.lease.was_disconnected)

    def work_done(self, reply: Reply, now: float) -> float:
        """As how many successful calls a stream counts that has ended so: one for each message or second.

        A watch with nothing to tell has done its work too, if it lasted until its connection went.
        """
        seconds = now - self.started_at
        has_lasted = reply.source is Source.LOST_CONNECTION and seconds >= LASTING_STREAM
        return max(self.delivered, seconds) if self.delivered or has_lasted else 0.0

    def end(
        self,
        verdict: Verdict,
        dependency: Dependency,
        code: StatusCode | None,
        priority: Priority,
        on_change: OnChange,
        now: float,
    ) -> None:
        """Tells the mechanisms that let it through. `dependency` is what it shows of the whole service."""
        plan, latency, in_time, succeeded = (
            self.lease.plan,
            now - self.started_at,
            None,
            code is StatusCode.OK,
        )
        if plan.throttler is not None and verdict.outcome not in (Outcome.CANCELLED, Outcome.LOCAL_ERROR):
            plan.throttler.record(priority, not verdict.is_refusal, now)
        if plan.service_time is not None and succeeded:
            plan.service_time.record(latency)
        if plan.limiter is not None and plan.limiter.adaptive is not None and code is not None:
            is_late = verdict.outcome is Outcome.TIMEOUT
            in_time = was_in_time(latency, self.timeout or math.inf, succeeded, is_late)
        self.lease.end(dependency, now, on_change, in_time)
