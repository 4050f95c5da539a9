"""What a wrapped channel, an interceptor or a command knows of its `Resilience`."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._core.plans.registry import Registry
from .._core.plans.routes import Route
from .._mechanisms.overload.admit_hints import AdmitHints
from .._mechanisms.write_counter import WriteCounter
from .._runtime.threads import Threads, WorkerScheduler
from .._runtime.workers import WorkQueue
from .replicas.pool import Pool

# Retries run the channel's interceptors, and a few that block must not hold up the rest.
_CALLBACKS_AT_ONCE = 32


class Shape(NamedTuple):
    streams_requests: bool
    streams_responses: bool

    @property
    def name(self) -> str:
        """That of the channel's method."""
        return "_".join("stream" if streams else "unary" for streams in self)


UNARY_UNARY = Shape(False, False)
UNARY_STREAM = Shape(False, True)
STREAM_UNARY = Shape(True, False)
STREAM_STREAM = Shape(True, True)


class Attachment:
    def __init__(
        self, registry: Registry, threads: Threads, target: str | None, is_trusted: bool = False
    ) -> None:
        self.registry = registry
        self.threads = threads
        self.target = target
        self.backend: Hashable = None  # Tells apart the channels that have no target.
        self.is_trusted = is_trusted  # The user says that nothing beneath it adds a caller's identity.
        self.hints = AdmitHints()
        self.writes = WriteCounter()
        self.scheduler = WorkerScheduler(threads, _CALLBACKS_AT_ONCE)
        self.pool: Pool | None = None  # If its channel has replicas.
        # For a channel that the user gave us, whose methods may be a test's fakes.
        self.complete: Callable[[Any], Callable[..., Any]] | None = None
        self.is_closed = False
        self.on_close: set[Callable[[], object]] = set()
        # One at a time, as grpcio runs a channel's, but on a thread that no reply and no timer needs.
        self.done_callbacks = WorkQueue(threads.run_on_worker)

    def route(self, method: str | bytes, shape: Shape) -> Route:
        path = method.decode(errors="replace") if isinstance(method, bytes) else method
        return Route(path, shape is not UNARY_UNARY, self.target, backend=self.backend)

    def close(self) -> None:
        self.is_closed = True
        for wake in self.on_close.copy():
            wake()
