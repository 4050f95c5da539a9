"""The objects that an aio caller holds, whichever attempt is behind them."""

import asyncio
import math
import sys
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any, Self

import grpc

from ..._core.client.attempt import Attempt
from ..._core.client.stream_driver import NO_MESSAGE
from ..._runtime import clock, grpcio_compat
from ..errors import AioStandIn
from .driver import AioDriver
from .upload import Writes
from .waiting import AioWaiting

_API_STYLE_ERROR = "The iterator and read/write APIs may not be mixed on a single RPC."


def _was_cut_short(attempt: Attempt) -> bool:
    """grpcio tells the reader of a cancelled call just what asyncio tells a cancelled task."""
    task = asyncio.current_task()
    return attempt.cut_short is not None and not (task and task.cancelling())


class _Status:
    def __init__(self, driver: AioWaiting) -> None:
        self._driver = driver

    def __repr__(self) -> str:
        finished = self._driver.finished
        return f"<call to {self._driver.call.plan.method}>" if finished is None else repr(finished)

    __str__ = __repr__

    def done(self) -> bool:
        self._driver.catch_up()
        return self._driver.finished is not None

    def cancel(self) -> bool:
        return not self.done() and self._driver.cancel()

    def cancelled(self) -> bool:
        return self.done() and bool(self._driver.finished.cancelled())

    def time_remaining(self) -> float | None:
        deadline = self._driver.call.deadline
        return None if deadline == math.inf else max(0.0, deadline - clock.now())

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self._driver.catch_up()
        self._driver.when_over(partial(callback, self))

    async def code(self) -> Any:
        return await (await self._driver.wait_until_finished()).code()

    async def details(self) -> Any:
        return await (await self._driver.wait_until_finished()).details()

    async def debug_error_string(self) -> Any:
        return await (await self._driver.wait_until_finished()).debug_error_string()

    async def trailing_metadata(self) -> Any:
        return await (await self._driver.wait_until_finished()).trailing_metadata()

    def _outlast_cancellation(self) -> Generator[Any, None, None]:
        """On bare grpcio it is the cancellation that starts a clean-up, so it cannot also end one."""
        request = self._driver.call.request
        if request is None or sys.exception() is None or not request.is_cancellation_due(clock.now()):
            return
        if request.task is asyncio.current_task():
            with suppress(asyncio.CancelledError):
                yield from self._driver.wait_until_finished().__await__()


class PromisedCall(_Status, grpcio_compat.AioUnaryUnaryCall):  # type: ignore[misc]
    async def initial_metadata(self) -> Any:
        return await (await self._driver.wait_until_finished()).initial_metadata()

    async def wait_for_connection(self) -> None:
        await (await self._driver.wait_until_finished()).wait_for_connection()

    def __await__(self) -> Generator[Any, None, Any]:
        try:
            yield from self._outlast_cancellation()
            finished = yield from self._driver.wait_until_finished().__await__()
        except asyncio.CancelledError:
            self._driver.cancel()
            raise
        return (yield from finished.__await__())


class AioCall(_Status):
    _driver: AioDriver

    def __init__(self, driver: AioDriver, writes: Writes | None = None) -> None:
        self._driver = driver
        self._writes = writes

    async def initial_metadata(self) -> Any:
        driver = self._driver
        attempt = None
        while driver.call.plan.streaming and (attempt := await self._borrow(attempt)) is not None:
            headers = None
            try:
                headers = await attempt.handle.initial_metadata()
            finally:
                driver.give_back(attempt, got_headers=bool(headers))
            if attempt.cut_short is not None:
                continue
            if headers or driver.is_final(attempt) or await self._outlasts_grace(attempt):
                return headers
        await driver.wait_until_finished()
        return await driver.source_of_headers().initial_metadata()

    async def wait_for_connection(self) -> None:
        driver = self._driver
        attempt = None
        while driver.call.plan.streaming and (attempt := await self._borrow(attempt)) is not None:
            driver.give_back(attempt)
            try:
                await attempt.handle.wait_for_connection()
            except grpc.aio.AioRpcError:
                continue
            except asyncio.CancelledError:
                if not _was_cut_short(attempt):
                    raise
            else:
                return
        await (await driver.wait_until_finished()).wait_for_connection()

    async def _borrow(self, after: Attempt | None, wants_message: bool = False) -> Attempt | None:
        """The next running attempt, or None once the call is over."""
        driver = self._driver
        while driver.finished is None:
            if (attempt := driver.borrow(after, wants_message)) is not None:
                return attempt
            await driver.next_change()
        return None

    async def _outlasts_grace(self, attempt: Attempt) -> bool:
        if attempt in self._driver.call.running:
            await asyncio.wait([self._driver.next_change()], timeout=grpcio_compat.EMPTY_HEADERS_GRACE)
        return attempt in self._driver.call.running


