"""Ways to wait, on a thread and in a task."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, TypeVar

from .._mechanisms.ticket import Ticket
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
