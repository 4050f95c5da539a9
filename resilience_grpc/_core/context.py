"""What a handler's calls inherit from its request, and what they report back to it."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from .._policy.values import Priority
from .wire import STOP, Trailer

# grpcio reports "no deadline" as about 9.2e18 s, and fails a call that is given 1e10 or more.
FOREVER = 1e9


class Interruptible(Protocol):
    interrupt: Callable[[], object] | None


class RequestContext:
    """Shared by every thread and task that works for one inbound call."""

    __slots__ = (
        "_count_is_unknown",
        "_gave_up",
        "_highest",
        "_received",
        "attempt",
        "calls",
        "cancelled",
        "deadline",
        "priority",
        "sealed",
    )

    def __init__(self, attempt: int, sealed: bool, priority: Priority) -> None:
        self.attempt = self._received = self._highest = attempt
        self.sealed = sealed
        self.priority = priority
        self.deadline = math.inf
        self.cancelled = False
        self.calls: set[Interruptible] = set()
        self._count_is_unknown = self._gave_up = False

    def report(self, count: int, count_is_unknown: bool, gave_up: bool) -> None:
        if count > self._highest:
            self._highest = count
        if count_is_unknown:
            self._count_is_unknown = True
        if gave_up:
            self._gave_up = True

    def trailer(self, failed: bool) -> Trailer | None:
        # A call that outlives the handler may go on retrying where the caller cannot count it.
        unknown = True if self.calls else self._count_is_unknown
        if not (failed or unknown or self._highest != self._received):
            return None
        return Trailer(self._highest, unknown, None, STOP if failed and self._gave_up else None)

    def start_fresh_count(self) -> None:
        """For a stream that has sent a message: its caller can no longer retry it."""
        self.attempt = 1
        self.sealed = False

    def cancel(self) -> None:
        self.cancelled = True
        for call in self.calls.copy():
            if (interrupt := call.interrupt) is not None:
                interrupt()


current_request: ContextVar[RequestContext | None] = ContextVar("resilience_request", default=None)
chosen_priority: ContextVar[Priority | None] = ContextVar("resilience_priority", default=None)
