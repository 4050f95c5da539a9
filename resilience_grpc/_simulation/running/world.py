"""Every service of a scenario, the network between them, and the faults that befall them."""

import math
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from random import Random

from ..._core.client.call import ClientCall
from ..._core.scheduler import Cancellable
from ..._mechanisms.health import Health
from ..._mechanisms.overload.admit_hints import AdmitHints
from ..._mechanisms.rate_limiter import RateLimiter
from ..._policy.loader import Policy
from ..._policy.problems import UserError
from ..clock import VirtualClock
from ..process import Process
from ..scenario.model import Scenario, Service
from ..text import amount
from .cluster import Channel, Cluster, Server
from .exchange import UNAVAILABLE, Exchange, OnEnd
from .handler import Handler
from .plain_client import PlainCall
from .policy_client import call_with_policy

# How much one run may do. These keep it to minutes.
MAX_CALLS = 2_000_000
MAX_ATTEMPTS = 10_000_000
MAX_HANDLERS = 100_000
# Past these, a channel has no balancer: its replicas, and the connections of all channels together.
MAX_BALANCED, MAX_CONNECTIONS = 200, 100_000


class TooLarge(UserError):
    def __init__(self, scenario: Scenario, why: str, remedy: str) -> None:
        advice = f"{remedy}, or scale the traffic and the capacity down together"
        super().__init__(f"{scenario.file} is too large to simulate: {why}; {advice}")


class World:
    """It raises `TooLarge`, at once or as it runs."""

    def __init__(self, scenario: Scenario, has_library: bool, seed: int) -> None:
        _check_size(scenario)
        self.clock = VirtualClock()
        self.has_library = has_library
        self.handlers = 0  # Counted from when their requests are sent.
        self._scenario, self._seed = scenario, seed
        self._calls = self._attempts = self._connections = 0
        self._processes: list[Process] = []
        self._probed: set[Health] = set()
        self._channels: dict[tuple[Process, str], Channel] = {}
        # The replicas of a service take from one bucket, with no store between them.
        self._shared_bucket = cache(lambda process, name, settings, tenant=None: RateLimiter(settings))
        self._library_chance = self.chance("library")
        self.clusters = {name: self._cluster(service) for name, service in scenario.services.items()}
        for fault in scenario.faults:
            for time in filter(math.isfinite, fault.period):
                self.clock.call_later(time, partial(self._apply_faults, fault.service))

    def chance(self, purpose: str) -> Random:
        """A stream of its own, so that both runs get the same requests whatever else they draw."""
        return Random(f"{self._seed} {purpose}")

    def new_process(self, name: str, policy: Policy) -> Process:
        random, bucket = self._library_chance.random, partial(self._shared_bucket, name)
        self._processes.append(Process(name, policy, random, self._scenario.targets, shared_bucket=bucket))
        return self._processes[-1]

    def call(
        self, caller: Process, method: str, request: int, timeout: float | None, on_end: OnEnd
    ) -> Cancellable:
        self._calls += 1  # One that is refused makes no attempt, and must be bounded too.
        if self._calls > MAX_ATTEMPTS:
            raise self._too_large(f"{MAX_ATTEMPTS:,} calls", "add timeouts")
        plan = caller.calling(method)
        if not self.has_library:
            return PlainCall(plan, request, timeout, self, on_end)
        service = self._scenario.methods[method].service
        if plan.health is not None and plan.health not in self._probed:
            self._probed.add(plan.health)
            self._probe(plan.health, self.clusters[service])
        hints, balancer = self._channels.get((caller, service)) or self._open(caller, service)
        call = ClientCall(plan, timeout, self.clock.time, balancer=balancer)
        call.route_by(hints)
        return call_with_policy(call, request, self, on_end)

    def deliver(self, exchange: Exchange, replica_index: int | None = None) -> None:
        self._count_attempt()
        if self.handlers >= MAX_HANDLERS:
            raise self._too_large(f"{MAX_HANDLERS:,} calls in progress at once", "add timeouts")
        method = self._scenario.methods[exchange.method]
        cluster = self.clusters[method.service]
        cluster.attempts += 1
        if (replica := cluster.reach(replica_index)) is None:
            exchange.end(UNAVAILABLE)
        else:
            self.handlers += 1
            self.carry(lambda: Handler(exchange, method, replica, self).arrive())

    def carry(self, arrive: Callable[[], object]) -> None:
        if delay := self._scenario.network_delay:
            self.clock.call_later(delay, arrive)
        else:
            arrive()

    def decisions(self) -> Counter[tuple[str, str, str, str]]:
        """What the policies have done so far, by process, method, event and reason."""
        counts: Counter[tuple[str, str, str, str]] = Counter()
        for process in self._processes:
            for series, totals in process.registry.states.totals.items():
                for event, count in totals.events.items():
                    if event[0] != "attempt":  # It only names a replica, for a span.
                        counts[process.name, series.method, *event] += count
        return counts

    def _cluster(self, service: Service) -> Cluster:
        chance = self.chance(service.name)
        processes = (self.new_process(service.name, service.policy) for _ in range(service.normally.replicas))
        return Cluster([Server(process, service, chance) for process in processes])

    def _open(self, caller: Process, service: str) -> Channel:
        cluster, balancer = self.clusters[service], None
        count = len(cluster.replicas)
        if 1 < count <= MAX_BALANCED and self._connections + count <= MAX_CONNECTIONS:
            self._connections += count
            balancer = cluster.balancer_for(caller, self._scenario.services[service].target, self.clock.time)
        channel = self._channels[caller, service] = Channel(AdmitHints(), balancer)
        return channel

    def _apply_faults(self, service: str) -> None:
        cluster = self.clusters[service]
        numbers = range(1, len(cluster.replicas) + 1)
        cluster.change([self._scenario.condition_of(service, self.clock.time, each) for each in numbers])

    def _probe(self, health: Health, cluster: Cluster) -> None:
        self._count_attempt()
        health.record(cluster.reach() is not None, self.clock.time)
        self.clock.call_later(health.settings.interval, partial(self._probe, health, cluster))

    def _count_attempt(self) -> None:
        self._attempts += 1
        if self._attempts > MAX_ATTEMPTS:
            raise self._too_large(f"{MAX_ATTEMPTS:,} attempts", "shorten the run")

    def _too_large(self, what: str, remedy: str) -> TooLarge:
        run = "the policies" if self.has_library else "plain retries"
        why = f"after {self.clock.time:.1f} s with {run}, it reached the limit of {what}"
        return TooLarge(self._scenario, why, remedy)


def _check_size(scenario: Scenario) -> None:
    requests = [
        (each, each.per_second * (min(each.period.end, scenario.duration) - each.period.start))
        for each in scenario.traffic
    ]
    if (calls := sum(scenario.spread(requests).values())) > MAX_CALLS:
        why = f"its traffic makes {amount(calls)} calls before any retry, and the limit is {MAX_CALLS:,}"
        raise TooLarge(scenario, why, "shorten the run")
