"""Events for the program's own listeners, which are called off the call path."""

import inspect
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from logging import INFO, WARNING
from typing import Any

from .._core.events import CallRecord, Observer
from .._core.refusals import Reason
from .._mechanisms.breaker import State, Transition
from .._runtime import clock
from .._runtime.runners import run_to_end
from .._runtime.threads import Threads, WorkerScheduler
from .._runtime.workers import WorkQueue
from .reporter import Reporter
from .snapshot import STATE_NAMES

_MAX_QUEUED = 1000  # For each listener. The oldest make way.
_MAX_RECENT = 100
_CALM_FOR = 2.0


@dataclass(frozen=True, slots=True, kw_only=True)
class BreakerChanged:
    """A circuit breaker has opened, closed or begun to probe."""

    name: str  # A method, or the service whose methods share it.
    target: str | None
    state: str  # closed, open or half_open
    cause: str
    open_for: float | None = None
    is_observed: bool = False
    is_for_one_tenant: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplicaEjected:
    """A replica gets no calls for `seconds`."""

    target: str | None
    address: str
    seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class SheddingChanged:
    """The server has begun to refuse calls as overloaded, or has refused none for two seconds."""

    is_shedding: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyReloaded:
    """A changed policy file was read. With an `error` it was left out, and the old policy stays."""

    error: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreChanged:
    """The store of shared rate limits was lost because of `error`, or is back if that is None."""

    error: str | None


Event = BreakerChanged | ReplicaEjected | SheddingChanged | PolicyReloaded | StoreChanged


class Announcer(Observer):
    """The core's observer. It passes calls on to the reporter. It logs events, and tells the listeners."""

    def __init__(self, reporter: Reporter, threads: Threads) -> None:
        self._reporter, self._threads = reporter, threads
        self.warn = reporter.warn  # type: ignore[method-assign]
        self.taps: tuple[Callable[[CallRecord], object], ...] = ()  # Called at once, for tests.
        self._listeners: tuple[tuple[Callable[[Event], Any], WorkQueue], ...] = ()
        self.reset()

    def reset(self) -> None:
        self.recent: deque[tuple[float, Event]] = deque(maxlen=_MAX_RECENT)  # For the admin service.
        self._shed_at = 0.0
        self._is_shedding = threading.Lock()
        listeners, self._listeners = self._listeners, ()
        for function, _ in listeners:
            self.add(function)

    def add(self, function: Callable[[Event], Any]) -> None:
        if not callable(function) or inspect.isgeneratorfunction(function):
            raise TypeError("use @resilience.listener on a function of one argument")
        # Each has a queue of its own, so that a slow one holds up no other.
        self._listeners += ((function, WorkQueue(self._threads.workers.run, most=_MAX_QUEUED)),)

    def call_ended(self, record: CallRecord) -> None:
        self._reporter.call_ended(record)
        for tap in self.taps:
            tap(record)
        last = record.events[-1]
        if (
            record.side == "server"
            and last.name == "rejected"
            and last.attributes["reason"] == Reason.OVERLOAD
        ):
            self._shed_at = record.ended_at
            if self._is_shedding.acquire(blocking=False):
                self._reporter.log(WARNING, "Load shedding started")
                self._announce(SheddingChanged(is_shedding=True))
                self._watch_for_calm()

    def breaker_changed(self, name: str, target: str | None, transition: Transition) -> None:
        subject = repr(name) if target is None else f"{name!r} at {target!r}"
        subject += ", for one tenant," if transition.is_for_one_tenant else ""
        subject += ", which is only observed," if transition.is_observed else ""
        log, cause = self._reporter.log, transition.cause
        if transition.state is State.OPEN:
            pause = "" if transition.open_for is None else f" for {transition.open_for:.3g}s"
            log(WARNING, "Circuit breaker for %s opened%s (%s)", subject, pause, cause)
        elif transition.state is State.HALF_OPEN:
            log(INFO, "Circuit breaker for %s is half-open", subject)
        else:
            level = WARNING if cause in ("forced", "released") else INFO
            log(level, "Circuit breaker for %s closed (%s)", subject, cause)
        fields: dict[str, Any] = transition._asdict() | {"state": STATE_NAMES[transition.state]}
        self._announce(BreakerChanged(name=name, target=target, **fields))

    def replica_ejected(self, target: str | None, address: str, seconds: float, cause: str) -> None:
        subject = repr(address) if target is None else f"{address!r} of {target!r}"
        self._reporter.log(WARNING, "Replica %s ejected for %.3gs (%s)", subject, seconds, cause)
        self._announce(ReplicaEjected(target=target, address=address, seconds=seconds))

    def reloaded(self, error: str | None) -> None:
        self._announce(PolicyReloaded(error=error))

    def store_changed(self, error: str | None) -> None:
        if error is None:
            self._reporter.log(INFO, "The store is back")
        else:
            message = "The store is lost, so shared rate limits keep their last shares (%s)"
            self._reporter.log(WARNING, message, error)
        self._announce(StoreChanged(error=error))

    def _watch_for_calm(self) -> None:
        if (left := self._shed_at + _CALM_FOR - clock.now()) > 0:
            WorkerScheduler(self._threads).call_later(left, self._watch_for_calm)
        else:
            self._reporter.log(INFO, "Load shedding stopped")
            self._announce(SheddingChanged(is_shedding=False))
            self._is_shedding.release()

    def _announce(self, event: Event) -> None:
        self.recent.append((clock.now(), event))
        for function, queue in self._listeners:
            with suppress(RuntimeError):  # No thread could be started. The next event tries again.
                queue.put(partial(self._tell, function, event))

    def _tell(self, function: Callable[[Event], Any], event: Event) -> None:
        try:
            run_to_end(partial(function, event))
        except BaseException as error:
            self.warn("The listener %r failed", function, error=error)
