"""An aio call's requests: from the caller's iterator or from `write`, replayed for each attempt."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from functools import cached_property, partial
from typing import Any, Self

from ..._core.client.attempt import Attempt
from ..._core.client.replay import Next, ReplayLog
from ..._mechanisms.ticket import Ticket
from ..._runtime.waiting import wait_in_task
from ..endpoint import AsyncMessages

_NO_READER = -1


class Writes:
    """Turns `write` into an iterator. A write returns only once sent, which keeps flow control intact."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.half_closed = False
        self._call_is_over = False
        self._unsent: deque[tuple[Any, asyncio.Future[bool]]] = deque()  # One for each waiting writer.
        self._sending: asyncio.Future[bool] | None = None
        self._changed = asyncio.Event()

    def write(self, message: Any) -> asyncio.Future[bool]:
        """Resolves to whether the message was sent before the call ended."""
        sent = self._loop.create_future()
        self._unsent.append((message, sent))
        self._changed.set()
        return sent

    def half_close(self) -> None:
        self.half_closed = True
        self._changed.set()

    def end(self) -> None:
        self._call_is_over = True
        self._changed.set()
        _resolve(self._sending, False)
        while self._unsent:
            _resolve(self._unsent.popleft()[1], False)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        _resolve(self._sending, True)
        while not self._unsent:
            if self._call_is_over:
                raise asyncio.CancelledError
            if self.half_closed:
                raise StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        message, self._sending = self._unsent.popleft()
        return message


def _resolve(sent: asyncio.Future[bool] | None, result: bool) -> None:
    if sent is not None and not sent.done():
        sent.set_result(result)


class AioUpload:
    """Gives each attempt its own iterator over the caller's one.

    Cancelling an attempt cancels grpcio's task, and the caller's iterator with it. So if an attempt
    `may_be_cut` while its call goes on, that iterator is read in a task of our own.
    """

    def __init__(self, may_be_cut: bool, source: AsyncIterable[Any] | Iterable[Any], log: ReplayLog) -> None:
        self._source, self._log, self._is_async = source, log, isinstance(source, AsyncIterable)
        self._is_wanted = asyncio.Queue[bool]() if may_be_cut and self._is_async else None
        self._pump: asyncio.Task[None] | None = None
        self._puller: asyncio.Task[Any] | None = None

    def end(self, is_cancelled: bool) -> None:
        """As on bare grpcio, only a call that is cancelled cancels the caller's iterator."""
        if is_cancelled and self._puller is not None:
            self._puller.cancel()
        if self._is_wanted is not None:
            self._is_wanted.put_nowait(False)
            self._is_wanted = None  # Or a late read would start a task that nothing ends.

    def __call__(self, attempt: Attempt) -> AsyncIterator[Any]:
        return AsyncMessages(partial(self._next, self._log.reader))

    @cached_property
    def _iterator(self) -> Any:
        return aiter(self._source) if isinstance(self._source, AsyncIterable) else iter(self._source)

    async def _next(self, reader: int) -> Any:
        while (step := self._log.next(reader)) is not Next.END:
            if isinstance(step, Ticket):
                await wait_in_task(step)
            elif step is Next.STALE:
                raise asyncio.CancelledError
            elif step is not Next.PULL:
                return step
            elif self._is_wanted is not None:
                self._is_wanted.put_nowait(True)
                self._pump = self._pump or asyncio.create_task(self._keep_pulling(self._is_wanted))
            elif pulled := await self._pull(reader):
                return pulled[0]
        raise StopAsyncIteration

    async def _keep_pulling(self, is_wanted: asyncio.Queue[bool]) -> None:
        try:
            while await is_wanted.get():
                await self._pull(_NO_READER)
        finally:
            self._pump = None  # A cancelled task keeps its frames.

    async def _pull(self, reader: int) -> tuple[Any, ...]:
        """The caller's next message, unless it has been left in the log."""
        log, self._puller = self._log, asyncio.current_task()
        try:
            message = await anext(self._iterator) if self._is_async else next(self._iterator)
        except (StopAsyncIteration, StopIteration):
            log.end()
        except BaseException as error:
            log.end(error)
            if reader == log.reader or not isinstance(error, Exception):
                raise
        else:
            return (message,) if log.record(reader, message) else ()
        finally:
            self._puller = None
        return ()
