import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any

import grpc

from ..._runtime.grpcio_compat import has_finished_writing
from ..errors import AioStandIn


class PendingCall:
    """An attempt made through a continuation, which has to be awaited before there is a call."""

    def __init__(self, starting: Awaitable[Any]) -> None:
        self._starting = asyncio.ensure_future(starting)
        self._responses: AsyncIterator[Any] | None = None

    def started(self) -> Any:
        if not self._starting.done() or self._starting.cancelled() or self._starting.exception():
            return None
        return self._starting.result()

    @property
    def _done_writing_flag(self) -> bool:
        return has_finished_writing(self.started())

    def done(self) -> bool:
        call = self.started()
        return self._starting.done() if call is None else bool(call.done())

    def cancel(self) -> bool:
        call = self.started()
        return self._starting.cancel() if call is None else bool(call.cancel())

    def cancelled(self) -> bool:
        call = self.started()
        return self._starting.cancelled() if call is None else bool(call.cancelled())

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        def watch(_: object) -> None:
            if self.done():
                callback(self)
            else:
                self.started().add_done_callback(callback)

        self._starting.add_done_callback(watch)

    async def _ask(self, question: str) -> Any:
        if not self._starting.done():
            await asyncio.wait([self._starting])  # Unlike a plain await, this passes no cancellation on.
        if self._starting.cancelled():
            return await getattr(AioStandIn(None), question)()
        error = self._starting.exception()
        if isinstance(error, grpc.aio.AioRpcError):
            return getattr(error, question)()
        return await getattr(self._starting.result(), question)()

    async def code(self) -> Any:
        return await self._ask("code")

    async def details(self) -> Any:
        return await self._ask("details")

    async def debug_error_string(self) -> Any:
        return await self._ask("debug_error_string")

    async def initial_metadata(self) -> Any:
        return await self._ask("initial_metadata")

    async def trailing_metadata(self) -> Any:
        return await self._ask("trailing_metadata")

    async def wait_for_connection(self) -> None:
        await (await self._starting).wait_for_connection()

    def __await__(self) -> Generator[Any, None, Any]:
        call = yield from self._starting.__await__()
        return (yield from call.__await__())

    def __aiter__(self) -> "PendingCall":
        return self

    async def __anext__(self) -> Any:
        if self._responses is None:
            self._responses = aiter(await self._starting)
        return await anext(self._responses)

    async def read(self) -> Any:
        return await anext(self, grpc.aio.EOF)
