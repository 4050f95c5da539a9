"""Picks a replica for each attempt.

The pick is the least loaded of a few replicas: the next in turn, and some at random. Left out are those that
are unreachable or ejected, those that the call has tried, and those that lag (see `standing`). A lagging
replica is still chosen for a probe, or when its peers are loaded by more than its handicap. None of that ever
leaves a call with no replica: each rule gives way when it would.

An attempt that is refused, or fails quickly, counts as in flight for a while longer. Otherwise the replica
that does the least work would look the least loaded. For the same reason, a replica in its slow start both
misses some of its turns and counts as more loaded than it is.

A call with a key goes where `affinity` says, even to a replica that lags. One failure or a few cache misses
make a replica lag, and are no reason to move all its keys.

If no replica says that it is healthy, health is ignored, as it would be on a plain channel.
"""

import heapq
import itertools
import math
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ..._policy.schema import Replicas
from ..dependency import Dependency
from . import affinity, standing
from .baseline import SAME, Baseline
from .replica import Connection, Connectivity, Replica, ReplicaReading, without_unreachable_families
from .waiters import Waiters, poll_after

_SOONEST_REVIEW, _LATEST_REVIEW = 0.005, 0.25  # While a replica is out or warming up.
_RIVALS = 5  # With only one, replicas of unequal capacity had longer queues than under Envoy.
_HEALTH_PATIENCE = 0.25
_LOOK_UP_PATIENCE = 0.5  # How long after the loss of the last replica calls wait for new addresses.
_OWNER_PATIENCE = 0.5  # How long after a replica began to connect its keys wait for it.
_SETTLED = 1.0  # No slow start for one that connects this soon after the first, or was down so briefly.
_LASTING = 10.0  # A watch never ends, so it counts as an answer once it has gone on for this long.
_COLDEST = 0.1
_MAX_PENALTIES = 10_000
_MAX_METHODS = 1000

_SERVING, _CONNECTING, _DOWN = Connectivity.SERVING, Connectivity.CONNECTING, Connectivity.DOWN


class Result(NamedTuple):
    """How an attempt ended."""

    method: str
    dependency: Dependency
    seconds: float
    succeeded: bool = False
    timed_out: bool = False
    was_refused: bool = False  # With a code that asks the caller to back off or to try again.
    is_stream: bool = False
    is_latency: bool = True  # A stream's length is one only if it was all a vain wait for the first message.


class Blame(NamedTuple):
    is_replicas_own: bool = False  # The failure says nothing of the service, since its peers can stand in.
    was_ejected: bool = False


_NO_BLAME = Blame()


