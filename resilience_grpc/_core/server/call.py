"""One inbound call: an RPC, an HTTP request or a `request` block. Every change of its state is in this file.

    ARRIVED -> QUEUED -> ADMITTED -> RUNNING -> STREAMING -> DONE

    ARRIVED    It holds no permit. If a limit is plainly full, it has been refused already.
    QUEUED     It waits for a permit, and holds those that come before.
    ADMITTED   It holds every permit, and may still have to wait for a thread.
    RUNNING    Its handler has the call, or an injected fault does.
    STREAMING  Part of its response has gone out, so its caller can no longer retry it.
    DONE       Everything has been given back, and the call has been counted.

- A driver asks `next` until the answer is not `Wait`. After `Respond` the call is DONE, and only that reply
  is left to send. After `RUN`, whoever runs the handler must `close` the call when the handler exits.
- States only advance, and any may be skipped. `close` may be called in any state, any number of times.
- When the caller leaves, a call that waits is dropped. One whose handler is at work keeps its permits, since
  that work goes on.

`leave` and `close` may come from another thread. They need no lock, because under the GIL no thread can come
between a test of `state` and the assignment that follows it.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from grpc import StatusCode

from ..._mechanisms.statistics import Outcome
from ..._mechanisms.ticket import Ticket
from ..._policy.schema import FAILURE_CODES
from ..._policy.values import RANKS
from ..baggage import header_in
from ..classify import outcome_of
from ..context import FOREVER, RequestContext
from ..events import CallEvent, CallRecord, counted
from ..faults import InjectedFault, draw_fault
from ..plans.plans import ServerPlan
from ..scheduler import Scheduler
from ..wire import Metadata, Pairs, Trailer, format_trailers, read_header, with_trailers
from .admission import Admission

# A caller can act on these. Any other code would be read as an answer about the caller's own request.
KEPT_CODES = frozenset({StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.RESOURCE_EXHAUSTED})

# A caller that times out cancels, and its deadline comes a little before the server's.
_NEARLY_ALL = 0.9
# An HTTP response that ends this soon after it began was only sent in parts, and has a latency.
_MOMENT = 0.05


class ServerState(IntEnum):
    ARRIVED = 0
    QUEUED = 1
    ADMITTED = 2
    RUNNING = 3
    STREAMING = 4
    DONE = 5


# Looking a member up on its enum is slow enough to show on a healthy call.
ARRIVED, QUEUED, ADMITTED, RUNNING, STREAMING, DONE = ServerState
_OK, _SUCCEEDED = StatusCode.OK, Outcome.SUCCESS


class Wait(NamedTuple):
    """Ask again once the ticket is decided, or its patience is over."""

    ticket: Ticket


class Respond(NamedTuple):
    """The reply to send in place of the handler's. Its trailers have still to pass through `trailers`."""

    code: StatusCode
    details: str
    trailers: Pairs = ()


class Run:
    """Go on to the handler."""


RUN = Run()
Step = Wait | Respond | Run
_ENDED = Respond(StatusCode.CANCELLED, "The call has ended")


