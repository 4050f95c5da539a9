import asyncio
from collections.abc import Callable, Generator
from contextvars import copy_context
from typing import Any, Protocol

import grpc

from ..._core.client.call import FAST, ClientCall
from ..._core.unary.fallback import keep_response
from ..._runtime import clock
from ..._runtime.loop_scheduler import LoopScheduler
from ..attachment import Attachment
from ..endpoint import Options, Requests
from .call import PromisedCall
from .waiting import AioWaiting


class Origin(Protocol):
    """The method that a fast call was made on."""

    attachment: Attachment

    def take_over(
        self, call: ClientCall, handle: Any, scheduler: LoopScheduler, requests: Requests, options: Options
    ) -> Any:
        """The call object that would have been made had it not taken the fast path."""


class FastCall(PromisedCall):
    """A call that is simply awaited and succeeds needs no driver. Any other use of it makes one."""

    __del__ = tuple  # grpcio's finaliser has nothing to do here, and a built-in does nothing most quickly.

    def __init__(
        self,
        call: ClientCall,
        handle: Any,
        origin: Origin,
        scheduler: LoopScheduler,
        requests: Requests,
        options: Options,
    ) -> None:
        self._call, self._handle, self._scheduler = call, handle, scheduler
        self._full: Any = None
        self._is_awaited = False
        self._for_retries = origin, requests, options, copy_context()
        scheduler.open_calls[self] = origin.attachment
        if call.request is not None:
            call.on_interrupt(self._cancel_soon)
        handle.add_done_callback(self._ended)

    def _full_call(self) -> Any:
        if self._full is None:
            (origin, requests, options, context), scheduler = self._for_retries, self._scheduler
            scheduler.open_calls.pop(self, None)
            self._full = context.run(origin.take_over, self._call, self._handle, scheduler, requests, options)
        return self._full

    _driver: AioWaiting = property(lambda self: self._full_call()._driver)  # type: ignore[assignment]

    def when_over(self, callback: Callable[[], object]) -> None:
        self._driver.when_over(callback)

    def __await__(self) -> Generator[Any, None, Any]:
        if self._full is None:
            call, handle, self._is_awaited = self._call, self._handle, True
            try:
                response = yield from handle.__await__()
                trailers = (yield from handle.trailing_metadata().__await__()) if call.request else None
            except grpc.RpcError:
                pass
            except asyncio.CancelledError:
                self._driver.cancel()
                raise
            except Exception:  # The full call raises it again.
                pass
            except BaseException:  # The task was dropped, and this is its finaliser.
                self._cancel_soon()
                raise
            else:
                if response is not None and self._full is None and call.state is FAST:
                    del self._scheduler.open_calls[self]
                    if call.cache_key is not None:
                        keep_response(call.plan, call.cache_key, response, clock.now())
                    call.succeed_fast(trailers, clock.now())
                    return response
        return (yield from self._full_call().__await__())

    def _ended(self, _: object) -> None:
        if not self._is_awaited:
            self._scheduler.call_soon(self._full_call)

    def _cancel_soon(self) -> None:
        self._scheduler.call_soon(self.cancel)
