"""An aio server's contexts send the status at the moment of `abort`, so our trailers must go in there."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from .._core.server.call import RUNNING, Respond, ServerCall, Step
from .._runtime import clock
from .._runtime.waiting import drive_in_task


async def wait_or_respond(call: ServerCall, context: Any, step: Step) -> None:
    if isinstance(step := await drive_in_task(call, step), Respond):
        await context.abort(step.code, step.details, call.trailers(step.trailers, failed=True))


class _Proxy:
    __slots__ = ("__dict__", "__weakref__", "_call", "_context")

    # Most handlers ask for these, and `__getattr__` is reached only after a slow failure.
    time_remaining = property(attrgetter("_context.time_remaining"))
    invocation_metadata = property(attrgetter("_context.invocation_metadata"))

    def __init__(self, context: Any, call: ServerCall) -> None:
        self._context = context
        self._call = call

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_context"), name)

    def _with_ours(self, trailers: Any) -> Any:
        own = trailers or self.trailing_metadata()
        return self._call.trailers(own, failed=True) if self._call.state >= RUNNING else own or ()


class AsyncContext(_Proxy):
    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        self._context.add_done_callback(lambda _: callback(self))  # The handler knows its context as this.

    async def abort(self, code: Any, details: str = "", trailing_metadata: Any = ()) -> None:
        await self._context.abort(code, details, self._with_ours(trailing_metadata))

    async def abort_with_status(self, status: Any) -> None:
        await self.abort(status.code, status.details, status.trailing_metadata)

    async def write(self, message: Any) -> None:
        has_fault = self._call.send_message(clock.now())
        await self._context.write(message)
        if has_fault:
            await wait_or_respond(self._call, self._context, self._call.next(clock.now()))


class ThreadContext(_Proxy):
    """For a sync handler. grpcio's context for those cannot be asked what the handler has set."""

    _code: Any = None
    _trailers: Any = ()

    def code(self) -> Any:
        return self._code

    def set_code(self, code: Any) -> None:
        self._context.set_code(code)
        self._code = code

    def trailing_metadata(self) -> Any:
        return self._trailers

    def set_trailing_metadata(self, metadata: Any) -> None:
        self._context.set_trailing_metadata(metadata)
        self._trailers = metadata

    def abort(self, code: Any, details: str = "", trailing_metadata: Any = ()) -> None:
        self._code = code
        self._context.abort(code, details, self._with_ours(trailing_metadata))
