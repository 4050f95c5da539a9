"""The servers of the experiments. Each answers every method name in the same way."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from resilience_grpc import Resilience

from ..peers.peer import Link, Peer, stub_method
from .processes import METHOD, bind
from .runtimes import RUNTIMES

_UNAVAILABLE = grpc.StatusCode.UNAVAILABLE

SOUND = b"sound"

Behaviour = Callable[[bytes, Any], Any]

_counts: Counter[str] = Counter()


def method_names(count: int) -> list[str]:
    """Each in a service of its own, so that no two share a budget or a limit."""
    return [f"/bench.Service{number}/Work" for number in range(count)]


def take_failures() -> int:
    """The calls that have reached this process's `Failing` services since it was last asked."""
    return _counts.pop("failures", 0)


@dataclass(frozen=True)
class Service:
    """Answers at once. With a `policy`, it runs the library's server side."""

    runtime: str = "aio"
    policy: str | None = None
    is_wrapped: bool = False  # By an interceptor that does nothing else.
    keeps_pool: bool = False  # A sync server has the standard pool, in place of the library's.
    workers: int = 16

    async def start(self, cleanup: AsyncExitStack) -> str:
        resilience = Resilience.from_yaml(self.policy) if self.policy else None
        blocking, awaiting = self._behaviours(resilience, cleanup)
        if self.runtime == "aio":
            ours = [resilience.aio_server_interceptor()] if resilience else []
            server = grpc.aio.server(interceptors=[_AioWrapper()] if self.is_wrapped else ours)
            address = self._serve(server, awaiting)
            await server.start()
        elif resilience and self.keeps_pool:
            with resilience.instrument(servers=True):
                server = grpc.server(ThreadPoolExecutor(self.workers))
            address = self._serve(server, blocking)
            server.start()
        else:
            pool = resilience.executor(self.workers) if resilience else ThreadPoolExecutor(self.workers)
            ours = [resilience.server_interceptor()] if resilience else []
            server = grpc.server(pool, interceptors=[_SyncWrapper()] if self.is_wrapped else ours)
            address = self._serve(server, blocking)
            server.start()
        cleanup.callback(server.stop, None)  # Also keeps the server from being collected.
        return address

    def _behaviours(self, resilience: Resilience | None, cleanup: AsyncExitStack) -> tuple[Behaviour, ...]:
        async def echo(request: bytes, context: Any) -> bytes:
            return request

        return lambda request, context: request, echo

    def _serve(self, server: Any, behaviour: Behaviour) -> str:
        return _serve(server, grpc.unary_unary_rpc_method_handler(behaviour))


class _SyncWrapper(grpc.ServerInterceptor):
    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        inner = continuation(handler_call_details).unary_unary
        return grpc.unary_unary_rpc_method_handler(lambda request, context: inner(request, context))


class _AioWrapper(grpc.aio.ServerInterceptor):
    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        inner = (await continuation(handler_call_details)).unary_unary

        async def handle(request: bytes, context: Any) -> Any:
            return await inner(request, context)

        return grpc.unary_unary_rpc_method_handler(handle)


class Slow(Service):
    """Takes the number of seconds that the request asks for."""

    def _behaviours(self, resilience: Resilience | None, cleanup: AsyncExitStack) -> tuple[Behaviour, ...]:
        async def wait(request: bytes, context: Any) -> bytes:
            return await asyncio.sleep(float(request), request)

        def sleep(request: bytes, context: Any) -> bytes:
            time.sleep(float(request))
            return request

        return sleep, wait


class WithHealth(Service):
    def _serve(self, server: Any, behaviour: Behaviour) -> str:
        servicer = health.aio.HealthServicer() if self.runtime == "aio" else health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
        return super()._serve(server, behaviour)


class SlowWithHealth(Slow, WithHealth):
    pass


@dataclass(frozen=True, kw_only=True)
class ManyPorts(WithHealth):
    """Stands in for a large fleet. Its address is a list, joined by commas."""

    ports: int

    def _serve(self, server: Any, behaviour: Behaviour) -> str:
        return ",".join([super()._serve(server, behaviour), *(bind(server) for _ in range(self.ports - 1))])


