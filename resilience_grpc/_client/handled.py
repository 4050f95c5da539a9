"""Tells a channel from `instrument` that policies have been applied further out.

The mark is the type of the method's name. That reaches the channel through any interceptor or wrapper, and
belongs to one call alone, where a context variable would also cover the calls that an interceptor makes.
"""

from typing import Any


class HandledMethod(str):
    __slots__ = ()

    is_needed = False  # Until a process has an instrumented channel, its interceptors see plain strings.


def handled(method: Any) -> Any:
    return HandledMethod(method) if HandledMethod.is_needed and type(method) is str else method