class Balancer:
    """A healthy pick and its result take no lock."""

    def __init__(self, settings: Replicas, target: str | None, random: Callable[[], float]) -> None:
        self.settings, self.target = settings, target
        self.affinity = settings.affinity  # A metadata key. A service config may also name one.
        self.replicas: tuple[Replica, ...] = ()
        self.fleet: tuple[Replica, ...] = ()  # The same, less any family of addresses that cannot be reached.
        self.is_reachable = False  # Any of them is.
        self.lost_at = -math.inf  # When a replica last lost its connection or its health.
        self.used_at = -math.inf  # When a review last found that it had picked since the one before.
        self.waiters = Waiters()
        self.on_ejection: Callable[[str | None], object] = lambda target: None
        self.on_change: Callable[[], object] = lambda: None  # Of any replica's state. It must not block.
        self.redial: Callable[[], object] = lambda: None  # Ends the back-off of those that are down.
        self._missed_at = -math.inf  # When a call last found no replica connected.
        self._resolved_at, self._has_untried = math.inf, True
        self._random = random
        self._lock = threading.RLock()
        self._baselines: dict[str, Baseline] = {}
        self._picks = int(random() * 1000)  # So that many clients do not all begin at the same replica.
        self._picks_reviewed = self._picks
        self._present: tuple[Replica, ...] = ()  # Reachable, and not ejected. The next two divide them.
        self._sound: tuple[Replica, ...] = ()
        self._lagging: tuple[Replica, ...] = ()
        self._owners: tuple[Replica, ...] = ()  # Of keys: those present, and those that soon should be.
        self._is_connecting = False
        self._review_at = self._last_healthy_at = -math.inf
        self._first_served_at = math.inf
        self._penalties: list[tuple[float, int, Replica, int]] = []
        self._order = itertools.count()

    def update(
        self,
        replicas: Sequence[Replica],
        settings: Replicas,
        now: float,
        resolved_at: float = math.inf,
        has_untried: bool = False,
    ) -> None:
        """`has_untried`: there are more addresses, which are still to be resolved or dialled."""
        with self._lock:
            self._resolved_at, self._has_untried = resolved_at, has_untried
            if not self.replicas:
                self._last_healthy_at = now
            self.replicas, self.settings = tuple(replicas), settings
            self.review(now)

    def forget(self) -> None:
        with self._lock:
            for replica in self.replicas:
                replica.forget()
            self._baselines, self._review_at = {}, -math.inf

    def connectivity(self, now: float) -> Connectivity:
        if (present := self._present) and now < self._review_at:
            # Looked at afresh, or a call would learn only from its pick that it has to wait.
            if present[0].in_use.connectivity() is _SERVING:
                return _SERVING
            self._note_loss(now)
        with self._lock:
            if now >= self._review_at:
                self.review(now)
            if self.is_reachable:
                return _SERVING
            is_stale = self._resolved_at < self.lost_at and now < self.lost_at + _LOOK_UP_PATIENCE
            return _CONNECTING if self._is_connecting or self._has_untried or is_stale else _DOWN

    def connectivity_for_call(self, now: float) -> Connectivity:
        """A plain channel dials at its first call after a loss. What we found out before that is too old."""
        if (state := self.connectivity(now)) is _SERVING:
            return state
        is_first, self._missed_at = self._missed_at < self.lost_at, now
        if is_first:
            self.redial()
        return self.connectivity(now) if is_first else state

    def stop_waiting_for_health(self, now: float) -> None:
        """Any replica that is connected is used, until one has said that it is healthy."""
        if self._last_healthy_at > -math.inf:
            self._last_healthy_at = -math.inf
            self.review(now)

    def key_in(self, metadata: Iterable[Any]) -> int | None:
        return None if self.affinity is None else affinity.key_in(metadata, self.affinity)

    def is_owner_connecting(self, key: int, now: float) -> bool:
        if not (owners := self._owners):
            return False
        replica = affinity.owner(key, owners)
        if replica.is_reachable and replica.in_use.connectivity() is not _SERVING:
            self._note_loss(now)
        return not replica.is_reachable and replica.state is _CONNECTING

    def pick_if_calm(self, now: float, key: int | None = None) -> Replica | None:
        """For a unary call's first attempt. None if there is more to it than comparing loads."""
        if now >= self._review_at:
            self.review(now)
        if not (replicas := self._sound if key is None else self._owners):
            return None
        if key is None:
            replica = self._least_loaded(replicas, False)
            if self._lagging and self._lagging_rival_of(replica, False, now):
                return None
        else:
            replica, self.used_at = affinity.owner(key, replicas), now
            if not (replica.is_reachable and affinity.has_room(replica, replicas, False)):
                return None
        if replica.in_use.connectivity() is _SERVING:
            return replica
        self._note_loss(now)
        return None

    def pick(
        self, holder: Hashable, is_stream: bool, tried: Collection[Replica], key: int | None, now: float
    ) -> Replica | None:
        """None only if there are no replicas at all."""
        with self._lock:
            if now >= self._review_at:
                self.review(now)
            if not self.replicas:
                return None
            replica = self._choose(holder, is_stream, tried, key, now)
            if replica.is_reachable and replica.in_use.connectivity() is not _SERVING:
                replica.probe = None
                self._note_loss(now)
                replica = self._choose(holder, is_stream, tried, key, now)
            return replica

    def record_success(self, replica: Replica, method: str, latency: float, now: float) -> None:
        baseline = self._baselines.get(method) or self._baseline_for(method)
        replica.count_answer(now - latency)
        replica.count_latency(latency, baseline.slowness_of(latency, not replica.is_slow))
        if baseline.failed_on:
            baseline.failed_on = set()
        if replica.strikes or replica.slowness:
            self._reconsider(replica, now)

    def record_first_message(self, replica: Replica, method: str, latency: float, now: float) -> None:
        """That is a stream's latency. Whether it is an answer shows only later."""
        with self._lock:
            replica.count_first_message(now - latency)
            slowness = self._baseline_for(method).slowness_of(latency, not replica.is_slow)
            replica.count_latency(latency, slowness)
            if replica.is_slow or replica.slowness:
                self._reconsider(replica, now)

    def record(self, replica: Replica, holder: Hashable, result: Result, now: float) -> Blame:
        method, dependency = result.method, result.dependency
        was_probe, baseline = replica.probe is holder, self._baseline_for(method)
        with self._lock:
            if was_probe:
                replica.probe = None
            if dependency is Dependency.HEALTHY and result.succeeded and not result.is_stream:
                self.record_success(replica, method, result.seconds, now)
            else:
                self._learn(replica, result, baseline, now)
                self._reconsider(replica, now)
            if was_probe and replica.is_lagging:
                standing.strike(replica, self._picks, self.settings.eject, now)
            if dependency is not Dependency.AT_FAULT:
                return _NO_BLAME
            return self._judge_failure(replica, baseline, now)

    def review(self, now: float) -> None:
        """Looks at every connection, and at whatever else time alone can change."""
        with self._lock:
            replicas, penalties, period = self.replicas, self._penalties, self.settings.slow_start
            while penalties and penalties[0][0] <= now:
                _, _, replica, weight = heapq.heappop(penalties)
                replica.penalty -= weight
            if self._picks != self._picks_reviewed:
                self._picks_reviewed, self.used_at = self._picks, now
            self._poll(now)
            self.fleet = without_unreachable_families(replicas)
            self.is_reachable = any(each.is_reachable for each in replicas)
            self._present = tuple(
                each for each in replicas if each.is_reachable and now >= each.ejected_until
            )
            self._owners = self._present + tuple(
                each
                for each in replicas
                if each.state is _CONNECTING
                and not each.is_reachable
                and each.ejected_until <= now < each.changed_at + _OWNER_PATIENCE
            )
            self._set_laggards_apart()

            # Against the warmest, so that a fleet that is all new shares its calls evenly.
            ages = [min(period or 0.0, now - each.reached_at) for each in self._present]
            oldest = max(ages, default=0.0)
            for replica, age in zip(self._present, ages, strict=True):
                replica.warmth = max(age, _COLDEST * period) / max(oldest, _COLDEST * period) if period else 1

            times = [each.ejected_until for each in replicas if now < each.ejected_until]
            times += [each[0] for each in penalties[:1]]
            if any(each.state is not _SERVING or each.warmth < 1 for each in replicas):
                # A call must not fail for want of a look, but one that has a replica should not pay for many.
                changed_at = max(each.changed_at for each in replicas) if self._present else now
                times.append(now + poll_after(now - changed_at, _LATEST_REVIEW))
            self._review_at = max(now + _SOONEST_REVIEW, min(times, default=math.inf))

    def readings(self, now: float) -> list[ReplicaReading]:
        services = tuple(sorted({method.rpartition("/")[0] for method in list(self._baselines)}))
        return [each.reading(self.target, services, now) for each in self.fleet]

    def _note_loss(self, now: float) -> None:
        """The review may not see it, since a connection that was only recycled is soon back."""
        self.lost_at = now
        self.review(now)
        self.on_change()

    def _poll(self, now: float) -> None:
        connections: list[Connection] = [each.connection for each in self.replicas]
        states = usable = [each.connectivity() for each in connections]
        if _SERVING in states:
            self._last_healthy_at = now
        elif _CONNECTING not in states or now >= self._last_healthy_at + _HEALTH_PATIENCE:
            connections = [each.ignoring_health() for each in connections]
            usable = [each.connectivity() for each in connections]
        self._is_connecting = _CONNECTING in usable
        for replica, connection, state, use in zip(self.replicas, connections, states, usable, strict=True):
            replica.in_use = connection
            if state is not replica.state or (use is _SERVING) is not replica.is_reachable:
                self._note_change(replica, state, use is _SERVING, now)

    def _note_change(self, replica: Replica, state: Connectivity, is_reachable: bool, now: float) -> None:
        if replica.state is _SERVING or (replica.is_reachable and not is_reachable):
            self.lost_at = now
        if is_reachable:
            self._first_served_at = min(self._first_served_at, now)
            if now > max(self._first_served_at, replica.down_since) + _SETTLED:
                replica.reached_at = now
            replica.down_since = math.inf
        elif state is _DOWN:
            replica.down_since = min(replica.down_since, now)
        replica.state, replica.is_reachable, replica.changed_at = state, is_reachable, now
        self.on_change()

    def _set_laggards_apart(self) -> None:
        lagging = tuple(each for each in self._present if each.is_lagging)
        is_moot = len(lagging) == len(self._present) or self.settings.balance == "round_robin"
        self._lagging = () if is_moot else lagging
        self._sound = tuple(each for each in self._present if is_moot or not each.is_lagging)

    def _choose(
        self, holder: Hashable, is_stream: bool, tried: Collection[Replica], key: int | None, now: float
    ) -> Replica:
        if key is not None:
            self.used_at = now
            return affinity.first_with_room(key, self._candidates(tried), is_stream)
        if tried or not self._sound:  # Only a first attempt is staked on a lagging replica.
            replicas = self._candidates(tried)
            sound = [each for each in replicas if each not in self._lagging]
            return self._least_loaded(sound or replicas, is_stream)
        best = self._least_loaded(self._sound, is_stream)
        if (lagging := self._lagging_rival_of(best, is_stream, now)) is None:
            return best
        if standing.is_due_a_probe(lagging, self._picks, now):
            # A stream may last for hours, so the next probe does not wait for it.
            lagging.probe = None if is_stream else holder
            if is_stream:
                standing.strike(lagging, self._picks, None, now)
        return lagging

    def _candidates(self, tried: Collection[Replica]) -> Sequence[Replica]:
        replicas = self._present or [each for each in self.replicas if each.is_reachable] or self.replicas
        return [each for each in replicas if each not in tried] or replicas

    def _least_loaded(self, replicas: Sequence[Replica], is_stream: bool) -> Replica:
        for _ in replicas:
            self._picks = turn = self._picks + 1
            best = replicas[turn % len(replicas)]
            if best.warmth == 1 or self._random() < best.warmth:
                break
        if self.settings.balance == "round_robin":
            return best
        chance = self._random()
        if load := best.load(is_stream):
            first, least = int(chance * len(replicas)), (load + 1) / best.warmth
            for step in range(min(_RIVALS, len(replicas))):
                rival = replicas[first - step]
                if (cost := (rival.load(is_stream) + 1) / rival.warmth) < least:
                    best, least = rival, cost
        return best

    def _lagging_rival_of(self, best: Replica, is_stream: bool, now: float) -> Replica | None:
        for each in self._lagging:
            if now >= each.streaming_since + _LASTING:
                each.count_answer(each.streaming_since)
                self._reconsider(each, now)
            is_idler = (each.load(is_stream) + 1) * standing.handicap(each) < best.load(is_stream) + 1
            if is_idler or standing.is_due_a_probe(each, self._picks, now):
                return each
        return None

    def _baseline_for(self, method: str) -> Baseline:
        if method not in self._baselines and len(self._baselines) >= _MAX_METHODS:
            return Baseline()
        return self._baselines.setdefault(method, Baseline())

    def _learn(self, replica: Replica, result: Result, baseline: Baseline, now: float) -> None:
        dependency, latency = result.dependency, result.seconds if result.is_latency else None
        slowness = 0.0 if latency is None else baseline.slowness_of(latency, learns=False)
        if dependency is Dependency.OVERLOADED or (result.was_refused and not slowness):
            replica.count_refusal()
            weight, seconds = standing.penalty_for_refusal(replica, self._sound, result.is_stream)
            self._penalise(replica, weight, max(seconds, baseline.latency), now)
            return
        if dependency is Dependency.HEALTHY:
            replica.count_answer(now - result.seconds)
            baseline.failed_on = set()
        elif dependency is Dependency.AT_FAULT:
            replica.count_failure(now)
        if result.timed_out or dependency is not Dependency.NOT_JUDGED:
            replica.timeouts_in_a_row = replica.timeouts_in_a_row + 1 if result.timed_out else 0
        if latency is not None and slowness:
            # One that lost a hedge, or was cut short, would have taken longer.
            replica.count_latency(latency, slowness + SAME * (dependency is not Dependency.HEALTHY))
        elif latency is not None and latency < baseline.latency / 2:
            self._penalise(replica, 1, baseline.latency - latency, now)

    def _penalise(self, replica: Replica, weight: int, seconds: float, now: float) -> None:
        if len(self._penalties) < _MAX_PENALTIES:
            heapq.heappush(self._penalties, (now + seconds, next(self._order), replica, weight))
            replica.penalty += weight
            self._review_at = min(self._review_at, now + max(seconds, _SOONEST_REVIEW))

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
            self._set_laggards_apart()

    def _judge_failure(self, replica: Replica, baseline: Baseline, now: float) -> Blame:
        eject, replicas = self.settings.eject, self.fleet
        if len(baseline.failed_on) < len(replicas):
            baseline.failed_on.add(replica.address)
        can_eject = eject is not None and standing.has_room_to_eject(replicas, eject, now)
        was_ejected = False
        if eject and can_eject and standing.deserves_ejection(replica, self._present, eject):
            standing.eject_for_a_while(replica, eject, now)
            self.review(now)
            self.on_ejection(self.target)
            was_ejected = True
        is_avoided = replica.is_failing and (can_eject or self.settings.balance != "round_robin")
        is_out = replica not in self._present and bool(self._present)
        # A method that fails on most replicas is broken itself, however well they serve the others.
        is_widespread = 2 * len(baseline.failed_on) > len(replicas)
        return Blame((is_avoided or is_out) and not is_widespread, was_ejected)
