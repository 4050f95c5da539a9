import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ..._core.client.call import ClientCall
from ..._runtime.timer_thread import run_callback


class AioWaiting(ABC):
    """A call in progress, as tasks wait for it."""

    call: ClientCall
    outcome: Any = None  # A finished call.
    _loop: asyncio.AbstractEventLoop
    _waiters: list[asyncio.Future[None]] | None = None
    _callbacks: list[Callable[[], object]] | None = None

    @abstractmethod
    def cancel(self) -> bool: ...

    def next_change(self) -> asyncio.Future[None]:
        waiter = self._loop.create_future()
        self._waiters = [*(each for each in self._waiters or () if not each.done()), waiter]
        return waiter

    async def wait_for_outcome(self) -> Any:
        while self.outcome is None:
            await self.next_change()
        return self.outcome

    def when_over(self, callback: Callable[[], object]) -> None:
        if self.outcome is not None:
            callback()
        else:
            self._callbacks = [*(self._callbacks or ()), callback]

    def _announce(self) -> None:
        if self._waiters is not None and not self._loop.is_closed():
            waiters, self._waiters = self._waiters, None
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
        if self._callbacks is not None and self.outcome is not None and not self._loop.is_closed():
            callbacks, self._callbacks = self._callbacks, None
            for callback in callbacks:
                run_callback(callback)
