import asyncio
import time
from collections.abc import Callable

from .._core.scheduler import Scheduler


class LoopScheduler:
    """A scheduler on an event loop."""

    __slots__ = ("_after_close", "loop")

    now = staticmethod(time.monotonic)

    def __init__(self, loop: asyncio.AbstractEventLoop, after_close: Scheduler) -> None:
        self.loop = loop
        self._after_close = after_close

    def call_later(self, delay: float, callback: Callable[[], object]) -> asyncio.TimerHandle:
        return self.loop.call_later(delay, callback)

    def call_soon(self, callback: Callable[[], object]) -> None:
        try:
            self.loop.call_soon_threadsafe(callback)
        except RuntimeError:
            # Limits are shared with other loops and threads, so permits must return even now.
            self._after_close.call_soon(callback)
