"""What a handler's calls inherit from its request, and what they report back to it.

On bare grpcio a handler runs to its end when its caller leaves, and programs rely on that: they charge and
then record, or lock and then unlock. So only work that has changed nothing is cut short.

                               It has only read              It may have written
    Its caller leaves          Reads end; writes are sent    Nothing is cancelled
    A call begins in time      It inherits the deadline      The same
    A call begins too late     It is refused                 It has until `finish_within` after the deadline,
                                                             unless its method has just failed

A handler that is cleaning up counts as having written, and may call a method that has failed once more. A
streaming handler's response streams always end with its caller. Once the caller has left or the deadline has
passed, no call is retried or hedged.
"""

import math
import sys
from collections.abc import Callable, Hashable
from contextvars import Context, ContextVar, copy_context
from typing import Any, Protocol

import grpc

from .._policy.values import Priority
from .refusals import causes_of
from .wire import STOP, Trailer

# grpcio reports "no deadline" as about 9.2e18 s, and fails a call that is given 1e10 or more.
FOREVER = 1e9
_MOST_FAILURES = 1000


class OutboundCall(Protocol):
    interrupt: Callable[[], object] | None
    streams_responses: bool

    @property
    def is_read(self) -> bool: ...

    @property
    def destination(self) -> Hashable: ...

    @property
    def is_stream(self) -> bool: ...

    @property
    def is_unwanted(self) -> bool: ...

    @property
    def awaits_retry(self) -> bool: ...

    @property
    def may_have_side_effects(self) -> bool: ...


class Work(Protocol):
    """An asyncio task, or the like of one on a thread."""

    def done(self) -> bool: ...

    def cancelling(self) -> int: ...


