"""An aio call's requests: from the caller's iterator or from `write`, replayed for each attempt."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any, Self

from ..._core.client.attempt import Attempt
from ..._core.client.replay import Next, ReplayLog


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
        self._source = _asynchronously(source)
        self._log = log
        self._pulling = asyncio.Lock()
        self._puller: asyncio.Task[Any] | None = None

    def stop(self) -> None:
        """A failed attempt may still be waiting on the caller's iterator, to swallow its next message."""
        if self._puller is not None:
            self._puller.cancel()

    def __call__(self, attempt: Attempt) -> AsyncIterator[Any]:
        return self._messages(self._log.reader)

    async def _messages(self, reader: int) -> AsyncIterator[Any]:
        log = self._log
        while True:
            step = log.next(reader)
            if step is Next.WAIT:
                async with self._pulling:
                    continue
            if step is Next.PULL:
                async with self._pulling:
                    self._puller = asyncio.current_task()
                    try:
                        step = await anext(self._source)
                    except BaseException as error:
                        log.end(None if isinstance(error, StopAsyncIteration) else error)
                        if isinstance(error, Exception):
                            continue
                        raise
                    finally:
                        self._puller = None
                    if not log.record(reader, step):
                        return
            elif step is Next.END or step is Next.STALE:
                return
            yield step


async def _asynchronously(source: AsyncIterable[Any] | Iterable[Any]) -> AsyncIterator[Any]:
    if isinstance(source, AsyncIterable):
        async for message in source:
            yield message
    else:
        for message in source:
            yield message
