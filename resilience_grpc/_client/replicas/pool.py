"""Keeps one channel's connections in step with its addresses, off the call path."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

from ..._core.client.lease import Lease
from ..._core.plans.registry import Registry
from ..._core.scheduler import Timer
from ..._mechanisms.replicas.balancer import Balancer
from ..._mechanisms.replicas.look_ups import pause_after
from ..._mechanisms.replicas.replica import Connectivity, Replica
from ..._mechanisms.replicas.reported_health import Rounds
from ..._mechanisms.replicas.subset import Subset
from ..._policy.schema import Replicas
from ..._runtime.threads import Threads
from .addresses import Address, Addresses
from .connection import Dialler, GrpcConnection
from .resolver import Resolver

_TICK, _QUICK_TICK = 1.0, 0.02
_EARLY = 0.002  # A timer may fire this much before its time.
_socket_numbers = itertools.count()


class Pool:
    """It starts with its first use, so a channel that is made before a fork works in the child."""

    def __init__(
        self, addresses: Addresses, dialler: Dialler, registry: Registry, threads: Threads, target: str | None
    ) -> None:
        self._resolver = Resolver(addresses, dialler.options, threads, registry.observer)
        self.service_config = dialler.options.service_config
        self._dialler, self._registry, self._threads = dialler, registry, threads
        self._target, self._scheduler = target, dialler.scheduler
        self._lock = threading.RLock()
        self._pid: int | None = None
        self._is_closed = False
        self._reset()
        if (problem := self.service_config.ring_hash_problem) and not self.balancer.affinity:
            registry.observer.warn("ring_hash is ignored, because %s. Set replicas.affinity", problem)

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
                self._resolver.poll(True, self.balancer.on_change, self._scheduler.now())
                # In a context of its own, or it would keep the first caller's request alive.
                Context().run(self._scheduler.call_soon, self._chore(Pool._check_health))
            elif self._registry.policy.replicas_for(self._target) is self.balancer.settings:
                return self.balancer
            self._connect()
            self._wake()
        return self.balancer

    def connectivity(self) -> Connectivity | None:
        """None until it has started."""
        return None if self._pid is None else self.balancer.connectivity(self._scheduler.now())

    def channels(self) -> list[Any]:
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
        self.balancer.on_change = self._chore(Pool._wake)
        self.balancer.redial = self._chore(Pool._redial)
        self._heeds_health = self._is_awake = False
        self._timer: Timer | None = None
        self._subset = Subset(self._registry.random())
        self._resolver.reset()
        self._open: set[GrpcConnection] = set()
        self._retired: dict[GrpcConnection, tuple[Replica, float]] = {}  # Whose each was, and until when.

    def _chore(self, chore: Callable[["Pool"], None]) -> Callable[[], None]:
        """It does not keep the pool alive."""
        return partial(_do, chore, weakref.ref(self))

    def _wake(self) -> None:
        """From any thread, under any lock."""
        if not self._is_awake:
            self._is_awake = True
            Context().run(self._scheduler.call_soon, self._chore(Pool._tick))

    def _tick(self) -> None:
        with self._lock:
            now, balancer, resolver = self._scheduler.now(), self.balancer, self._resolver
            self._is_awake, pause = False, _TICK
            if self._is_closed or not self._scheduler.is_available():
                return
            try:
                self._close_drained(now)
                balancer.review(now)
                for replica in balancer.replicas:
                    if replica.has_gone_silent(now):
                        self._replace_connection(replica, now)
                self._end_dead_streams(now)
                is_due = now + _EARLY >= resolver.asked_at + pause_after(resolver.asked_at, balancer)
                has_news = resolver.poll(is_due, balancer.on_change, now)
                if has_news or self._subset.is_unsettled(balancer):
                    self._connect()
                pause = resolver.asked_at + pause_after(resolver.asked_at, balancer) - now
                pause = min(pause, _QUICK_TICK if resolver.questions else _TICK)
            finally:
                if self._timer is not None:
                    self._timer.cancel()
                self._timer = self._scheduler.call_later(pause, self._chore(Pool._tick))

    def _check_health(self) -> None:
        now, balancer = self._scheduler.now(), self.balancer
        replicas = balancer.fleet
        may_ask = self._heeds_health or not replicas
        pause = self._rounds.next_look_in(len(replicas), now) if may_ask else _TICK
        self._scheduler.call_later(pause, self._chore(Pool._check_health))
        with self._lock:
            self._update_heeding(balancer.replicas, len(balancer.fleet), balancer.settings)
            attempts = sum(each.attempts for each in replicas)
            reachable = sum(each.is_reachable for each in replicas)
            if self._heeds_health and self._rounds.claim(attempts, len(replicas), reachable, now):
                balancer.review(now)
                for replica in replicas:
                    replica.connection.check_health(now)  # type: ignore[attr-defined]

    def _update_heeding(self, replicas: Sequence[Replica], count: int, settings: Replicas) -> None:
        is_off = self._threads.is_closed or self._is_closed or self._dialler.options.inhibits_health
        # A lone replica gets the calls whatever it says, so it is spared the question.
        if (heeds := settings.watch_health and count > 1 and not is_off) != self._heeds_health:
            self._heeds_health = heeds
            for replica in replicas:
                replica.connection.heed_health(heeds, replica.is_reachable)  # type: ignore[attr-defined]

    def _connect(self) -> None:
        balancer, resolver, now = self.balancer, self._resolver, self._scheduler.now()
        settings, addresses = self._registry.policy.replicas_for(self._target), resolver.addresses
        balancer.affinity = settings.affinity or self.service_config.affinity
        old = {each.address: each for each in balancer.replicas}
        replicas = [
            old.pop(target) if target in old else self._new_replica(addresses[target])
            for target in self._subset.choose(addresses, balancer, settings.max_connections, now)
        ]
        left_out = len(balancer.replicas) - len(balancer.fleet)
        self._update_heeding(replicas, len(replicas) - left_out, settings)
        has_untried = resolver.awaits_first_answers or self._subset.has_untried
        balancer.update(replicas, settings, now, resolver.resolved_at, has_untried)
        for replica in old.values():
            self._retire(replica.connection, replica, now)

    def _new_replica(self, address: Address) -> Replica:
        return Replica(address.target, self._dial(address, f"shared {id(self._registry)}"), address.name)

    def _dial(self, address: Address, socket: str) -> GrpcConnection:
        connection = GrpcConnection(self._dialler, address, socket, self._heeds_health)
        self._open.add(connection)
        return connection

    def _replace_connection(self, replica: Replica, now: float) -> None:
        old: Any = replica.connection
        replica.connection = replica.in_use = self._dial(old.address, f"own {next(_socket_numbers)}")
        self.balancer.review(now)
        self._retire(old, replica, now)

    def _redial(self) -> None:
        with self._lock:
            for replica in self.balancer.replicas:
                if replica.connection.ignoring_health().connectivity() is Connectivity.DOWN:
                    self._replace_connection(replica, self._scheduler.now())

    def _retire(self, connection: Any, replica: Replica, now: float) -> None:
        connection.heed_health(False)
        self._retired[connection] = replica, now

    def _end_dead_streams(self, now: float) -> None:
        """A stream on a connection that gets no more calls goes on while its server answers at all."""
        doubted: dict[Any, Replica] = {each: replica for each, (replica, _) in self._retired.items()}
        doubted |= {each.connection: each for each in self.balancer.replicas if each.is_given_up(now)}
        for connection, replica in doubted.items():
            if leases := _sent_on(connection, replica.streams.copy()):
                connection.ping(partial(_end_if_silent, leases), now)

    def _close_drained(self, now: float) -> None:
        for connection, (replica, retired_at) in list(self._retired.items()):
            # Not at once, since a call may have picked it and not yet said so.
            if now >= retired_at + _TICK / 2 and not _sent_on(connection, replica.calls | replica.streams):
                del self._retired[connection]
                self._open.discard(connection)
                connection.close()


def _sent_on(connection: GrpcConnection, leases: Iterable[Any]) -> list[Lease]:
    """A lease that has not yet noted its connection may be about to."""
    return [each for each in leases if each.connection in (connection, connection.ignoring_health(), None)]


def _do(chore: Callable[[Pool], None], reference: "weakref.ref[Pool]") -> None:
    if (pool := reference()) is not None and not pool._is_closed:
        chore(pool)


def _end_if_silent(leases: list[Lease], since: float) -> None:
    for lease in leases:
        if (end := lease.end_if_silent) is not None:
            end(since)


def _close_all(connections: set[GrpcConnection]) -> None:
    while connections:
        connections.pop().close()
