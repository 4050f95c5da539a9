"""Keeps one channel's connections in step with its addresses, off the call path."""

import math
import os
import threading
import weakref
from collections.abc import Hashable
from contextvars import Context
from functools import partial
from typing import NamedTuple

from ..._core.plans.registry import Registry
from ..._core.scheduler import Scheduler
from ..._mechanisms.replicas.balancer import Balancer
from ..._mechanisms.replicas.replica import Connectivity, Replica
from ..._mechanisms.replicas.subset import Subset
from ..._runtime.threads import Threads
from .addresses import Address, Addresses, Name, look_up, parse
from .connection import Dialler, GrpcConnection

_TICK = 1.0


class _Retired(NamedTuple):
    """A connection that is closed once these attempts are over."""

    connection: GrpcConnection
    replica: Replica
    leases: set[Hashable] | None  # None: all of the replica's.

    @property
    def is_in_use(self) -> bool:
        in_flight = self.replica.calls | self.replica.streams
        return bool(in_flight if self.leases is None else in_flight & self.leases)


class Pool:
    """It starts with its first use, so a channel that is made before a fork works in the child."""

    def __init__(
        self,
        addresses: Addresses,
        dialler: Dialler,
        registry: Registry,
        threads: Threads,
        target: str | None,
        scheduler: Scheduler,
    ) -> None:
        self._source = addresses if callable(addresses) else parse(addresses)
        if not self._source:
            raise ValueError("the list of addresses is empty")
        self._dialler, self._registry, self._threads = dialler, registry, threads
        self._target, self._scheduler = target, scheduler
        self._lock = threading.RLock()
        self._pid: int | None = None
        self._is_closed = False
        self._reset()

    def start(self) -> Balancer:
        if self._pid not in (None, os.getpid()):
            self._lock = threading.RLock()
            self._pid = None
            self._reset()
        with self._lock:
            self._registry.add_balancer(self.balancer)
            if self._is_closed:
                return self.balancer
            if self._pid is None:
                self._pid = os.getpid()
                weakref.finalize(
                    self, self._scheduler.call_soon, partial(_close_all, self._open)
                ).atexit = False
                self._resolve(self._scheduler.now())
                # In a context of its own, or it would keep the first caller's request alive.
                Context().run(self._scheduler.call_soon, partial(_tick, weakref.ref(self)))
            else:
                self._connect()  # The policy has changed.
        return self.balancer

    def connectivity(self) -> Connectivity | None:
        """None until it has started."""
        return None if self._pid is None else self.balancer.connectivity(self._scheduler.now())

    def channels(self) -> list[object]:
        """Those of the replicas that are reachable, or else of any one."""
        replicas = self.start().replicas
        self.connectivity()
        chosen = [each for each in replicas if each.is_reachable] or replicas[:1]
        return [each.in_use.channel for each in chosen]  # type: ignore[attr-defined]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._registry.balancers.discard(self.balancer)
        _close_all(self._open)

    def _reset(self) -> None:
        self.balancer = Balancer(
            self._registry.policy.replicas_for(self._target), self._target, self._registry.random
        )
        self._subset = Subset(self._registry.random())
        self._addresses: dict[str, Address] = {}
        self._answers: dict[Name, list[Address]] = {}
        self._down: set[str] = set()
        self._open: set[GrpcConnection] = set()
        self._retired: list[_Retired] = []
        self._resolved_at, self._is_resolving = -math.inf, False

    def _tick(self) -> None:
        now, balancer = self._scheduler.now(), self.balancer
        period = balancer.settings.resolve_every
        self._scheduler.call_later(min(_TICK, period), partial(_tick, weakref.ref(self)))
        with self._lock:
            self._close_drained()
            balancer.review(now)
            for replica in balancer.replicas:
                if replica.has_gone_silent(now):
                    self._replace_connection(replica)
            # With every replica gone, new ones have probably taken their place.
            if (
                now >= self._resolved_at + period * 0.99
                or balancer.connectivity(now) is not Connectivity.SERVING
            ):
                self._resolve(now)

    def _resolve(self, now: float) -> None:
        source = self._source
        if self._is_resolving:
            return
        self._resolved_at, self._is_resolving = now, True
        if callable(source) or any(isinstance(each, Name) for each in source):
            self._threads.run_on_worker(self._look_up)
        else:
            self._resolved(self._expand(source))

    def _look_up(self) -> None:
        addresses: list[Address] = []
        try:
            addresses = self._expand(parse(self._source()) if callable(self._source) else self._source)
        except Exception as error:
            self._registry.observer.warn(
                "Finding the replicas of %r failed", self._target or self._source, error=error
            )
        finally:
            self._scheduler.call_soon(partial(self._resolved, addresses))

    def _expand(self, entries: list[Address | Name]) -> list[Address]:
        # A name that has never had an answer is left to grpcio, which has a resolver and errors of its own.
        self._answers = {
            name: look_up(name) or self._answers.get(name) or [Address(str(name))]
            for name in entries
            if isinstance(name, Name)
        }
        return [
            each
            for entry in entries
            for each in (self._answers[entry] if isinstance(entry, Name) else [entry])
        ]

    def _resolved(self, addresses: list[Address]) -> None:
        with self._lock:
            self._is_resolving = False
            if not self._is_closed:
                self._addresses = {each.target: each for each in addresses} or self._addresses
                self._down = {
                    each.address
                    for each in self.balancer.replicas
                    if each.connection.connectivity() is Connectivity.DOWN
                }
                self._connect()

    def _connect(self) -> None:
        balancer, settings = self.balancer, self._registry.policy.replicas_for(self._target)
        if self._is_resolving and balancer.is_resolving:
            return
        old = {each.address: each for each in balancer.replicas}
        replicas = []
        for target in self._subset.choose(self._addresses, self._down, settings.max_connections):
            replica = old.pop(target, None) or Replica(target, self._dial(target, settings.watch_health))
            replicas.append(replica)
        was_watching = balancer.settings.watch_health
        balancer.update(replicas, settings, self._scheduler.now())
        self._retired += [_Retired(each.connection, each, None) for each in old.values()]  # type: ignore[arg-type]
        for replica in replicas if was_watching != settings.watch_health else ():
            self._replace_connection(replica)

    def _dial(self, target: str, watches_health: bool) -> GrpcConnection:
        connection = GrpcConnection(self._dialler, self._addresses[target], watches_health)
        self._open.add(connection)
        return connection

    def _replace_connection(self, replica: Replica) -> None:
        old, new = replica.connection, self._dial(replica.address, self.balancer.settings.watch_health)
        replica.connection = replica.in_use = new
        self.balancer.review(self._scheduler.now())
        self._retired.append(_Retired(old, replica, replica.calls | replica.streams))  # type: ignore[arg-type]

    def _close_drained(self) -> None:
        for retired in [each for each in self._retired if not each.is_in_use]:
            self._retired.remove(retired)
            self._open.discard(retired.connection)
            retired.connection.close()


def _tick(reference: "weakref.ref[Pool]") -> None:
    if (pool := reference()) is not None and not pool._is_closed:
        pool._tick()


def _close_all(connections: set[GrpcConnection]) -> None:
    while connections:
        connections.pop().close()
