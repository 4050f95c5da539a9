"""The facade that wires the parts together."""

import os
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Self, overload

import grpc
from opentelemetry.trace import TracerProvider

from ._client.aio_channel import AioChannel
from ._client.aio_interceptors import aio_interceptors
from ._client.invocation import Attachment
from ._client.sync_channel import SyncChannel
from ._client.sync_interceptor import SyncInterceptor
from ._core.registry import Registry
from ._policy.loader import Policy, load_file, load_text
from ._runtime.threads import Threads
from ._server.aio_interceptor import AioServerInterceptor
from ._server.executor import AdmittingExecutor
from ._server.sync_interceptor import SyncServerInterceptor
from ._telemetry.reporter import Reporter
from ._telemetry.snapshot import Snapshot, take_snapshot


class Resilience:
    """A policy, and the state of its breakers, budgets and limits.

    Make one for the process with `from_file` or `from_yaml`, and attach it to every channel and server.
    It is safe to share between threads and event loops.
    """

    def __init__(self, _policy: Policy, _tracer_provider: TracerProvider | None = None) -> None:
        if not isinstance(_policy, Policy):
            raise TypeError("use Resilience.from_file(path) or Resilience.from_yaml(text)")
        # A generator of our own leaves the application's seeded sequence alone.
        self._random = random.Random()
        self._threads = Threads()
        self._registry = Registry(_policy, Reporter(_tracer_provider), self._random.random)
        # Channels and interceptors keep the registry alive, and may outlive this object.
        _reset_after_fork[self._registry] = (self._threads, self._random)

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], *, tracer_provider: TracerProvider | None = None
    ) -> Self:
        """Loads a policy file, or raises `PolicyError`. Spans go to the global provider by default."""
        return cls(load_file(path), tracer_provider)

    @classmethod
    def from_yaml(cls, text: str | bytes, *, tracer_provider: TracerProvider | None = None) -> Self:
        """As `from_file`, for a policy held in memory."""
        return cls(load_text(text), tracer_provider)

    @overload
    def intercept_channel(self, channel: grpc.Channel, target: str | None = None) -> grpc.Channel: ...

    @overload
    def intercept_channel(self, channel: grpc.aio.Channel, target: str | None = None) -> grpc.aio.Channel: ...

    def intercept_channel(
        self, channel: grpc.Channel | grpc.aio.Channel, target: str | None = None
    ) -> grpc.Channel | grpc.aio.Channel:
        """A channel of the same kind with the client policies applied.

        `target` is a name that keeps the state of two backends of one service apart.
        """
        if isinstance(channel, grpc.aio.Channel):
            return AioChannel(channel, self._attachment(target))
        if isinstance(channel, grpc.Channel):
            return SyncChannel(channel, self._attachment(target))
        raise TypeError(f"expected a grpc.Channel or a grpc.aio.Channel, not {type(channel).__name__}")

    def client_interceptor(self, target: str | None = None) -> grpc.UnaryUnaryClientInterceptor:
        """For `grpc.intercept_channel`, covering all four shapes. Prefer `intercept_channel`."""
        return SyncInterceptor(self._attachment(target))

    def aio_client_interceptors(self, target: str | None = None) -> list[grpc.aio.ClientInterceptor]:
        """For the `interceptors` argument of an aio channel. Prefer `intercept_channel`."""
        return aio_interceptors(self._attachment(target))

    def server_interceptor(self) -> grpc.ServerInterceptor:
        """For `grpc.server`, best together with `executor`."""
        return SyncServerInterceptor(self._registry)

    def aio_server_interceptor(self) -> grpc.aio.ServerInterceptor:
        """For `grpc.aio.server`."""
        return AioServerInterceptor(self._registry)

    def executor(self, max_workers: int | None = None, thread_name_prefix: str = "") -> ThreadPoolExecutor:
        """A thread pool for `grpc.server` that refuses promptly even when every worker is busy."""
        return AdmittingExecutor(max_workers, thread_name_prefix, self._threads.timers)

    def snapshot(self) -> Snapshot:
        """The last ten seconds of every method in use, and the state of its breaker, limit and budget."""
        return take_snapshot(self._registry, time.monotonic())

    def close(self) -> None:
        """Lets the background threads end. Calls in flight finish as usual."""
        self._threads.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _attachment(self, target: str | None) -> Attachment:
        return Attachment(self._registry, self._threads, target)


_reset_after_fork: weakref.WeakKeyDictionary[Registry, tuple[Threads, random.Random]] = (
    weakref.WeakKeyDictionary()
)


def _start_afresh_in_child() -> None:
    for registry, (threads, generator) in list(_reset_after_fork.items()):
        registry.reset()
        threads.reset()
        generator.seed()  # Or every child would draw the same jitter.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh_in_child)