@dataclass(frozen=True, kw_only=True)
class Generating(Service):
    """Streams `messages`, each after a `pause`, and holds one of its `slots` meanwhile."""

    slots: int
    messages: int
    pause: float

    def _behaviours(self, resilience: Resilience | None, cleanup: AsyncExitStack) -> tuple[Behaviour, ...]:
        slots, aio_slots = threading.Semaphore(self.slots), asyncio.Semaphore(self.slots)

        def generate(request: bytes, context: Any) -> Iterator[bytes]:
            with slots:
                for _ in range(self.messages):
                    time.sleep(self.pause)
                    yield request

        async def generate_async(request: bytes, context: Any) -> AsyncIterator[bytes]:
            async with aio_slots:
                for _ in range(self.messages):
                    yield await asyncio.sleep(self.pause, request)

        return generate, generate_async

    def _serve(self, server: Any, behaviour: Behaviour) -> str:
        return _serve(server, grpc.unary_stream_rpc_method_handler(behaviour))


@dataclass(frozen=True, kw_only=True)
class FanOut(Service):
    """Needs several calls to `downstream` for each request, and fails if any of them does."""

    downstream: str
    calls: int
    at_once: bool

    def _behaviours(self, resilience: Resilience | None, cleanup: AsyncExitStack) -> tuple[Behaviour, ...]:
        channel = RUNTIMES[self.runtime](cleanup).channel(self.downstream)
        call = stub_method(resilience.intercept_channel(channel) if resilience else channel)

        def fan_out(request: bytes, context: Any) -> bytes:
            try:
                if self.at_once:
                    futures = [
                        call.future(request, timeout=context.time_remaining()) for _ in range(self.calls)
                    ]
                    for future in futures:
                        future.result()
                else:
                    for _ in range(self.calls):
                        call(request, timeout=context.time_remaining())
            except grpc.RpcError as error:
                context.abort(error.code(), "a call failed")
            return request

        async def fan_out_async(request: bytes, context: Any) -> bytes:
            async def one() -> None:
                await call(request, timeout=context.time_remaining())

            try:
                if self.at_once:
                    await asyncio.gather(*(one() for _ in range(self.calls)))
                else:
                    for _ in range(self.calls):
                        await one()
            except grpc.RpcError as error:
                await context.abort(error.code(), "a call failed")
            return request

        return fan_out, fan_out_async


class Failing(Service):
    """Fails every request but `SOUND`."""

    def _behaviours(self, resilience: Resilience | None, cleanup: AsyncExitStack) -> tuple[Behaviour, ...]:
        def fail(request: bytes, context: Any) -> Any:
            if request == SOUND:
                return request
            _counts["failures"] += 1
            return context.abort(_UNAVAILABLE, "down")

        async def fail_async(request: bytes, context: Any) -> Any:
            return request if request == SOUND else await fail(request, context)

        return fail, fail_async


@dataclass(frozen=True, kw_only=True)
class Relay(Service):
    """A middle service: calls `downstream` through `peer`, in the time that it has left."""

    peer: Peer
    downstream: str
    guarded: bool = True

    def _behaviours(self, resilience: Resilience | None, cleanup: AsyncExitStack) -> tuple[Behaviour, ...]:
        dial = partial(RUNTIMES[self.runtime](cleanup).channel, self.downstream)
        call = self.peer.connect(Link(self.runtime, dial, self.guarded, resilience))

        def give_up(context: Any, error: Exception) -> Any:
            context.set_trailing_metadata(self.peer.failure_trailers)
            return context.abort(_UNAVAILABLE, type(error).__name__)

        # Each peer has exceptions of its own for an open breaker or a full limit.
        def relay(request: bytes, context: Any) -> Any:
            try:
                return call(request, timeout=context.time_remaining())
            except Exception as error:
                return give_up(context, error)

        async def relay_async(request: bytes, context: Any) -> Any:
            try:
                return await call(request, timeout=context.time_remaining())
            except Exception as error:
                return await give_up(context, error)

        return relay, relay_async


def _serve(server: Any, handler: Any) -> str:
    """Adds the handler both ways, as generated code does, and returns the address."""
    _, service, method = METHOD.split("/")
    server.add_generic_rpc_handlers([_AnyMethod(handler)])
    server.add_registered_method_handlers(service, {method: handler})
    return bind(server)


class _AnyMethod(grpc.GenericRpcHandler):
    def __init__(self, handler: Any) -> None:
        self._handler = handler

    def service(self, handler_call_details: Any) -> Any:
        return None if handler_call_details.method.startswith("/grpc.health.") else self._handler
