"""What application code can see and change of the request that it serves."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from .._core.context import chosen_priority, current_request, detached_from
from .._policy.values import PRIORITIES


def remaining_time() -> float | None:
    """Seconds left for the calls of the request being served. None outside one, or with no deadline."""
    request = current_request.get()
    if request is None or request.is_over or request.deadline == math.inf:
        return None
    return max(0.0, request.deadline - time.monotonic())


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
def priority(level: Literal["critical", "normal", "sheddable"]) -> Iterator[None]:
    """Sets the priority of the calls made inside, and of the calls that those lead to."""
    if level not in PRIORITIES:
        raise ValueError(f"unknown priority {level!r}; expected one of: {', '.join(PRIORITIES)}")
    token = chosen_priority.set(PRIORITIES[level])
    try:
        yield
    finally:
        chosen_priority.reset(token)
