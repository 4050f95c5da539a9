import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ..._core.client.call import ClientCall
from ..._runtime.loop_scheduler import LoopScheduler
from ..._runtime.timer_thread import run_callback


class AioWaiting(ABC):
    """A call in progress, as tasks wait for it."""

    call: ClientCall
    finished: Any = None  # The call that answers for it, once it is over.
    _waiters: list[asyncio.Future[None]] | None = None
    _callbacks: list[Callable[[], object]] | None = None

    def __init__(self, scheduler: LoopScheduler, attachment: object) -> None:
        self._loop, self._open_calls = scheduler.loop, scheduler.open_calls
        self._open_calls[self] = attachment

    @abstractmethod
    def cancel(self) -> bool: ...

    def catch_up(self) -> None:  # noqa: B027
        """Learns of an end that grpcio already knows of, and has not yet reported."""

    def next_change(self) -> asyncio.Future[None]:
        waiter = self._loop.create_future()
        self._waiters = [*(each for each in self._waiters or () if not each.done()), waiter]
        return waiter

    async def wait_until_finished(self) -> Any:
        while self.finished is None:
            await self.next_change()
        return self.finished

    def when_over(self, callback: Callable[[], object]) -> None:
        if self.finished is not None:
            callback()
        else:
            self._callbacks = [*(self._callbacks or ()), callback]

    def _announce(self) -> None:
        if self.finished is not None:
            self._open_calls.pop(self, None)
        if self._waiters is not None and not self._loop.is_closed():
            waiters, self._waiters = self._waiters, None
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
        if self._callbacks is not None and self.finished is not None and not self._loop.is_closed():
            callbacks, self._callbacks = self._callbacks, None
            for callback in callbacks:
                run_callback(callback)
