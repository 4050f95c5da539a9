import asyncio
from collections.abc import Generator
from contextvars import copy_context
from time import monotonic
from typing import Any, Protocol

import grpc

from ..._core.client.fast_path import PlainCall
from ..._runtime.loop_scheduler import LoopScheduler
from .call import UnaryUnaryCall
from .driver import AioDriver


class Origin(Protocol):
    def scheduler(self, loop: asyncio.AbstractEventLoop) -> LoopScheduler: ...

    def driver(self, call: PlainCall, scheduler: LoopScheduler, *arguments: Any, sent: Any) -> AioDriver: ...


class FastCall(UnaryUnaryCall):
    """A call that is simply awaited and succeeds needs no driver. Any other use of it makes one."""

    def __init__(
        self,
        call: PlainCall,
        handle: Any,
        origin: Origin,
        loop: asyncio.AbstractEventLoop,
        arguments: tuple[Any, ...],
    ) -> None:
        self._call, self._handle, self._origin, self._arguments = call, handle, origin, arguments
        self._loop, self._context = loop, copy_context()
        self._made: AioDriver | None = None
        self._is_awaited = False
        if call.request is not None:
            call.interrupt = self._cancel_soon
        handle.add_done_callback(self._ended)

    def _ensure_driver(self) -> AioDriver:
        if self._made is None:
            call, origin = self._call, self._origin
            scheduler = origin.scheduler(self._loop)
            self._made = self._context.run(
                origin.driver, call, scheduler, *self._arguments, sent=self._handle
            )
            if call.is_under_way:
                self._made.start()
            else:
                self._made.outcome = self._handle
        return self._made

    _driver: AioDriver = property(_ensure_driver)  # type: ignore[assignment]

    def __await__(self) -> Generator[Any, None, Any]:
        if self._made is None:
            call, handle, self._is_awaited = self._call, self._handle, True
            try:
                response = yield from handle.__await__()
                has_trailers = call.request is not None and (
                    yield from handle.trailing_metadata().__await__()
                )
            except grpc.aio.AioRpcError:
                pass
            except asyncio.CancelledError:
                self._driver.cancel()
                raise
            except Exception as error:
                self._driver.end_early(error)
                raise
            except BaseException:  # The task was dropped, and this is its finaliser.
                self._cancel_soon()
                raise
            else:
                if not has_trailers and call.succeed(monotonic()):
                    return response
        return (yield from super().__await__())

    def _ended(self, _: object) -> None:
        if not self._is_awaited:
            self._ensure_driver()

    def _cancel_soon(self) -> None:
        self._origin.scheduler(self._loop).call_soon(self.cancel)
