"""What application code can see and change of the request that it serves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from .._core.context import chosen_priority, current_request, detached_from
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
    request_token = current_request.set(detached_from(current_request.get()))
    priority_token = chosen_priority.set(None)
    try:
        yield
    finally:
        chosen_priority.reset(priority_token)
        current_request.reset(request_token)


@contextmanager
def priority(level: PriorityName) -> Iterator[None]:
    """Sets the priority of the calls made inside, and of the calls that those lead to."""
    token = chosen_priority.set(priority_named(level))
    try:
        yield
    finally:
        chosen_priority.reset(token)


def priority_named(level: PriorityName) -> Priority:
    if level not in PRIORITIES:
        raise ValueError(f"unknown priority {level!r}; expected one of: {', '.join(PRIORITIES)}")
    return PRIORITIES[level]