class RequestContext:
    """Shared by every thread and task that works for one inbound call."""

    # Class-level defaults, so that a healthy request pays only for what it changes.
    deadline = math.inf
    finish_within = 0.0
    cancelled = is_detached = is_streaming = may_have_written = False
    is_over = False  # Its handler has exited, so later calls inherit nothing.
    was_cut_short = False  # One of its calls has been ended or refused because its caller had left.
    was_retried_by_proxy = False
    has_side_effects = False
    task: Work | None = None  # That of an async handler, while it runs.
    http_plan: Any = None  # That of the HTTP middleware which has admitted it.
    # When the last failed call to each destination began. `client/repeats.py` keeps its record here too.
    failures: dict[Hashable, Any] | None = None
    _work: set[Work] | None = None
    _count_is_unknown = _gave_up = _is_contained = _was_told_of_end = False

    def __init__(self, attempt: int, sealed: bool, priority: Priority, rank: int | None = None) -> None:
        self.attempt = self._received = self._highest = attempt
        self.sealed = sealed
        self.priority = priority
        self.rank = rank
        self.calls: dict[OutboundCall, None] = {}  # In order, so that a simulation can be repeated.

    def deadline_for(self, call: OutboundCall, now: float) -> float:
        """Of a call that begins now."""
        return self.deadline if now < self.deadline else self._deadline_of_late(call, self.deadline)

    def abandons(self, call: OutboundCall) -> bool:
        return self.cancelled and (
            (call.is_read and not self.may_have_written) or (self.is_streaming and call.streams_responses)
        )

    def is_finishing(self, now: float) -> bool:
        """Nobody is waiting for its answer any more."""
        return self.cancelled or now >= self.deadline

    def is_cancellation_due(self, now: float) -> bool:
        """Its deadline comes just before the one at which grpcio cancels an async handler."""
        return self.task is not None and now >= self.deadline and not self._is_task_cancelled()

    def cancel(self) -> None:
        """Its caller has left."""
        # Cancelling a task ends the calls that it awaits. The rest are shielded, or clean up.
        self.may_have_written |= self._is_task_cancelled()
        self.cancelled = True
        for call in self.calls.copy():
            if (call.is_unwanted or call.awaits_retry) and (interrupt := call.interrupt) is not None:
                interrupt()

    def tell_of_end(self) -> bool:
        """A call is being refused because it has expired or was cancelled. True if one has been before."""
        was_told, self._was_told_of_end = self._was_told_of_end, True
        return was_told

    def note_write(self) -> None:
        self.may_have_written = True

    def note_cut(self) -> None:
        self.was_cut_short = True

    def expect_side_effects(self) -> None:
        """A call marked `idempotent: false` is starting. It is among `calls`, where `trailer` finds it."""

    def running_work(self) -> set[Work]:
        """The threads and tasks that the handler has started."""
        return vars(self).setdefault("_work", set())  # type: ignore[no-any-return]

    def remembered_failures(self) -> dict[Hashable, Any]:
        return vars(self).setdefault("failures", {})  # type: ignore[no-any-return]

    def remember_failure(self, key: Hashable, failure: object) -> None:
        failures = self.remembered_failures()
        failures[key] = failure
        for oldest in list(failures)[:-_MOST_FAILURES]:
            failures.pop(oldest, None)

    def forget_failure(self, key: Hashable) -> None:
        if self.failures:
            self.failures.pop(key, None)

    def learn(self, report: Trailer) -> None:
        """From a call that is over."""
        if report.attempt is not None and report.attempt > self._highest:
            self._highest = report.attempt
        # Flags are only ever set, so threads that report at once cannot undo each other.
        if report.sealed:
            self._count_is_unknown = True
        if report.pushback == STOP:
            self._gave_up = True
        if report.side_effects:
            self.has_side_effects = True
        if report.contained:
            self._is_contained = True

    def trailer(self, failed: bool) -> Trailer | None:
        # Work that outlives the handler may yet do anything, where the caller cannot count it. It is read
        # before the open calls, and those before the flags, because each hands over to the next as it ends.
        is_working = self._work is not None and any(
            not (work.done() or work.cancelling()) for work in self._work.copy()
        )
        is_open = bool(self.calls)
        unknown = is_working or is_open or self._count_is_unknown or self.was_retried_by_proxy
        if not (failed or unknown or self.has_side_effects or self._highest != self._received):
            return None
        side_effects = is_open and any(call.may_have_side_effects for call in self.calls.copy())
        side_effects = side_effects or is_working or self.has_side_effects
        return Trailer(
            self._highest,
            unknown,
            pushback=STOP if failed and (self._gave_up or side_effects) else None,
            side_effects=side_effects,
            contained=failed and self._is_contained,
            retried=self.was_retried_by_proxy,
        )

    def note_exception(self, error: BaseException) -> None:
        """For a handler that crashed. Unless a call's error led to that, the failure is its own."""
        if not any(isinstance(cause, grpc.RpcError) for cause in causes_of(error)):
            self._is_contained = False

    def start_fresh_count(self) -> None:
        """For a stream that has sent a message: its caller can no longer retry it."""
        self.attempt = 1
        self.sealed = False
        if self.failures:
            self.failures.clear()

    def _deadline_of_late(self, call: OutboundCall, deadline: float) -> float:
        is_cleaning_up = self._is_task_cancelled() or (not call.is_read and sys.exception() is not None)
        failed_at = self.failures.get(call.destination) if self.failures else None
        is_retry_loop = failed_at is not None and (failed_at >= deadline or not is_cleaning_up)
        may_finish = (self.may_have_written or is_cleaning_up) and not is_retry_loop
        return deadline + self.finish_within if may_finish else deadline

    def _is_task_cancelled(self) -> bool:
        return (task := self.task) is not None and task.cancelling() > 0


class _PartOfRequest(RequestContext):
    """Other terms for some of a request's calls. What they report is the request's own."""

    def __init__(self, outer: RequestContext, priority: Priority) -> None:
        self._outer, self.priority, self.rank = outer, priority, outer.rank
        self.calls, self.failures, self.http_plan = outer.calls, outer.remembered_failures(), outer.http_plan

    attempt = property(lambda self: 1 if self._outer.is_over else self._outer.attempt)
    sealed = property(lambda self: self._outer.sealed and not self._outer.is_over)
    cancelled = property(lambda self: self._outer.cancelled and not self._outer.is_over)

    def abandons(self, call: OutboundCall) -> bool:
        return not self._outer.is_over and self._outer.abandons(call)

    def is_finishing(self, now: float) -> bool:
        return now >= self.deadline or (not self._outer.is_over and self._outer.is_finishing(now))

    def note_write(self) -> None:
        self.may_have_written = True
        self._outer.note_write()

    def note_cut(self) -> None:
        self._outer.note_cut()

    def expect_side_effects(self) -> None:
        self._outer.expect_side_effects()

    def running_work(self) -> set[Work]:
        return self._outer.running_work()

    def learn(self, report: Trailer) -> None:
        self._outer.learn(report)


