"""A caller's wait for work that it shares with others. It keeps its own deadline and cancellation."""

import math
from collections.abc import Callable, Hashable
from contextvars import Context, copy_context
from functools import partial

from ..client.call import ClientCall
from ..context import RequestContext, current_request
from ..scheduler import Scheduler
from .groups import Group, Groups
from .promise import EXPIRED, Promise, Result


class SharedWork(Group):
    """`over` is settled by the work, or else by the last member to leave, with its reason."""

    def __init__(self, key: Hashable) -> None:
        super().__init__(key)
        self.over = Promise()
        self.start: Callable[[], object] = lambda: None


def wait_in(
    groups: Groups, group: SharedWork, waiter: Promise, call: ClientCall, scheduler: Scheduler
) -> None:
    """For a waiter that has just joined the group."""
    timer = None
    if call.deadline != math.inf:
        timer = scheduler.call_later(call.deadline - scheduler.now(), partial(waiter.settle, EXPIRED))

    def leave(result: Result) -> None:
        if timer is not None:
            timer.cancel()
        assert result.ending is not None
        call.adopt(result.ending)
        if groups.leave(group, waiter):
            group.over.settle(result)

    waiter.when_settled(leave)
    interrupt_with(waiter.cancel, call, scheduler)


def interrupt_with(cancel: Callable[[], object], call: ClientCall, scheduler: Scheduler) -> None:
    call.interrupt = partial(scheduler.call_soon, cancel)
    if call.is_unwanted:
        scheduler.call_soon(cancel)


def scope_under(request: RequestContext | None) -> Context:
    """The current trace, with a request that no one caller can cut short."""
    scope = copy_context()
    scope.run(current_request.set, request)
    return scope
