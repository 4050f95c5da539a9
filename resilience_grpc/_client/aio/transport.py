"""The aio transport of a call that has a fallback, or may share its work."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc

from ..._core.client.call import ClientCall
from ..._core.raised import refusal_in, reply_in
from ..._core.unary.promise import CANCELLED, EXPIRED, Promise, Result, settled
from ..._core.wire import fallback_trailers
from ..._runtime.loop_scheduler import LoopScheduler
from ..._runtime.runners import OnLoop
from ..._runtime.threads import Threads
from ..errors import AioAnswer, AioRejected, AioStandIn
from .call import UnaryUnaryCall
from .driver import AioDriver
from .waiting import AioWaiting


class AioTransport(OnLoop):
    failed_to_start: Exception | None = None

    def __init__(
        self, threads: Threads, driver_for: Callable[[ClientCall, LoopScheduler], AioDriver]
    ) -> None:
        super().__init__(threads)
        self._driver_for = driver_for

    def send(self, call: ClientCall) -> Promise:
        driver = self._driver_for(call, self.scheduler)
        try:
            driver.start()
        except Exception as error:
            self.failed_to_start = error
            return settled(Result(grpc.StatusCode.UNKNOWN, error=error))
        promise = self.promise(_result_of(driver))
        promise.when_settled(lambda result: driver.end_early(None, timed_out=result is EXPIRED))
        return promise

    @staticmethod
    def with_error(failure: Result) -> Result:
        """Callers who shared a call each get an error of their own, since raising one writes on it."""
        error: Any = failure.error
        if error is None:
            error = grpc.aio.AioRpcError(failure.code, _copy(()), _copy(()), failure.details)
        elif failure.ending is None or reply_in(error) is None:
            return failure
        elif (refusal := refusal_in(error)) is not None:
            error = AioRejected(refusal)
        else:
            headers, trailers = _copy(error.initial_metadata()), _copy(error.trailing_metadata())
            error = grpc.aio.AioRpcError(failure.code, headers, trailers, error.details())
        return failure._replace(error=error)


def _copy(metadata: Any) -> grpc.aio.Metadata:
    return grpc.aio.Metadata(*(metadata or ()))


async def _result_of(driver: AioDriver) -> Result:
    try:
        response = await UnaryUnaryCall(driver)
    except Exception as error:
        await driver.wait_for_outcome()
        code = error.code() if isinstance(error, grpc.aio.AioRpcError) else grpc.StatusCode.UNKNOWN
        return Result(code, error=error)
    return Result(grpc.StatusCode.OK, response, origin=await driver.wait_for_outcome())


class AioPromise(AioWaiting):
    def __init__(self, call: ClientCall, promise: Promise, loop: asyncio.AbstractEventLoop) -> None:
        self.call, self._promise, self._loop = call, promise, loop
        promise.when_settled(self._settled)

    def cancel(self) -> bool:
        return self._promise.cancel()

    def _settled(self, result: Result) -> None:
        if result.code is grpc.StatusCode.OK:
            self.outcome = AioAnswer(result.response, result.origin, fallback_trailers(result.degraded))
        else:
            self.outcome = AioStandIn(None if result is CANCELLED else result.error)
        self._announce()