class NestedContext(_PartOfRequest):
    """A tighter deadline or priority. Its own deadline waits only for writes that were made inside it.

    A task may outlive the block and still work for the request, or outlive the request and still be in the
    block.
    """

    def __init__(
        self, outer: RequestContext, deadline: float, priority: Priority, finish_within: float
    ) -> None:
        super().__init__(outer, priority)
        self._deadline, self.finish_within, self._has_exited = deadline, finish_within, False

    is_over = property(lambda self: self._outer.is_over and self._has_exited)
    deadline = property(
        lambda self: min(self._deadline, math.inf if self._outer.is_over else self._outer.deadline)
    )

    def deadline_for(self, call: OutboundCall, now: float) -> float:
        own = self._deadline if now < self._deadline else self._deadline_of_late(call, self._deadline)
        return own if self._outer.is_over else min(own, self._outer.deadline_for(call, now))

    def loosen(self) -> None:
        self._deadline, self.priority, self._has_exited = math.inf, self._outer.priority, True


class CarriedContext(_PartOfRequest):
    """A request, as a thread sees it that was started for it.

    Nothing tells whether the handler waits for that thread, so only its reads end with the request. A stream
    gets no deadline even then, because it may be a watch that is meant to outlive the handler.
    """

    def __init__(self, outer: RequestContext, priority: Priority) -> None:
        super().__init__(outer._outer if isinstance(outer, CarriedContext) else outer, priority)
        self.is_detached = outer.is_detached

    is_over = property(lambda self: self._outer.is_over)

    def deadline_for(self, call: OutboundCall, now: float) -> float:
        deadline = self._outer.deadline_for(call, now) if call.is_read else math.inf
        return math.inf if call.is_stream and now < deadline else deadline

    def abandons(self, call: OutboundCall) -> bool:
        return call.is_read and self._outer.abandons(call)


class DetachedContext(RequestContext):
    """Detached work inherits nothing, but running its handler again would still repeat it."""

    is_detached = True

    def __init__(self, origin: RequestContext) -> None:
        super().__init__(1, False, Priority.NORMAL)
        self._origin = origin

    is_over = property(lambda self: self._origin.is_over)

    def note_write(self) -> None:
        self._origin.note_write()

    def expect_side_effects(self) -> None:
        self._origin.learn(Trailer(side_effects=True))

    def running_work(self) -> set[Work]:
        return self._origin.running_work()

    def learn(self, report: Trailer) -> None:
        if report.side_effects:
            self.expect_side_effects()


current_request: ContextVar[RequestContext | None] = ContextVar("resilience_request", default=None)
chosen_priority: ContextVar[Priority | None] = ContextVar("resilience_priority", default=None)


class Steps:
    """Runs the steps of a generator as part of a request. All else in their context is their caller's."""

    def __init__(self, request: RequestContext) -> None:
        self._request: RequestContext | None = request
        self._priority = chosen_priority.get()

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        request_token = current_request.set(self._request)
        priority_token = chosen_priority.set(self._priority)
        try:
            return function(*arguments)
        finally:
            # A block such as `with detached()` may span a yield.
            self._request, self._priority = current_request.get(), chosen_priority.get()
            current_request.reset(request_token)
            chosen_priority.reset(priority_token)


def detached_from(request: RequestContext | None) -> RequestContext | None:
    return None if request is None or request.is_over else DetachedContext(request)


def scope_under(request: RequestContext | None) -> Context:
    """The current trace, with another request."""
    scope = copy_context()
    scope.run(current_request.set, request)
    return scope
