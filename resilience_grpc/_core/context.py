"""What a handler's calls inherit from its request, and what they report back to it."""

import math
from collections.abc import Callable, Hashable
from contextvars import Context, ContextVar, copy_context
from typing import Any, Protocol

import grpc

from .._policy.values import Priority
from .refusals import causes_of
from .wire import STOP, Trailer

# grpcio reports "no deadline" as about 9.2e18 s, and fails a call that is given 1e10 or more.
FOREVER = 1e9


class OpenCall(Protocol):
    interrupt: Callable[[], object] | None

    @property
    def is_unwanted(self) -> bool: ...

    @property
    def may_have_side_effects(self) -> bool: ...


class RequestContext:
    """Shared by every thread and task that works for one inbound call."""

    # Class-level defaults, so that a healthy request pays only for what it changes.
    deadline = math.inf
    cancelled = is_detached = False
    is_over = False  # Its handler has exited, so later calls inherit nothing.
    was_told_of_its_end = False  # A call has been refused because it had expired or was cancelled.
    was_retried_by_proxy = False
    has_side_effects = False
    failures: dict[Hashable, Any] | None = None  # Calls that may yet be repeated: see `client/repeats.py`.
    _count_is_unknown = _gave_up = _is_contained = False

    def __init__(self, attempt: int, sealed: bool, priority: Priority, rank: int | None = None) -> None:
        self.attempt = self._received = self._highest = attempt
        self.sealed = sealed
        self.priority = priority
        self.rank = rank
        self.calls: set[OpenCall] = set()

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
        # A call that outlives the handler may go on where the caller cannot count it. Open calls are read
        # before the flags, which a call sets before it leaves.
        is_open = bool(self.calls)
        unknown = is_open or self._count_is_unknown or self.was_retried_by_proxy
        if not (failed or unknown or self.has_side_effects or self._highest != self._received):
            return None
        side_effects = is_open and any(call.may_have_side_effects for call in self.calls.copy())
        side_effects = side_effects or self.has_side_effects
        return Trailer(
            self._highest,
            unknown,
            pushback=STOP if failed and (self._gave_up or side_effects) else None,
            side_effects=side_effects,
            contained=failed and self._is_contained,
            retried=self.was_retried_by_proxy,
        )

    def remembered_failures(self) -> dict[Hashable, Any]:
        return vars(self).setdefault("failures", {})  # type: ignore[no-any-return]

    def expect_side_effects(self) -> None:
        """A call marked `idempotent: false` is starting. It is among `calls`, where `trailer` finds it."""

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

    def cancel(self) -> None:
        self.cancelled = True
        for call in self.calls.copy():
            if call.is_unwanted and (interrupt := call.interrupt) is not None:
                interrupt()


class NestedContext(RequestContext):
    """A tighter deadline or priority for some of a request's calls. All else is the request's own.

    A task may outlive the block and still work for the request, or outlive the request and still be in the
    block.
    """

    def __init__(self, outer: RequestContext, deadline: float, priority: Priority) -> None:
        self._outer, self._deadline, self._has_exited = outer, deadline, False
        self.priority, self.rank, self.calls, self.failures = (
            priority,
            outer.rank,
            outer.calls,
            outer.remembered_failures(),
        )

    attempt = property(lambda self: 1 if self._outer.is_over else self._outer.attempt)
    sealed = property(lambda self: self._outer.sealed and not self._outer.is_over)
    cancelled = property(lambda self: self._outer.cancelled and not self._outer.is_over)
    is_over = property(lambda self: self._outer.is_over and self._has_exited)
    deadline = property(
        lambda self: min(self._deadline, math.inf if self._outer.is_over else self._outer.deadline)
    )

    def learn(self, report: Trailer) -> None:
        self._outer.learn(report)

    def expect_side_effects(self) -> None:
        self._outer.expect_side_effects()

    def loosen(self) -> None:
        self._deadline, self.priority, self._has_exited = math.inf, self._outer.priority, True


class DetachedContext(RequestContext):
    """Detached work inherits nothing, but running its handler again would still repeat it."""

    is_detached = True

    def __init__(self, origin: RequestContext) -> None:
        super().__init__(1, False, Priority.NORMAL)
        self._origin = origin

    @property
    def is_over(self) -> bool:  # type: ignore[override]
        return self._origin.is_over

    def learn(self, report: Trailer) -> None:
        if report.side_effects:
            self.expect_side_effects()

    def expect_side_effects(self) -> None:
        self._origin.learn(Trailer(side_effects=True))


current_request: ContextVar[RequestContext | None] = ContextVar("resilience_request", default=None)
chosen_priority: ContextVar[Priority | None] = ContextVar("resilience_priority", default=None)


def detached_from(request: RequestContext | None) -> RequestContext | None:
    return None if request is None or request.is_over else DetachedContext(request)


def scope_under(request: RequestContext | None) -> Context:
    """The current trace, with another request."""
    scope = copy_context()
    scope.run(current_request.set, request)
    return scope
