"""Keeps one channel's connections in step with its addresses, off the call path."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from ..._core.plans.registry import Registry
from ..._core.scheduler import Scheduler
from ..._mechanisms.replicas.balancer import Balancer
from ..._mechanisms.replicas.replica import Connectivity, Replica
from ..._mechanisms.replicas.reported_health import Rounds, is_worth_asking
from ..._mechanisms.replicas.subset import Subset
from ..._policy.schema import Replicas
from ..._runtime.threads import Threads
from .addresses import Address, Addresses
from .connection import Dialler, GrpcConnection
from .method_configs import MethodConfigs
from .resolver import Resolver

_TICK = 1.0
_EARLY = 0.002  # A timer may fire this much before its time.
_RETRIES_IN_CONFIG = (
    "The service config for %r has retries, which stay on the replica that failed. Move them to the policy, "
    "as `resilience-grpc import` does."
)


class _Retired(NamedTuple):
    """A connection that is closed once these attempts are over."""

    connection: Any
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
        self._resolver = Resolver(addresses, threads, scheduler, registry.observer)
        self.method_configs = MethodConfigs(dialler.service_config)
        if self.method_configs.has_retries:
            registry.observer.warn(_RETRIES_IN_CONFIG, target)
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
                self._pid, self._rounds = os.getpid(), Rounds(self._scheduler.now())
                weakref.finalize(
                    self, self._scheduler.call_soon, partial(_close_all, self._open)
                ).atexit = False
                self._resolver.ask(self._resolved, self._scheduler.now())
                # In a context of its own, or it would keep the first caller's request alive.
                for chore in (Pool._tick, Pool._check_health):
                    Context().run(self._scheduler.call_soon, partial(_do, chore, weakref.ref(self)))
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
        self._heeds_health = False
        self._subset = Subset(self._registry.random())
        self._resolver.reset()
        self._down: set[str] = set()
        self._open: set[GrpcConnection] = set()
        self._retired: list[_Retired] = []

    def _tick(self) -> None:
        now, balancer = self._scheduler.now(), self.balancer
        period = balancer.settings.resolve_every
        self._scheduler.call_later(min(_TICK, period), partial(_do, Pool._tick, weakref.ref(self)))
        with self._lock:
            self._close_drained()
            balancer.review(now)
            for replica in balancer.replicas:
                if replica.has_gone_silent(now):
                    self._replace_connection(replica)
            # With every replica gone, new ones have probably taken their place.
            is_due = now + _EARLY >= self._resolver.asked_at + period
            if is_due or balancer.connectivity(now) is not Connectivity.SERVING:
                self._resolver.ask(self._resolved, now)

    def _check_health(self) -> None:
        now, replicas = self._scheduler.now(), self.balancer.replicas
        attempts = sum(each.attempts for each in replicas)
        is_due = self._rounds.claim(attempts, len(replicas), sum(each.is_reachable for each in replicas), now)
        may_ask = self._heeds_health or self.balancer.is_resolving
        pause = self._rounds.next_look_in(len(replicas), now) if may_ask else _TICK
        self._scheduler.call_later(pause, partial(_do, Pool._check_health, weakref.ref(self)))
        with self._lock:
            self._update_heeding(self.balancer.replicas, self.balancer.settings)
        for replica in replicas if is_due else ():
            replica.connection.check_health()  # type: ignore[attr-defined]

    def _update_heeding(self, replicas: Sequence[Replica], settings: Replicas) -> None:
        heeds = is_worth_asking(settings, len(replicas)) and not (self._threads.is_closed or self._is_closed)
        if heeds != self._heeds_health:
            self._heeds_health = heeds
            for replica in replicas:
                replica.connection.heed_health(heeds, replica.is_reachable)  # type: ignore[attr-defined]

    def _resolved(self) -> None:
        with self._lock:
            if not self._is_closed:
                states = {each.address: each.connection.connectivity() for each in self.balancer.replicas}
                self._down = {address for address, state in states.items() if state is Connectivity.DOWN}
                self._connect()

    def _connect(self) -> None:
        balancer, settings = self.balancer, self._registry.policy.replicas_for(self._target)
        if (addresses := self._resolver.addresses) is None:
            return
        old = {each.address: each for each in balancer.replicas}
        replicas = [
            old.pop(target) if target in old else Replica(target, self._dial(addresses[target]))
            for target in self._subset.choose(addresses, self._down, settings.max_connections)
        ]
        self._update_heeding(replicas, settings)
        balancer.update(replicas, settings, self._scheduler.now())
        for replica in old.values():
            self._retire(_Retired(replica.connection, replica, None))

    def _dial(self, address: Address) -> GrpcConnection:
        connection = GrpcConnection(self._dialler, address, self._scheduler, self._heeds_health)
        self._open.add(connection)
        return connection

    def _replace_connection(self, replica: Replica) -> None:
        old: Any = replica.connection
        replica.connection = replica.in_use = self._dial(old.address)
        self.balancer.review(self._scheduler.now())
        self._retire(_Retired(old, replica, replica.calls | replica.streams))

    def _retire(self, retired: _Retired) -> None:
        retired.connection.heed_health(False)
        self._retired.append(retired)

    def _close_drained(self) -> None:
        for retired in [each for each in self._retired if not each.is_in_use]:
            self._retired.remove(retired)
            self._open.discard(retired.connection)
            retired.connection.close()


def _do(chore: Callable[[Pool], None], reference: "weakref.ref[Pool]") -> None:
    if (pool := reference()) is not None and not pool._is_closed:
        chore(pool)


def _close_all(connections: set[GrpcConnection]) -> None:
    while connections:
        connections.pop().close()
