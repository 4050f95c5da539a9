"""A caller with the library attached: the core's driver and transport, over the simulated network."""

from collections.abc import Callable
from functools import partial
from typing import Any

from grpc import StatusCode

from ..._core.classify import Reply
from ..._core.client.attempt import Attempt
from ..._core.client.call import ClientCall
from ..._core.client.driver import Driver
from ..._core.refusals import Refusal
from ..._core.scheduler import Cancellable
from ..._core.unary.key import Invocation
from ..._core.unary.pipeline import UnaryPipeline
from ..._core.unary.promise import Promise, Result
from ..._core.unary.transport import Guard, promise_of
from ..._core.wire import with_header
from .cluster import Connection
from .exchange import DEGRADED, OK, Exchange, Network, OnEnd


def call_with_policy(call: ClientCall, request: int, network: Network, on_end: OnEnd) -> Cancellable:
    plan = call.plan
    if not plan.is_indirect:
        driver = _Driver(call, request, network)
        driver.on_finished = lambda finished: on_end(*_result_in(finished)[:2])
        driver.start()
        return driver
    if plan.fallback is not None and plan.fallback.handler is not None:
        plan.functions.fallbacks[plan.fallback.handler] = _fallback_handler
    transport = _Transport(request, network)
    unary = UnaryPipeline(call, Invocation(request, transport, plan.method), transport).start()
    unary.when_settled(lambda result: on_end(result.code, DEGRADED if result.degraded else result.response))
    return unary


def _fallback_handler(request: int, error: BaseException | None) -> bytes:
    return DEGRADED


class _Driver(Driver[Exchange]):
    def __init__(self, call: ClientCall, request: int, network: Network) -> None:
        super().__init__(call, network.clock)
        self._request, self._network = request, network

    def _send(self, attempt: Attempt) -> Exchange:
        return Exchange(
            self.call.plan.method, self._request, self._network, with_header(None, attempt.header)
        )

    def _watch(self, attempt: Attempt) -> None:
        attempt.handle.expect(partial(self._answered, attempt), attempt.timeout)
        connection = attempt.lease.connection
        self._network.deliver(
            attempt.handle, connection.index if isinstance(connection, Connection) else None
        )

    def _answered(self, attempt: Attempt, exchange: Exchange) -> None:
        assert exchange.code is not None
        self.attempt_ended(attempt, Reply(exchange.code, exchange.trailers))

    def _abort(self, handle: Exchange) -> None:
        handle.cancel()

    def _stand_in(self, cause: Refusal | BaseException | None) -> Exchange:
        if isinstance(cause, BaseException):
            raise cause
        exchange = Exchange(self.call.plan.method, self._request, self._network)
        exchange.code = StatusCode.CANCELLED if cause is None else cause.code
        return exchange

    def _changed(self) -> None:
        pass


def _result_in(finished: Exchange) -> Result:
    assert finished.code is not None
    return Result(finished.code, finished.response)


class _Transport:
    """Also the method's `Responses`."""

    lane = None

    def __init__(self, request: int, network: Network) -> None:
        self.scheduler = network.clock
        self._request, self._network = request, network

    def send(self, call: ClientCall) -> Promise:
        return promise_of(_Driver(call, self._request, self._network), _result_in)

    def run(self, function: Callable[[], Any], guard: Guard) -> Promise:
        promise = Promise()
        with guard():
            promise.settle(Result(OK, function()))
        return promise

    def with_error(self, failure: Result) -> Result:
        return failure

    def check(self, response: Any) -> None:
        pass

    def stub(self, written: dict[str, Any]) -> bytes:
        return DEGRADED
