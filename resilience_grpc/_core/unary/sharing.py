"""A caller's wait for work that it shares with others. It keeps its own deadline and cancellation."""

import math
from collections.abc import Callable, Hashable
from functools import partial

from ..classify import Reply, classify
from ..client.call import ClientCall
from ..scheduler import Scheduler
from ..wire import Trailer
from .groups import Group, Groups
from .promise import EXPIRED, Promise, Result

_UNKNOWN = Trailer(sealed=True)


class SharedWork(Group):
    """`over` is settled by the work, or else by the last member to leave, with its reason."""

    def __init__(self, key: Hashable) -> None:
        super().__init__(key)
        self.over = Promise()
        self.start: Callable[[SharedWork], object] = lambda _: None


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
        # One that ran out of time leaves the work going, where nobody can count its attempts.
        verdict = result.verdict or classify(Reply(result.code), call.plan)._replace(trailer=_UNKNOWN)
        call.adopt(result.code, verdict, result.error)
        if groups.leave(group, waiter):
            group.over.settle(result)

    waiter.when_settled(leave)
    interrupt_with(waiter.cancel, call, scheduler)


def interrupt_with(cancel: Callable[[], object], call: ClientCall, scheduler: Scheduler) -> None:
    call.on_interrupt(partial(scheduler.call_soon, cancel))
    if call.is_unwanted:
        scheduler.call_soon(cancel)