class _UnaryResponse(AioCall):
    def __await__(self) -> Generator[Any, None, Any]:
        driver = self._driver
        tried = None
        try:
            yield from self._outlast_cancellation()
            while driver.finished is None:
                attempt = driver.latest
                if attempt is None or attempt is tried or driver.call.plan.hedge_after is not None:
                    yield from driver.next_change()
                    continue
                tried = attempt
                try:
                    response = yield from attempt.handle.__await__()
                except (grpc.RpcError, grpc.aio.UsageError):
                    driver.report(attempt)
                else:
                    driver.report(attempt)
                    if response is not None:
                        return response
        except asyncio.CancelledError:
            driver.cancel()
            raise
        except Exception as error:
            driver.end_early(error)
            raise
        return (yield from driver.finished.__await__())


class _StreamResponse(AioCall):
    _spent: Attempt | None = None
    _error: grpc.aio.AioRpcError | None = None

    def __del__(self) -> None:
        # Nobody can read it any more, and it would hold its permit for as long as the server liked.
        if self._driver.finished is None:
            self._driver.cancel_soon()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        message = await self._read(lambda handle: anext(aiter(handle), grpc.aio.EOF))
        if message is grpc.aio.EOF:
            raise StopAsyncIteration
        return message

    async def read(self) -> Any:
        return await self._read(lambda handle: handle.read())

    async def _read(self, fetch: Callable[[Any], Awaitable[Any]]) -> Any:
        driver = self._driver
        try:
            while (attempt := await self._borrow(self._spent, True)) is not None:
                message, self._error = grpc.aio.EOF, None
                try:
                    message = await fetch(attempt.handle)
                except grpc.aio.AioRpcError as error:
                    self._error = error
                except asyncio.CancelledError:
                    if not _was_cut_short(attempt):
                        raise
                finally:
                    driver.give_back(attempt, NO_MESSAGE if message is grpc.aio.EOF else message)
                if message is not grpc.aio.EOF:
                    return message
                self._spent = attempt
                if not (attempt.handle.done() or attempt.cut_short):
                    # An inner interceptor ended the stream itself.
                    driver.end_early(self._error)
                    return self._end_of_stream()
                driver.report(attempt)
        except asyncio.CancelledError:
            driver.cancel()
            raise
        except grpc.aio.UsageError:
            raise
        except Exception as error:
            # While another task is reading, it is only grpcio's objection to a second reader.
            if not (driver.latest and driver.latest.readers):
                driver.end_early(error)
            raise
        is_stand_in = isinstance(driver.finished, AioStandIn)
        if self._spent is not None and self._spent.handle is driver.finished and not is_stand_in:
            return self._end_of_stream()
        return await fetch(driver.finished)

    def _end_of_stream(self) -> Any:
        if self._error is None:
            return grpc.aio.EOF
        try:
            raise self._error
        finally:
            self._error = self._spent = None  # Its traceback holds this call.


class _StreamRequest(AioCall):
    _has_written = False

    @property
    def _done_writing_flag(self) -> bool:
        """grpcio's own wrapper reads this from whatever an interceptor returns."""
        latest = self._driver.latest
        return grpcio_compat.has_finished_writing(latest and latest.handle)

    async def write(self, request: Any) -> None:
        writes, driver = self._own_writes(), self._driver
        is_first, self._has_written = not self._has_written, True
        # As with a connection that fails, the first write tells why.
        if is_first and isinstance(driver.finished, AioStandIn) and driver.finished.is_refusal:
            driver.finished.raise_error()
        if self.done():
            raise asyncio.InvalidStateError("RPC already finished.")
        if writes.half_closed:
            raise asyncio.InvalidStateError('RPC is half closed after calling "done_writing".')
        try:
            was_sent = await writes.write(request)
        except asyncio.CancelledError:
            driver.cancel()
            raise
        if not was_sent:
            if self.cancelled():  # This task was not, and must not be told that it was.
                raise asyncio.InvalidStateError("RPC already finished.")
            # On a finished call this raises the status, unless it is OK.
            await (await driver.wait_until_finished()).wait_for_connection()

    async def done_writing(self) -> None:
        self._own_writes().half_close()

    def _own_writes(self) -> Writes:
        if self._writes is None:
            raise grpc.aio.UsageError(_API_STYLE_ERROR)
        return self._writes


class UnaryUnaryCall(_UnaryResponse, grpcio_compat.AioUnaryUnaryCall):  # type: ignore[misc]
    pass


class UnaryStreamCall(_StreamResponse, grpcio_compat.AioUnaryStreamCall):  # type: ignore[misc]
    pass


class StreamUnaryCall(_StreamRequest, _UnaryResponse, grpcio_compat.AioStreamUnaryCall):  # type: ignore[misc]
    def __del__(self) -> None:
        # Nobody can finish the upload any more.
        if self._driver.finished is None and self._writes is not None and not self._writes.half_closed:
            self._driver.cancel_soon()


class StreamStreamCall(_StreamRequest, _StreamResponse, grpcio_compat.AioStreamStreamCall):  # type: ignore[misc]
    pass
