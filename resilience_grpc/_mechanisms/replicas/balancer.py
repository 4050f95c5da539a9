"""Picks a replica for each attempt.

The pick is the least loaded of a few replicas: the next in turn, and some at random. Left out are those that
are unreachable or ejected, those that the call has tried, and those that lag (see `standing`). A lagging
replica is still chosen for a probe, or when its peers are loaded by more than its handicap. None of that ever
leaves a call with no replica: each rule gives way when it would.

An attempt that is refused, or fails quickly, counts as in flight for a while longer. Otherwise the replica
that does the least work would look the least loaded.

If no replica says that it is healthy, health is ignored, as it would be on a plain channel.
"""

import heapq
import itertools
import math
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from ..._policy.schema import Replicas
from ..dependency import Dependency
from . import standing
from .replica import Connection, Connectivity, Replica, ReplicaReading
from .usual import SAME, Usual

POLL = 0.005  # How often connections are looked at, while one is not serving.
_RIVALS = 5  # With only one, replicas of unequal capacity had longer queues than under Envoy.
_HEALTH_PATIENCE = 0.25
_SETTLED = 1.0  # Replicas that connect this soon after the first need no slow start.
_COLDEST = 0.1
_REFUSAL_WEIGHS_FOR = 1.0
_MAX_PHANTOMS = 10_000
_MAX_METHODS = 1000

_SERVING, _CONNECTING = Connectivity.SERVING, Connectivity.CONNECTING


class Result(NamedTuple):
    """How an attempt ended."""

    method: str
    dependency: Dependency
    latency: float | None  # None for a stream.
    succeeded: bool = False
    timed_out: bool = False


class Finding(NamedTuple):
    is_replicas_own: bool = False  # The failure says nothing of the service, since its peers can stand in.
    was_ejected: bool = False


_NOTHING_FOUND = Finding()


