"""Stops a server so that its clients lose no call.

`stop` alone cancels the calls that are on their way. So the server first says that it is not serving, and
goes on serving while its clients, or an orchestrator, take it out of use.
"""

import asyncio
import inspect
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from .._runtime.wakeup import Wakeup

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_POLL = 0.1


@contextmanager
def _on_signal(callback: Callable[[], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError("wait_for_termination handles signals, so it must run in the main thread")
    previous = {number: signal.signal(number, lambda *_: callback()) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def _loop_kept_awake() -> Iterator[None]:
    """An idle loop sleeps through a signal that goes to another thread, or that comes as it falls asleep.

    `add_signal_handler` would wake it, but would lose the program's own handlers, and Windows lacks it.
    """

    async def tick() -> None:
        while True:
            await asyncio.sleep(_POLL)

    ticking = asyncio.ensure_future(tick())
    try:
        yield
    finally:
        ticking.cancel()


def terminate(server: grpc.Server, health: Any, drain: float, grace: float | None) -> None:
    signals: list[None] = []
    wakeup = Wakeup()

    def note_signal() -> None:
        signals.append(None)
        wakeup.wake()

    with _on_signal(note_signal):
        while not wakeup.wait(_POLL):
            if not server.wait_for_termination(0):  # The program has stopped it by other means.
                return
        if health is not None:
            health.enter_graceful_shutdown()
        stopped = server.stop(0 if len(signals) > 1 or wakeup.wait(drain) else grace)
        while not stopped.wait(_POLL):
            if wakeup.wait(0):
                server.stop(0)


async def terminate_aio(server: grpc.aio.Server, health: Any, drain: float, grace: float | None) -> None:
    loop, signals = asyncio.get_running_loop(), asyncio.Semaphore(0)
    terminated = asyncio.ensure_future(server.wait_for_termination())

    async def is_signalled(within: float | None) -> bool:
        """False as soon as the server has stopped."""
        signalled = asyncio.ensure_future(signals.acquire())
        try:
            await asyncio.wait([signalled, terminated], timeout=within, return_when=asyncio.FIRST_COMPLETED)
            return signalled.done()
        finally:
            signalled.cancel()

    with _on_signal(lambda: loop.call_soon_threadsafe(signals.release)), _loop_kept_awake():
        if not await is_signalled(None):
            return
        # An aio server may have either kind of servicer.
        if health is not None and inspect.isawaitable(entering := health.enter_graceful_shutdown()):
            await entering
        stopping = asyncio.ensure_future(server.stop(0 if await is_signalled(drain) else grace))
        if await is_signalled(None):
            await server.stop(0)
        await stopping
