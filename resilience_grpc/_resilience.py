"""The facade that wires the parts together."""

import inspect
import math
import os
import random
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar, overload
from weakref import WeakValueDictionary

import grpc
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from ._admin.control import Control
from ._admin.feed import Feed
from ._admin.server import AdminServer
from ._client.aio.channel import AioChannel
from ._client.aio.interceptors import aio_interceptors
from ._client.attachment import Attachment
from ._client.replicas.addresses import Addresses, backend_of
from ._client.replicas.channels import open_aio_channel, open_channel
from ._client.sync.channel import SyncChannel
from ._client.sync.interceptors import SyncInterceptor
from ._command.decorator import command
from ._core.plans.registry import Registry
from ._core.plans.routes import Route
from ._fakes import aio_call_of, with_call_of
from ._http.asgi import AsgiApp, AsgiMiddleware
from ._http.wsgi import WsgiApp, WsgiMiddleware
from ._instrument import Instrumentation, undo_all
from ._mechanisms.shares import Shares
from ._mechanisms.write_counter import WriteCounter
from ._policy.loader import Policy, PolicyText, load_sources, load_text, read_files
from ._runtime import clock
from ._runtime.forks import after_fork
from ._runtime.grpcio_compat import address_of
from ._runtime.platform import check_platform
from ._runtime.renewer import Renewer
from ._runtime.scope import PriorityName, priority_named
from ._runtime.spawning import follow_threads
from ._runtime.threads import Threads
from ._runtime.watcher import Watcher
from ._server.aio_interceptor import AioServerInterceptor
from ._server.executor import AdmittingExecutor
from ._server.installing import follow_servers
from ._server.lean_pool import LeanPool
from ._server.request_block import RequestBlock
from ._server.sync_interceptor import SyncServerInterceptor
from ._server.termination import Periods, terminate, terminate_aio
from ._telemetry.listeners import Announcer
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
        _allow_faults: bool = False,
        _store: str | None = None,
    ) -> None:
        if not isinstance(_policy, Policy):
            raise TypeError("use Resilience.from_file(path) or Resilience.from_yaml(text)")
        # A generator of our own leaves the application's seeded sequence alone.
        generator = random.Random()
        self._threads = Threads()
        self._announcer = Announcer(Reporter(_tracer_provider), self._threads)
        shares = Shares()
        shared_bucket = None if _store is None else shares.bucket
        self._registry = Registry(
            _policy,
            self._announcer,
            generator.random,
            time.process_time,
            _allow_faults,
            shared_bucket,
            time.time,
        )
        self._admin_servers: list[AdminServer] = []
        self._write_counters: WeakValueDictionary[object, WriteCounter] = WeakValueDictionary()
        check_platform(self._registry)
        report_metrics(self._registry, _meter_provider)
        # Seeded again, or every child would draw the same jitter.
        after_fork(self._registry, self._threads.reset, self._announcer.reset, generator.seed)
        if _store is not None:
            renewer = Renewer(_store, shares, self._registry, self._threads, self._announcer.store_changed)
            renewer.start()
            after_fork(self._registry, renewer.start)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        overlays: Iterable[str | os.PathLike[str]] = (),
        watch: bool = False,
        allow_faults: bool = False,
        store: str | None = None,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> Self:
        """Loads a policy file, or raises `PolicyError`. Telemetry goes to the global providers by default.

        The settings in `overlays` go over the file's, and later files win. With `watch`, changes to any of
        the files are applied too. A change that cannot be loaded is logged and left out.
        A policy's `fault` acts only with `allow_faults`. A `shared` rate limit needs `store`, the URL of a
        Redis or Valkey server.
        """
        if isinstance(overlays, str | bytes | os.PathLike):
            raise TypeError('overlays takes a list of files, as in overlays=["prod.yaml"]')
        sources = read_files([path, *overlays])
        policy = load_sources(sources, lacks_store=store is None)
        resilience = cls(policy, tracer_provider, meter_provider, allow_faults, store)
        if watch:
            resilience._watch(sources)
        return resilience

    @classmethod
    def from_yaml(
        cls,
        text: str | bytes,
        *,
        allow_faults: bool = False,
        store: str | None = None,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> Self:
        """As `from_file`, for a policy held in memory."""
        policy = load_text(text, lacks_store=store is None)
        return cls(policy, tracer_provider, meter_provider, allow_faults, store)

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

        `target` names the backend in policies and metrics, and gives it limits of its own. If the channel has
        interceptors or is not grpcio's own, its callers share no responses unless `trust_interceptors` says
        that nothing in it adds a caller's identity.
        """
        attachment = self._attachment(target, trust_interceptors)
        attachment.backend = address_of(channel) if target is None else None
        attachment.writes = self._write_counters.setdefault(id(channel), attachment.writes)
        if isinstance(channel, grpc.aio.Channel):
            attachment.complete = aio_call_of
            return AioChannel(channel, attachment)
        if isinstance(channel, grpc.Channel):
            attachment.complete = with_call_of
            return SyncChannel(channel, attachment)
        raise TypeError(f"expected a grpc.Channel or a grpc.aio.Channel, not {type(channel).__name__}")

    def channel(
        self,
        address: Addresses,
        credentials: grpc.ChannelCredentials | None = None,
        options: Sequence[tuple[str, Any]] | None = (),
        target: str | None = None,
        authority: str | None = None,
        interceptors: Sequence[Any] | None = (),
        *,
        trust_interceptors: bool = False,
    ) -> grpc.Channel:
        """A channel that spreads its calls over a service's replicas, with the client policies applied.

        `address` is "host:port" or "dns:///host:port", a list of those, or a function that returns one.
        `target` names the backend in policies and metrics, and is the address by default, if that is one
        string. `authority` is the name that TLS checks. `interceptors` see each attempt.
        """
        attachment = self._attachment_for(address, target, trust_interceptors)
        return open_channel(
            address, credentials, tuple(options or ()), authority, tuple(interceptors or ()), attachment
        )

    def aio_channel(
        self,
        address: Addresses,
        credentials: grpc.ChannelCredentials | None = None,
        options: Sequence[tuple[str, Any]] | None = (),
        target: str | None = None,
        authority: str | None = None,
        interceptors: Sequence[Any] | None = (),
        *,
        trust_interceptors: bool = False,
    ) -> grpc.aio.Channel:
        """As `channel`, for asyncio."""
        attachment = self._attachment_for(address, target, trust_interceptors)
        return open_aio_channel(
            address, credentials, tuple(options or ()), authority, tuple(interceptors or ()), attachment
        )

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

    def instrument(self, *, servers: bool = False) -> Instrumentation:
        """Applies the client policies to every channel that is created from now on, by any code.

        With `servers`, every new server gets the server policies too, and keeps its own executor.
        A channel's address is its target. Use the result in a `with` statement, or call its `undo()`.
        """
        return Instrumentation(self._registry, self._threads, servers)

    def asgi(self, app: AsgiApp) -> AsgiMiddleware:
        """An ASGI application whose HTTP requests follow `server.routes`."""
        follow_threads()
        return AsgiMiddleware(app, self._registry)

    def wsgi(self, app: WsgiApp) -> WsgiMiddleware:
        """A WSGI application whose requests follow `server.routes`."""
        follow_threads()
        return WsgiMiddleware(app, self._registry)

    def server_interceptor(self) -> grpc.ServerInterceptor:
        """For `grpc.server`, best together with `executor`."""
        follow_threads()
        follow_servers()
        return SyncServerInterceptor(self._registry)

    def aio_server_interceptor(self) -> grpc.aio.ServerInterceptor:
        """For `grpc.aio.server`."""
        follow_threads()
        follow_servers()
        return AioServerInterceptor(self._registry)

    def executor(self, max_workers: int | None = None, thread_name_prefix: str = "") -> ThreadPoolExecutor:
        """A thread pool for `grpc.server` that refuses promptly even when every worker is busy."""
        return AdmittingExecutor(LeanPool(max_workers, thread_name_prefix), self._threads)

    @overload
    def wait_for_termination(
        self,
        server: grpc.aio.Server,
        health_servicer: Any,
        drain: float = 5.0,
        grace: float | None = 30.0,
        *,
        stream_grace: float | None = None,
    ) -> Awaitable[None]: ...

    @overload
    def wait_for_termination(
        self,
        server: grpc.Server,
        health_servicer: Any,
        drain: float = 5.0,
        grace: float | None = 30.0,
        *,
        stream_grace: float | None = None,
    ) -> None: ...

    def wait_for_termination(
        self,
        server: grpc.Server | grpc.aio.Server,
        health_servicer: Any,
        drain: float = 5.0,
        grace: float | None = 30.0,
        *,
        stream_grace: float | None = None,
    ) -> Awaitable[None] | None:
        """In place of the server's own. For an aio server, await it.

        On SIGTERM or Ctrl-C it reports NOT_SERVING, serves for `drain` seconds more, gives the calls in
        flight `grace` seconds to finish, and returns. A stream that shows no sign of ending gets only
        `stream_grace`, a third of `grace` by default. A further Ctrl-C stops the server at once.
        """
        periods = Periods(drain, grace, stream_grace)
        if not all(seconds is None or seconds >= 0 for seconds in periods):
            raise ValueError("drain and grace are seconds, and cannot be negative")
        if health_servicer is not None and not hasattr(health_servicer, "enter_graceful_shutdown"):
            raise TypeError("expected the HealthServicer of grpcio-health-checking, or None")
        if isinstance(server, grpc.aio.Server):
            return terminate_aio(server, health_servicer, periods)
        terminate(server, health_servicer, periods)
        return None

    def request(
        self, name: str, timeout: float | None = None, priority: PriorityName | None = None
    ) -> RequestBlock:
        """For `with` or `async with`: the calls inside share one deadline, attempt count and priority.

        `name` is like "shop.Jobs/Reindex". The block itself is never retried or interrupted. Inside another
        request it can only shorten the deadline and lower the priority.
        """
        _check_name(name)
        if timeout is not None and math.isnan(timeout):
            raise ValueError("the timeout is not a number")
        plan = self._registry.server_plan(Route(f"/{name}", False, is_command=True))
        follow_threads()
        return RequestBlock(plan, timeout, None if priority is None else priority_named(priority))

    def classifier(self, name: str) -> Callable[[_F], _F]:
        """Registers `function(error)` as the policy's `classifier`. It must be quick, and cannot be async.

        It returns "retry", "failure" or "answer" to overrule the error's code, or None to leave it be.
        """
        return _registrar(self._registry.functions.classifiers, name, must_be_sync="classifier")

    def resumer(self, name: str) -> Callable[[_F], _F]:
        """Registers `function(request, last_response, received)` as the policy's `stream.resume.handler`.

        It gets a copy of the stream's first request, the last message that the caller received, and the count
        of all those messages. It returns the request that goes on from there, or None to give up. It must be
        quick, and cannot be async.
        """
        return _registrar(self._registry.functions.resumers, name, must_be_sync="resumer")

    def listener(self, function: _F) -> _F:
        """Registers `function(event)`, which is called in order on a background thread. See `Event`."""
        self._announcer.add(function)
        return function

    def fallback(self, name: str) -> Callable[[_F], _F]:
        """Registers `function(request, error)`, sync or async, as the policy's `fallback.handler`."""
        return _registrar(self._registry.functions.fallbacks, name)

    def batcher(self, name: str) -> Callable[[_F], _F]:
        """Registers `function(requests)`, sync or async, as the policy's `batch.handler`.

        It returns a list with a response, an exception or a `grpc.StatusCode` for each request, in order.
        If it has parameters named `metadata`, `credentials` or `target`, it is given those of its callers.
        """
        return _registrar(self._registry.functions.batchers, name)

    def verify(self) -> None:
        """Raises `PolicyError` if the policy names an unregistered function, or has a stub that does not fit.

        Call it at start-up, once the functions are registered and the generated modules are imported.
        """
        from ._authoring.verification import verify  # Here, so that other programs do not load it.

        verify(self._registry.policy, self._registry.functions)

    def command(
        self, name: str, *, target: str | None = None, business_errors: tuple[type[Exception], ...] = ()
    ) -> Callable[[_F], _F]:
        """Puts any function, sync or async, under the client policies of `package.Service/Method`.

        `business_errors` are answers and not failures: no breaker counts them, and no fallback hides them.
        """
        _check_name(name)
        follow_threads()

        def decorate(function: _F) -> _F:
            attachment = self._attachment(target)
            # A service's commands stand for one channel, so that one of them reads what another has written.
            service = target, name.partition("/")[0]
            attachment.writes = self._write_counters.setdefault(service, attachment.writes)
            return command(function, name, business_errors, attachment)  # type: ignore[no-any-return]

        return decorate

    def serve_admin(
        self,
        address: str | int = "127.0.0.1:0",
        *,
        credentials: grpc.ServerCredentials | None = None,
        allow_control: bool = False,
        name: str | None = None,
    ) -> AdminServer:
        """Starts the service that the dashboard reads. A bare port is on loopback, and port 0 is a free one.

        Of a range such as "127.0.0.1:9901-9908" it takes the first free port. The processes of one service
        share a `name`, which is OTEL_SERVICE_NAME by default, or else that of the gRPC services they serve.
        With `allow_control`, whoever can reach it may force breakers open and closed.
        """
        feed = Feed(self._registry, self._announcer, name)
        server = AdminServer(feed, Control(self._registry, allow_control), str(address), credentials)
        self._admin_servers.append(server)
        return server

    def snapshot(self) -> Snapshot:
        """The last ten seconds of every method in use, and the state of its breaker, limit and budget."""
        self._threads.loops.end_calls_of_closed_loops()
        return take_snapshot(self._registry, clock.now())

    def close(self) -> None:
        """Stops reloads, health checks, leases, `instrument` and the admin service. Calls in flight go on."""
        undo_all(self._registry)
        while self._admin_servers:
            self._admin_servers.pop().stop()
        self._threads.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _watch(self, sources: Sequence[PolicyText]) -> None:
        watcher = Watcher(sources, self._registry, self._threads)
        watcher.start()
        after_fork(self._registry, watcher.start)

    def _attachment(self, target: str | None, is_trusted: bool = False) -> Attachment:
        return Attachment(self._registry, self._threads, target, is_trusted)

    def _attachment_for(self, address: Addresses, target: str | None, is_trusted: bool) -> Attachment:
        if target is None and isinstance(address, str):
            target = address.strip()
        attachment = self._attachment(target, is_trusted)
        attachment.backend = backend_of(address) if target is None else None
        return attachment


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and _METHOD.fullmatch(name)):
        raise ValueError(f"expected a name such as 'legacy.Ledger/Post', not {name!r}")


def _registrar(
    functions: dict[str, Callable[..., Any]], name: str, must_be_sync: str = ""
) -> Callable[[_F], _F]:
    if not isinstance(name, str):
        raise TypeError('give the name that the policy uses, as in @resilience.fallback("bestsellers")')

    def register(function: _F) -> _F:
        if must_be_sync and inspect.iscoroutinefunction(function):
            raise TypeError(f"a {must_be_sync} cannot be async")
        functions[name] = function
        return function

    return register