class Balancer:
    """A healthy pick and its result take no lock."""

    def __init__(self, settings: Replicas, target: str | None, random: Callable[[], float]) -> None:
        self.settings, self.target = settings, target
        self.replicas: tuple[Replica, ...] = ()
        self.on_ejection: Callable[[str | None], object] = lambda target: None
        self.is_resolving = True  # No addresses have been given yet.
        self._random = random
        self._lock = threading.RLock()
        self._usual: dict[str, Usual] = {}
        self._picks = int(random() * 1000)  # So that many clients do not all begin at the same replica.
        self._present: tuple[Replica, ...] = ()  # Reachable, and not ejected.
        self._calm: tuple[Replica, ...] = ()  # The same, if none of them needs any care.
        self._is_connecting = False
        self._review_at = -math.inf
        self._first_served_at = math.inf
        self._last_healthy_at = -math.inf
        self._phantoms: list[tuple[float, int, Replica]] = []
        self._order = itertools.count()

    def update(self, replicas: Sequence[Replica], settings: Replicas, now: float) -> None:
        with self._lock:
            if not self.replicas:
                self._last_healthy_at = now
            self.replicas, self.settings, self.is_resolving = tuple(replicas), settings, False
            self.review(now)

    def forget(self) -> None:
        with self._lock:
            for replica in self.replicas:
                replica.forget()
            self._usual, self._review_at = {}, -math.inf

    def connectivity(self, now: float) -> Connectivity:
        if now >= self._review_at:
            self.review(now)
        if self._present or any(each.is_reachable for each in self.replicas):
            return _SERVING
        return _CONNECTING if self.is_resolving or self._is_connecting else Connectivity.DOWN

    def stop_waiting_for_health(self, now: float) -> None:
        """Any replica that is connected is used, until one has said that it is healthy."""
        if self._last_healthy_at > -math.inf:
            self._last_healthy_at = -math.inf
            self.review(now)

    def pick_if_calm(self, now: float) -> Replica | None:
        """For a unary call's first attempt. None if there is more to it than comparing loads."""
        if now >= self._review_at:
            self.review(now)
        replicas = self._calm
        if not replicas:
            return None
        self._picks = turn = self._picks + 1
        replica = replicas[turn % len(replicas)]
        if replica.calls:
            for other in self._rivals(replicas):
                if len(other.calls) < len(replica.calls):
                    replica = other
        if replica.in_use.connectivity() is _SERVING:
            return replica
        self.review(now)
        return None

    def pick(
        self, holder: Hashable, is_stream: bool, tried: Collection[Replica], now: float
    ) -> Replica | None:
        """None only if there are no replicas at all."""
        with self._lock:
            if now >= self._review_at:
                self.review(now)
            if not self.replicas:
                return None
            self._picks += 1
            replica = self._choose(holder, is_stream, tried, now)
            if replica.is_reachable and replica.in_use.connectivity() is not _SERVING:
                replica.probe = None
                self.review(now)
                replica = self._choose(holder, is_stream, tried, now)
            return replica

    def record_success(self, replica: Replica, method: str, latency: float, now: float) -> None:
        usual = self._usual.get(method) or self._usual_for(method)
        replica.count_answer(now - latency)
        replica.count_latency(latency, usual.slowness_of(latency, not replica.is_slow))
        if usual.failed_on:
            usual.failed_on = set()
        if replica.strikes or replica.slowness:
            self._reconsider(replica, now)

    def record(self, replica: Replica, holder: Hashable, result: Result, now: float) -> Finding:
        method, dependency, latency = result.method, result.dependency, result.latency
        was_probe, usual = replica.probe is holder, self._usual_for(method)
        with self._lock:
            if was_probe:
                replica.probe = None
            if dependency is Dependency.WELL and result.succeeded and latency is not None:
                self.record_success(replica, method, latency, now)
            else:
                self._learn(replica, result, usual, now)
                self._reconsider(replica, now)
            if was_probe and replica.is_lagging:
                standing.strike(replica, self._picks, self.settings.eject, now)
            return (
                self._judge_failure(replica, usual, now)
                if dependency is Dependency.AT_FAULT
                else _NOTHING_FOUND
            )

    def review(self, now: float) -> None:
        """Looks at every connection, and at whatever else time alone can change."""
        with self._lock:
            while self._phantoms and self._phantoms[0][0] <= now:
                heapq.heappop(self._phantoms)[2].phantoms -= 1
            is_troubled = self._poll(now)
            self._present = present = tuple(
                each for each in self.replicas if each.is_reachable and now >= each.ejected_until
            )
            needs_care = self._phantoms or any(
                each.is_lagging or self._warmth(each, now) < 1 for each in present
            )
            self._calm = () if needs_care or self.settings.balance == "round_robin" else present
            is_changing = is_troubled or needs_care or len(present) < len(self.replicas)
            self._review_at = now + POLL if is_changing else math.inf

    def readings(self, now: float) -> list[ReplicaReading]:
        services = tuple(sorted({method.rpartition("/")[0] for method in list(self._usual)}))
        return [each.reading(self.target, services, now) for each in self.replicas]

    def _poll(self, now: float) -> bool:
        """True if health is being ignored."""
        connections: list[Connection] = [each.connection for each in self.replicas]
        states = [each.connectivity() for each in connections]
        if _SERVING in states:
            self._last_healthy_at = now
        may_connect = _CONNECTING in states and now < self._last_healthy_at + _HEALTH_PATIENCE
        if is_ignored := _SERVING not in states and not may_connect:
            connections = [each.ignoring_health() for each in connections]
            states = [each.connectivity() for each in connections]
        for replica, connection, state in zip(self.replicas, connections, states, strict=True):
            if state is _SERVING and not replica.is_reachable:
                self._first_served_at = min(self._first_served_at, now)
                if now > self._first_served_at + _SETTLED:
                    replica.reached_at = now
            replica.in_use, replica.is_reachable = connection, state is _SERVING
        self._is_connecting = _CONNECTING in states
        return is_ignored

    def _warmth(self, replica: Replica, now: float) -> float:
        """The share of its calls that it is ready for."""
        period = self.settings.slow_start
        return min(1.0, max(_COLDEST, (now - replica.reached_at) / period)) if period else 1.0

    def _choose(self, holder: Hashable, is_stream: bool, tried: Collection[Replica], now: float) -> Replica:
        def prefer(replicas: Sequence[Replica], test: Callable[[Replica], object]) -> Sequence[Replica]:
            return [each for each in replicas if test(each)] or replicas

        replicas = self._present or prefer(self.replicas, lambda each: each.is_reachable)
        replicas = prefer(replicas, lambda each: each not in tried)
        by_turn = self.settings.balance == "round_robin"
        sound = replicas if by_turn else prefer(replicas, lambda each: not each.is_lagging)
        warm = prefer(sound, lambda each: (warmth := self._warmth(each, now)) == 1 or self._random() < warmth)
        best = warm[self._picks % len(warm)]
        if by_turn:
            return best
        best = min(best, *self._rivals(warm), key=lambda each: each.load(is_stream))
        # Only a first attempt is staked on a lagging replica.
        for each in () if tried or sound is replicas else replicas:
            if not each.is_lagging:
                continue
            if each.probe is None and (self._picks >= each.probe_at_pick or now >= each.probe_at):
                # A stream may last for hours, so the next probe does not wait for it.
                each.probe = None if is_stream else holder
                if is_stream:
                    standing.strike(each, self._picks, None, now)
                return each
            if (each.load(is_stream) + 1) * standing.handicap(each) < best.load(is_stream) + 1:
                return each
        return best

    def _rivals(self, replicas: Sequence[Replica]) -> list[Replica]:
        first = int(self._random() * len(replicas))
        return [replicas[first - step] for step in range(min(_RIVALS, len(replicas)))]

    def _usual_for(self, method: str) -> Usual:
        if method not in self._usual and len(self._usual) >= _MAX_METHODS:
            return Usual()
        return self._usual.setdefault(method, Usual())

    def _learn(self, replica: Replica, result: Result, usual: Usual, now: float) -> None:
        dependency, latency = result.dependency, result.latency
        if dependency is Dependency.WELL:
            replica.count_answer(now - (latency or 0.0))
            usual.failed_on = set()
        elif dependency is Dependency.AT_FAULT:
            replica.count_failure(now)
        if result.timed_out or dependency is not Dependency.NOT_JUDGED:
            replica.timeouts_in_a_row = replica.timeouts_in_a_row + 1 if result.timed_out else 0
        if dependency is Dependency.OVERLOADED:
            self._weigh_on(replica, max(_REFUSAL_WEIGHS_FOR, usual.latency), now)
        elif latency is not None and (slowness := usual.slowness_of(latency, learns=False)):
            # One that lost a hedge, or was cut short, would have taken longer.
            replica.count_latency(latency, slowness + SAME * (dependency is not Dependency.WELL))
        elif latency is not None and latency < usual.latency / 2:
            self._weigh_on(replica, usual.latency - latency, now)

    def _weigh_on(self, replica: Replica, seconds: float, now: float) -> None:
        if len(self._phantoms) < _MAX_PHANTOMS:
            heapq.heappush(self._phantoms, (now + seconds, next(self._order), replica))
            replica.phantoms += 1
            self._calm, self._review_at = (), min(self._review_at, now + POLL)

    def _reconsider(self, replica: Replica, now: float) -> None:
        with self._lock:
            is_good = not (replica.is_suspect or replica.slowness)
            replica.good_in_a_row = replica.good_in_a_row + 1 if is_good else 0
            if replica.good_in_a_row >= standing.FORGIVEN_AFTER:
                replica.strikes = 0
            if replica not in self._present or (is_good and not replica.is_lagging):
                return
            for each in standing.compare(self._present, replica, self.settings.balance == "least_latency"):
                standing.strike(each, self._picks, self.settings.eject, now)
                self._calm, self._review_at = (), min(self._review_at, now + POLL)

    def _judge_failure(self, replica: Replica, usual: Usual, now: float) -> Finding:
        eject, replicas = self.settings.eject, self.replicas
        if len(usual.failed_on) < len(replicas):
            usual.failed_on.add(replica.address)
        can_eject = eject is not None and standing.has_room_to_eject(replicas, eject, now)
        was_ejected = False
        if (
            eject
            and can_eject
            and replica in self._present
            and standing.deserves_ejection(replica, self._present, eject)
        ):
            standing.eject_for_a_while(replica, eject, now)
            self.review(now)
            self.on_ejection(self.target)
            was_ejected = True
        is_avoided = replica.is_failing and (can_eject or self.settings.balance != "round_robin")
        is_out = replica not in self._present and bool(self._present)
        # A method that fails on most replicas is broken itself, however well they serve the others.
        is_widespread = 2 * len(usual.failed_on) > len(replicas)
        return Finding((is_avoided or is_out) and not is_widespread, was_ejected)
