"""What application code can see and change of the request that it serves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Token
from typing import Any, Literal

from .._core.context import RequestContext, chosen_priority, current_request, detached_from
from .._policy.values import PRIORITIES, Priority
from . import clock

PriorityName = Literal["critical", "normal", "sheddable"]


def remaining_time() -> float | None:
    """Seconds left for the calls of the request being served. None outside one, or with no deadline."""
    request = current_request.get()
    if request is None or request.is_over or request.deadline == math.inf:
        return None
    return max(0.0, request.deadline - clock.now())


@contextmanager
def detached() -> Iterator[None]:
    """Calls made and tasks created inside inherit nothing: no deadline, count, priority or cancellation."""
    request_token = current_request.set(request := detached_from(current_request.get()))
    priority_token = chosen_priority.set(None)
    try:
        yield
    finally:
        restore(priority_token, request)
        restore(request_token, request)


@contextmanager
def priority(level: PriorityName) -> Iterator[None]:
    """Sets the priority of the calls made inside, and of the calls that those lead to."""
    token, request = chosen_priority.set(priority_named(level)), current_request.get()
    try:
        yield
    finally:
        restore(token, request)


def restore(token: Token[Any], request: RequestContext | None) -> None:
    """At the end of a block that ran under that request."""
    try:
        token.var.reset(token)
    except ValueError:  # It is in a generator, which has moved to another thread or has been dropped.
        if request is not None and current_request.get() is request:
            token.var.set(None if token.old_value is Token.MISSING else token.old_value)


def priority_named(level: PriorityName) -> Priority:
    if level not in PRIORITIES:
        raise ValueError(f"unknown priority {level!r}; expected one of: {', '.join(PRIORITIES)}")
    return PRIORITIES[level]
