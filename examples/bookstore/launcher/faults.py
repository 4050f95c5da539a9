"""Server interceptors that count a service's calls, and fail or delay them on demand."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import grpc

from ..serving.tracing import is_bookstore_call

_OUTAGE = (grpc.StatusCode.UNAVAILABLE, "The service is down")
_LONGEST_WAIT = 10.0


class Counts(NamedTuple):
    """Since the last fault was set."""

    calls: int
    in_flight: int
    most_in_flight: int


class _Fault(NamedTuple):
    is_down: bool
    delay: float
    lifted: futures.Future[None]  # A future, because both threads and tasks wait for it.


class Faults:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._fault = _Fault(False, 0.0, futures.Future())
        self._calls = self._in_flight = self._most_in_flight = 0

    def set(self, is_down: bool, delay: float) -> None:
        """Replaces the fault, lets go of the calls that it delayed, and starts the counts again."""
        with self._changed:
            lifted = self._fault.lifted
            self._fault = _Fault(is_down, delay, futures.Future())
            self._calls = self._most_in_flight = 0
        lifted.set_result(None)

    def counts(self, once_in_flight: int) -> Counts:
        with self._changed:
            self._changed.wait_for(lambda: self._in_flight >= once_in_flight, _LONGEST_WAIT)
            return Counts(self._calls, self._in_flight, self._most_in_flight)

    @contextmanager
    def count_call(self) -> Iterator[_Fault]:
        with self._changed:
            self._calls += 1
            self._in_flight += 1
            self._most_in_flight = max(self._most_in_flight, self._in_flight)
            self._changed.notify_all()
            fault = self._fault
        try:
            yield fault
        finally:
            with self._changed:
                self._in_flight -= 1


class FaultInterceptor(grpc.ServerInterceptor):
    def __init__(self, faults: Faults) -> None:
        self._faults = faults

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        return _wrap(continuation(handler_call_details), handler_call_details, self._handle)

    def _handle(self, behaviour: Any, request: Any, context: grpc.ServicerContext) -> Any:
        with self._faults.count_call() as fault:
            if fault.delay:
                futures.wait([fault.lifted], fault.delay)
            if fault.is_down:
                context.abort(*_OUTAGE)
            return behaviour(request, context)


class AioFaultInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, faults: Faults) -> None:
        self._faults = faults

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        return _wrap(await continuation(handler_call_details), handler_call_details, self._handle)

    async def _handle(self, behaviour: Any, request: Any, context: grpc.aio.ServicerContext) -> Any:
        with self._faults.count_call() as fault:
            if fault.delay:
                await asyncio.wait([asyncio.wrap_future(fault.lifted)], timeout=fault.delay)
            if fault.is_down:
                await context.abort(*_OUTAGE)
            return await behaviour(request, context)


def _wrap(handler: Any, details: grpc.HandlerCallDetails, handle: Callable[..., Any]) -> Any:
    if handler is None or handler.unary_unary is None or not is_bookstore_call(details):
        return handler
    return grpc.unary_unary_rpc_method_handler(
        partial(handle, handler.unary_unary), handler.request_deserializer, handler.response_serializer
    )