class ServerCall:
    # Class-level defaults, so that a healthy call pays only for what it changes.
    state = ARRIVED
    has_caller_left = False
    read_headers: Callable[[], Metadata] | None = None  # For its span, if `metadata` was not all of them.
    _is_paused = False
    _streaming_since = _relayed_deadline = math.inf
    _messages_to_fault = 0
    _reply = _ENDED
    _fault: InjectedFault | None = None
    _ticket: Ticket | None = None

    def __init__(self, plan: ServerPlan, metadata: Metadata | None, now: float, waited: float = 0.0) -> None:
        """It may have `waited` already, in a queue that we could not see."""
        if plan.tenant_keys:
            plan = plan.for_tenant(metadata, now)
        self.plan, self._metadata, self.arrived_at = plan, metadata, now - waited
        attempt, sealed, timeout, asked, retried, rank = read_header(metadata)
        if plan.baggage_clock and (relayed := header_in(metadata, plan.baggage_clock())) is not None:
            attempt, sealed, timeout = relayed.attempt, relayed.sealed or sealed, relayed.timeout
            self._relayed_deadline = math.inf if timeout is None else now + timeout
        priority = plan.priority if asked is None else plan.granted(asked)
        request = RequestContext(
            attempt, sealed, priority, int(plan.random() * RANKS) if rank is None else rank
        )
        request.finish_within = plan.finish_within
        if retried:
            request.was_retried_by_proxy = True
        self.request = request
        # grpcio shows the real deadline only later.
        self.admission = Admission(plan, request, math.inf if timeout is None else self.arrived_at + timeout)
        self.admission.screen(metadata, rank is not None, now)

    @property
    def is_stream(self) -> bool:
        return self.request.is_streaming

    def learn_deadline(self, time_remaining: float | None, now: float) -> None:
        has_deadline = time_remaining is not None and time_remaining < FOREVER
        self.admission.deadline = now + time_remaining if has_deadline else math.inf  # type: ignore[operator]
        if self._relayed_deadline < self.admission.deadline:
            self.admission.deadline = self._relayed_deadline

    def next(self, now: float, timers: Scheduler | None = None, has_worker: bool = True) -> Step:
        """Without a worker to run it, RUN leaves the call ADMITTED, and the worker asks again.

        A driver that holds a thread has no `timers`, and its call does not wait for the CPU.
        """
        admission = self.admission
        if self.state < ADMITTED and not self.has_caller_left:
            self._ticket = ticket = admission.admit(now, timers)
            if self.state is DONE:  # Closed meanwhile, before the permits were taken.
                admission.end(now)
            elif ticket is not None:
                self.state = QUEUED
                return Wait(ticket)
            elif admission.refusal is None:
                self.state = ADMITTED
        if self.state is ADMITTED and has_worker:
            self.state = RUNNING
            self._start(now)
        fault = None if self._messages_to_fault else self._fault
        if fault is not None and fault.delay and self.state is not DONE:
            fault = fault.within(admission.deadline - now)
            self._fault, self._ticket = fault._replace(delay=0.0), Ticket(self.request, fault.time_to_wait())
            return Wait(self._ticket)
        if admission.refusal is not None:
            self._respond(Respond(StatusCode.RESOURCE_EXHAUSTED, admission.refusal.details), now)
        elif self.has_caller_left:
            self._respond(_ENDED, now)
        elif fault is not None and fault.code is not None:
            self._respond(Respond(fault.code, fault.details, fault.trailers), now)
        return self._reply if self.state is DONE else RUN

    def send_message(self, now: float) -> bool:
        """For each message of an RPC's response stream. If True, ask `next` once it has been sent."""
        self.request.start_fresh_count()
        if self.state is RUNNING:
            self.state = STREAMING
            self.admission.note_outcome(now, succeeded=True, has_caller_left=False)
        if not self._messages_to_fault:
            return False
        self._messages_to_fault -= 1
        return not self._messages_to_fault

    def begin_stream(self, now: float, code: StatusCode, has_length: bool) -> None:
        """For each part of an HTTP response that has more to come. Nothing told of that on arrival.

        A response of unknown length may last for ever. Otherwise each part has the route's timeout anew,
        so that a slow reader cannot use it up.
        """
        request = self.request
        request.deadline = now + self.plan.timeout if has_length else math.inf
        request.start_fresh_count()
        if self.state is RUNNING:
            self.state, self._streaming_since, request.is_streaming = STREAMING, now, True
            self.admission.begin_stream(now, code is _OK)

    def pause(self, now: float) -> None:
        """The handler has returned for now, and may never be resumed."""
        # Each side sets its flag before it reads the other's, so at least one of them closes the call.
        self._is_paused = True
        if self.has_caller_left:
            self.close(StatusCode.CANCELLED, now)

    def resume(self) -> bool:
        """False if the caller has left. Either way `pause` or `close` must follow."""
        self._is_paused = False
        return not self.has_caller_left

    def leave(self, now: float) -> None:
        """The caller has gone, or the RPC is over for some other reason."""
        if self.state is DONE or self.has_caller_left:
            return
        self.has_caller_left = True
        self.request.cancel()
        if self.state < RUNNING or self._is_paused:
            self.close(StatusCode.CANCELLED, now)
        else:
            self.admission.note_outcome(now, succeeded=False, has_caller_left=True)
        self.stop_waiting()

    def stop_waiting(self) -> None:
        """Its driver asks `next` now, and a call that has no permit yet is refused."""
        if self._ticket is not None:
            self._ticket.notify()

    def close(self, code: StatusCode, now: float) -> None:
        if self.state is DONE:
            return
        self.state = DONE
        plan, admission, request = self.plan, self.admission, self.request
        request.is_over, request.task = True, None
        plan.statistics.open.pop(self, None)
        admission.end(now, code is _OK, self.has_caller_left)
        if admission.refusal is not None:
            code = StatusCode.RESOURCE_EXHAUSTED
        outcome = _SUCCEEDED if code is _OK and not self.has_caller_left else self._outcome_of(code, now)
        seconds = now - self.arrived_at
        has_latency = not (plan.streaming or admission.refusal or now > self._streaming_since + _MOMENT)
        plan.statistics.record(outcome, seconds if has_latency else None, 0, now)
        if plan.streaming and code is _OK and outcome is _SUCCEEDED:
            plan.statistics.record_stream(seconds)
        if admission.events:
            self._report(code, now)

    def trailers(self, own: Metadata | None, failed: bool) -> Pairs | None:
        """The trailers to send in place of the handler's `own`, or None to leave those alone."""
        request, admission = self.request, self.admission
        if (refusal := admission.refusal) is not None:
            retried = request.was_retried_by_proxy
            reason, wait = refusal.reason.value, admission.retry_after
            trailer: Trailer | None = Trailer(
                request.attempt, retried, reason, wait, retried=retried, limit=refusal.limit, by=refusal.by
            )
        else:
            trailer = request.trailer(failed)
        if (admit := admission.admitted_ranks()) is not None:
            trailer = (trailer or Trailer(request.attempt))._replace(admit=admit)
        if trailer is not None:
            return with_trailers(own, format_trailers(trailer))
        return with_trailers(own, ()) if own else None

    def _start(self, now: float) -> None:
        plan, deadline = self.plan, self.admission.deadline
        plan.statistics.open[self] = self.arrived_at
        if self.state is DONE:  # Closed a moment ago, on another thread.
            plan.statistics.open.pop(self, None)
        self.request.deadline = now + plan.time_for_calls(deadline - now)
        self.admission.start(now)
        if plan.faults and not self.admission.refusal and (fault := draw_fault(plan.faults, plan.random)):
            self.admission.events += (CallEvent("fault", now, fault.attributes),)
            self._fault, self._messages_to_fault = fault, fault.after_messages

    def _respond(self, reply: Respond, now: float) -> None:
        if self.state is not DONE:
            self._reply = reply
            self.close(reply.code, now)

    def _outcome_of(self, code: StatusCode, now: float) -> Outcome:
        if self.admission.refusal is not None:
            return Outcome.REJECTED
        if self.has_caller_left:
            is_late = now - self.arrived_at >= _NEARLY_ALL * (self.admission.deadline - self.arrived_at)
            code = StatusCode.DEADLINE_EXCEEDED if is_late else StatusCode.CANCELLED
        return outcome_of(code, FAILURE_CODES)

    def _report(self, code: StatusCode, now: float) -> None:
        plan, events = self.plan, list(self.admission.events)
        plan.statistics.record_events(map(counted, events), plan.tenant_label(self._metadata), now)
        metadata = self._metadata if self.read_headers is None else self.read_headers()
        times = self.arrived_at, now
        plan.observer.call_ended(
            CallRecord("server", plan.method, None, *times, code, 0, events, None, metadata, plan.is_grpc)
        )
