"""Ways to wait, on a thread and in a task."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, TypeVar

from .._core.server.call import Respond, Run, ServerCall, Step, Wait
from .._mechanisms.ticket import Ticket
from . import clock
from .loop_scheduler import ON_THIS_LOOP
from .wakeup import Wakeup

_T = TypeVar("_T")


class NotReady(Exception):
    pass


def without_waiting(question: Coroutine[Any, Any, _T]) -> _T:
    """A finished aio call answers without suspending, so it can be asked from outside a task."""
    try:
        question.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    question.close()
    raise NotReady


def drive_on_thread(call: ServerCall, now: float) -> Respond | Run:
    """Does an inbound call's waiting."""
    while isinstance(step := call.next(now), Wait):
        wait_on_thread(step.ticket)
        now = clock.now()
    return step


async def drive_in_task(call: ServerCall, step: Step, has_worker: bool = True) -> Respond | Run:
    """Goes on from `step`, so that a call that need not wait needs no coroutine."""
    while isinstance(step, Wait):
        await wait_in_task(step.ticket)
        step = call.next(clock.now(), ON_THIS_LOOP, has_worker)
    return step


def wait_on_thread(ticket: Ticket) -> None:
    wakeup = Wakeup()
    ticket.on_decided(wakeup.wake)
    wakeup.wait(ticket.patience)


async def wait_in_task(ticket: Ticket) -> None:
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            woken.set() if asyncio._get_running_loop() is loop else loop.call_soon_threadsafe(woken.set)

    ticket.on_decided(wake)
    timer = loop.call_later(ticket.patience, woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()
