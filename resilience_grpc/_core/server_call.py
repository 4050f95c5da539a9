"""Every decision about one inbound call.

screen   on arrival: refuses at once if a limit is full, and takes nothing
admit    takes the permits, perhaps after a wait; from here `finish` or `abandon` must follow
start    the handler is about to run, and the deadline is known at last
finish   the handler has exited
abandon  the RPC is over, whether or not its handler ever ran
"""

import math
import threading

from grpc import StatusCode

from .._mechanisms.ticket import Ticket
from .._policy.values import Priority
from .events import CallRecord, Event
from .plans import ServerPlan
from .refusals import Reason, Refusal
from .request import FOREVER, Request
from .wire import Metadata, Pairs, Trailer, format_trailers, read_header, with_trailers

REFUSAL_CODE = StatusCode.RESOURCE_EXHAUSTED

# A caller can act on these. Any other code would be read as an answer about the caller's own request.
KEPT_CODES = frozenset({StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.RESOURCE_EXHAUSTED})


class ServerCall:
    refusal: Refusal | None = None
    is_admitted = False
    has_started = False
    _ticket: Ticket | None = None
    _holds_slot = False
    _finished = False
    _abandoned = False
    _on_a_thread = False

    def __init__(self, plan: ServerPlan, metadata: Metadata | None, now: float) -> None:
        self.plan = plan
        self._metadata = metadata
        self._arrived_at = now
        self._lock = threading.Lock()
        header = read_header(metadata)
        self.request = Request(header.attempt, header.sealed, _priority(plan, header.priority))

    def screen(self) -> None:
        if self.plan.limiter is not None and self.plan.limiter.is_full():
            self._refuse(Reason.CONCURRENCY_LIMIT)

    def admit(self, now: float) -> Ticket | None:
        """A ticket to wait on before asking again, or None once the call is admitted or has a `refusal`."""
        limiter = self.plan.limiter
        if self.refusal is not None:
            return None
        if limiter is not None:
            ticket, self._ticket = self._ticket, None
            slot = limiter.acquire(math.inf) if ticket is None else limiter.redeem(ticket)
            if isinstance(slot, Ticket):
                self._ticket = slot
                return slot
            if not slot:
                self._refuse(Reason.CONCURRENCY_LIMIT)
                return None
            self._holds_slot = True
        self.is_admitted = True
        return None

    def start(self, time_remaining: float | None, now: float) -> bool:
        """Whether the handler may run. If not, the call has a `refusal`."""
        self.has_started = True
        plan = self.plan
        passed_on = plan.timeout
        if time_remaining is not None and time_remaining < FOREVER:
            if time_remaining < plan.min_time_remaining and self.refusal is None:
                self._refuse(Reason.DEADLINE)
            # What is kept back lets a timeout further down return as a reply, with its trailers.
            margin = max(time_remaining * plan.margin.share, plan.margin.seconds)
            passed_on = min(passed_on, time_remaining - margin)
        self.request.deadline = now + passed_on
        return self.refusal is None

    def trailers(self, own: Metadata | None, failed: bool) -> Pairs | None:
        """The trailers to send in place of the handler's `own`, or None to leave those alone."""
        trailer = self.request.trailer(failed)
        if trailer is not None:
            return with_trailers(own, format_trailers(trailer))
        return with_trailers(own, ()) if own else None

    def answer_refusal(self, now: float) -> tuple[str, Pairs]:
        """The details and trailers to send with REFUSAL_CODE. Reports the refusal, so call it once."""
        assert self.refusal is not None
        self.finish(now)
        reason = self.refusal.reason.value
        events = [Event("rejected", now, {"reason": reason})]
        self.plan.observer.call_ended(
            CallRecord(
                "server",
                self.plan.method,
                None,
                self._arrived_at,
                now,
                REFUSAL_CODE,
                0,
                events,
                None,
                self._metadata,
            )
        )
        return self.refusal.details, format_trailers(Trailer(self.request.attempt, rejected=reason))

    def enter_thread(self) -> bool:
        """Marks work that the end of the RPC cannot stop. False if the RPC has already ended."""
        with self._lock:
            self._on_a_thread = not self._abandoned
            return self._on_a_thread

    def leave_thread(self, now: float) -> None:
        with self._lock:
            self._on_a_thread = False
            abandoned = self._abandoned
        if abandoned:
            self.finish(now)

    def abandon(self, now: float) -> None:
        if self._finished:
            return
        with self._lock:
            self._abandoned = True
            on_a_thread = self._on_a_thread
        self.request.cancel()
        if not on_a_thread:
            self.finish(now)

    def finish(self, now: float) -> None:
        with self._lock:
            if self._finished:
                return
            self._finished = True
        limiter = self.plan.limiter
        if limiter is not None and (self._holds_slot or (self._ticket and limiter.redeem(self._ticket))):
            limiter.release()

    def _refuse(self, reason: Reason) -> None:
        self.refusal = Refusal(reason, self.plan.method)


def _priority(plan: ServerPlan, asked: Priority | None) -> Priority:
    if asked is None:
        return plan.priority
    return asked if plan.trusts_priority else min(asked, plan.priority)
