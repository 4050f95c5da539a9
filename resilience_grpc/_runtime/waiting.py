"""Waiting on a limiter's ticket, on a thread and in a task."""

import asyncio
import contextlib
import threading

from .._mechanisms.ticket import Ticket


def wait_on_thread(ticket: Ticket, woken: threading.Event) -> None:
    ticket.on_decided(woken.set)
    woken.wait(ticket.patience)


async def wait_in_task(ticket: Ticket) -> None:
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(woken.set)

    ticket.on_decided(wake)
    timer = loop.call_later(ticket.patience, woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()
