import asyncio
from collections.abc import Callable, Generator
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

import grpc

from ..._core.client.call import ClientCall
from ..._core.client.fast_path import leave_fast_path, succeed_fast
from ..._runtime import clock
from ..._runtime.loop_scheduler import LoopScheduler
from ..endpoint import Options, Requests
from .call import UnaryUnaryCall
from .driver import AioDriver

if TYPE_CHECKING:
    from .method import AioMethod


class FastCall(UnaryUnaryCall):
    """A call that is simply awaited and succeeds needs no driver. Any other use of it makes one."""

    _made: AioDriver | None = None
    _is_awaited = False

    def __init__(
        self,
        call: ClientCall,
        handle: Any,
        method: "AioMethod",
        scheduler: LoopScheduler,
        requests: Requests,
        options: Options,
    ) -> None:
        self._call, self._handle, self._scheduler = call, handle, scheduler
        self._for_retries = method, requests, options, copy_context()
        scheduler.open_calls[self] = method.attachment
        if call.request is not None:
            call.interrupt = self._cancel_soon
        handle.add_done_callback(self._ended)

    def _ensure_driver(self) -> AioDriver:
        if self._made is None:
            call, (method, requests, options, context) = self._call, self._for_retries
            self._scheduler.open_calls.pop(self, None)
            driver = self._made = context.run(method.driver, call, self._scheduler, requests, options)
            if call.lease is None:
                driver.already_finished(self._handle)
            else:
                attempt = leave_fast_path(call)
                attempt.endpoint = method.endpoint_for(attempt.lease)
                driver.take_over(attempt, self._handle)
        return self._made

    _driver: AioDriver = property(_ensure_driver)  # type: ignore[assignment]

    def when_over(self, callback: Callable[[], object]) -> None:
        self._driver.when_over(callback)

    def __await__(self) -> Generator[Any, None, Any]:
        if self._made is None:
            call, handle, self._is_awaited = self._call, self._handle, True
            try:
                response = yield from handle.__await__()
                trailers = (yield from handle.trailing_metadata().__await__()) if call.request else None
            except grpc.RpcError:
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
                if response is not None and self._made is None and call.lease is not None:
                    del self._scheduler.open_calls[self]
                    succeed_fast(call, trailers, clock.now())
                    return response
        return (yield from super().__await__())

    def _ended(self, _: object) -> None:
        if not self._is_awaited:
            self._scheduler.call_soon(self._ensure_driver)

    def _cancel_soon(self) -> None:
        self._scheduler.call_soon(self.cancel)
