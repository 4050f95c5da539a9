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
    """Gives each attempt its own iterator over the caller's one."""

    def __init__(self, source: AsyncIterable[Any] | Iterable[Any], log: ReplayLog) -> None:
        self._source, self._log = source, log
        self._puller: asyncio.Task[Any] | None = None

    def stop(self) -> None:
        """A failed attempt may still be waiting on the caller's iterator, to swallow its next message."""
        if self._puller is not None:
            self._puller.cancel()

    def __call__(self, attempt: Attempt) -> AsyncIterator[Any]:
        return AsyncMessages(partial(self._next, self._log.reader))

    @cached_property
    def _iterator(self) -> Any:
        return aiter(self._source) if isinstance(self._source, AsyncIterable) else iter(self._source)

    async def _next(self, reader: int) -> Any:
        log, is_async = self._log, isinstance(self._source, AsyncIterable)
        while (step := log.next(reader)) is not Next.END:
            if isinstance(step, Ticket):
                await wait_in_task(step)
                continue
            if step is not Next.PULL:
                return step
            self._puller = asyncio.current_task()
            try:
                message = await anext(self._iterator) if is_async else next(self._iterator)
            except BaseException as error:
                log.end(
                    None if isinstance(error, StopAsyncIteration if is_async else StopIteration) else error
                )
                if not isinstance(error, Exception):
                    raise
            else:
                if log.record(reader, message):
                    return message
            finally:
                self._puller = None
        raise StopAsyncIteration
