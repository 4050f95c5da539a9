"""The facade that wires the parts together."""

import os
import random
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar, overload

import grpc
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from ._admin.server import AdminServer
from ._client.aio.channel import AioChannel
from ._client.aio.interceptors import aio_interceptors
from ._client.attachment import Attachment
from ._client.sync.channel import SyncChannel
from ._client.sync.interceptors import SyncInterceptor
from ._command.decorator import command
from ._core.plans.registry import Registry
from ._policy.loader import Policy, load_text, read_file
from ._runtime.forks import after_fork
from ._runtime.threads import Threads
from ._runtime.watcher import Watcher
from ._server.aio_interceptor import AioServerInterceptor
from ._server.executor import AdmittingExecutor
from ._server.sync_interceptor import SyncServerInterceptor
from ._telemetry.metrics import report_metrics
from ._telemetry.reporter import Reporter
from ._telemetry.snapshot import Snapshot, take_snapshot

_METHOD = re.compile(r"[\w.-]+/[\w-]+", re.ASCII)
_F = TypeVar("_F", bound=Callable[..., Any])


class Resilience:
    """A policy, and the state of its breakers, budgets and limits.

    Make one for the process with `from_file` or `from_yaml`, and attach it to every channel and server.
    It is safe to share between threads and event loops.
    """

    def __init__(
        self,
        _policy: Policy,
        _tracer_provider: TracerProvider | None = None,
        _meter_provider: MeterProvider | None = None,
    ) -> None:
        if not isinstance(_policy, Policy):
            raise TypeError("use Resilience.from_file(path) or Resilience.from_yaml(text)")
        # A generator of our own leaves the application's seeded sequence alone.
        generator = random.Random()
        self._threads = Threads()
        self._registry = Registry(_policy, Reporter(_tracer_provider), generator.random, time.process_time)
        self._admin_servers: list[AdminServer] = []
        report_metrics(self._registry, _meter_provider)
        # Seeded again, or every child would draw the same jitter.
        after_fork(self._registry, self._threads.reset, generator.seed)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        watch: bool = False,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> Self:
        """Loads a policy file, or raises `PolicyError`. Telemetry goes to the global providers by default.

        With `watch`, later changes are applied too. One that cannot be loaded is logged and left out.
        """
        contents = read_file(path)
        resilience = cls(load_text(contents, os.fspath(path)), tracer_provider, meter_provider)
        if watch:
            watcher = Watcher(path, contents, resilience._registry, resilience._threads)
            watcher.start()
            after_fork(resilience._registry, watcher.start)
        return resilience

    @classmethod
    def from_yaml(
        cls,
        text: str | bytes,
        *,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> Self:
        """As `from_file`, for a policy held in memory."""
        return cls(load_text(text), tracer_provider, meter_provider)

    @overload
    def intercept_channel(
        self, channel: grpc.Channel, target: str | None = None, *, trust_interceptors: bool = False
    ) -> grpc.Channel: ...

    @overload
    def intercept_channel(
        self, channel: grpc.aio.Channel, target: str | None = None, *, trust_interceptors: bool = False
    ) -> grpc.aio.Channel: ...

    def intercept_channel(
        self,
        channel: grpc.Channel | grpc.aio.Channel,
        target: str | None = None,
        *,
        trust_interceptors: bool = False,
    ) -> grpc.Channel | grpc.aio.Channel:
        """A channel of the same kind with the client policies applied.

        `target` is a name that keeps the state of two backends of one service apart. If the channel has
        interceptors or is not grpcio's own, its callers share no responses unless `trust_interceptors` says
        that nothing in it adds a caller's identity.
        """
        attachment = self._attachment(target, trust_interceptors)
        if isinstance(channel, grpc.aio.Channel):
            return AioChannel(channel, attachment)
        if isinstance(channel, grpc.Channel):
            return SyncChannel(channel, attachment)
        raise TypeError(f"expected a grpc.Channel or a grpc.aio.Channel, not {type(channel).__name__}")

    def client_interceptor(
        self, target: str | None = None, *, trust_interceptors: bool = False
    ) -> grpc.UnaryUnaryClientInterceptor:
        """For `grpc.intercept_channel`, covering all four shapes. Prefer `intercept_channel`."""
        return SyncInterceptor(self._attachment(target, trust_interceptors))

    def aio_client_interceptors(
        self, target: str | None = None, *, trust_interceptors: bool = False
    ) -> list[grpc.aio.ClientInterceptor]:
        """For the `interceptors` argument of an aio channel. Prefer `intercept_channel`."""
        return aio_interceptors(self._attachment(target, trust_interceptors))

    def server_interceptor(self) -> grpc.ServerInterceptor:
        """For `grpc.server`, best together with `executor`."""
        return SyncServerInterceptor(self._registry)

    def aio_server_interceptor(self) -> grpc.aio.ServerInterceptor:
        """For `grpc.aio.server`."""
        return AioServerInterceptor(self._registry)

    def executor(self, max_workers: int | None = None, thread_name_prefix: str = "") -> ThreadPoolExecutor:
        """A thread pool for `grpc.server` that refuses promptly even when every worker is busy."""
        return AdmittingExecutor(max_workers, thread_name_prefix, self._threads.timers)

    def fallback(self, name: str) -> Callable[[_F], _F]:
        """Registers `function(request, error)`, sync or async, as the policy's `fallback.handler`."""
        return _registrar(self._registry.functions.fallbacks, name)

    def batcher(self, name: str) -> Callable[[_F], _F]:
        """Registers `function(requests)`, sync or async, as the policy's `batch.handler`.

        It returns a list with a response, an exception or a `grpc.StatusCode` for each request, in order.
        If it has parameters named `metadata`, `credentials` or `target`, it is given those of its callers.
        """
        return _registrar(self._registry.functions.batchers, name)

    def command(
        self, name: str, *, target: str | None = None, business_errors: tuple[type[Exception], ...] = ()
    ) -> Callable[[_F], _F]:
        """Puts any function, sync or async, under the client policies of `package.Service/Method`.

        `business_errors` are answers and not failures: no breaker counts them, and no fallback hides them.
        """
        if not (isinstance(name, str) and _METHOD.fullmatch(name)):
            raise ValueError(f"expected a name such as 'legacy.Ledger/Post', not {name!r}")
        return lambda function: command(function, name, business_errors, self._attachment(target))

    def serve_admin(
        self,
        address: str | int = "127.0.0.1:0",
        *,
        credentials: grpc.ServerCredentials | None = None,
        allow_control: bool = False,
    ) -> AdminServer:
        """Starts the service that the dashboard reads. A bare port is on loopback, and port 0 is a free one.

        With `allow_control`, whoever can reach it may force breakers open and closed.
        """
        address = f"127.0.0.1:{address}" if str(address).isdigit() else str(address)
        server = AdminServer(self._registry, address, credentials=credentials, allow_control=allow_control)
        self._admin_servers.append(server)
        return server

    def snapshot(self) -> Snapshot:
        """The last ten seconds of every method in use, and the state of its breaker, limit and budget."""
        self._threads.loops.end_calls_of_closed_loops()
        return take_snapshot(self._registry, time.monotonic())

    def close(self) -> None:
        """Stops reloads, health checks and the admin service. Calls in flight finish as usual."""
        while self._admin_servers:
            self._admin_servers.pop().stop()
        self._threads.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _attachment(self, target: str | None, is_trusted: bool = False) -> Attachment:
        return Attachment(self._registry, self._threads, target, is_trusted)


def _registrar(functions: dict[str, Callable[..., Any]], name: str) -> Callable[[_F], _F]:
    if not isinstance(name, str):
        raise TypeError('give the name that the policy uses, as in @resilience.fallback("bestsellers")')

    def register(function: _F) -> _F:
        functions[name] = function
        return function

    return register
