"""Little's law: calls in progress = rate x time held. Every figure is for one replica, and is a mean."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..._mechanisms.limiter import Limiter
from ..._policy.problems import Place
from ..scenario.model import Call, Rpc, Service, Traffic
from ..text import amount, span
from .deadlines import own_timeout, passed_on
from .resources import SERVER_KINDS, Kind, Limit, Resource, client_limits, server_limits
from .system import Diagnostic, Edge, Situation, System

# Arrivals come in bunches, so a limit that the mean nearly fills is often full.
_NEARLY_FULL = 0.9
_ROUNDING = 1 + 1e-9


class Use(NamedTuple):
    needs: float
    limit: float | None  # None if it adapts, and infinite if there is none.
    place: Place
    without_limits: float | None = None  # For threads: their need if no call were ever refused.

    def is_over(self, share: float = _ROUNDING) -> bool:
        return self.limit is not None and self.needs > share * self.limit


Uses = dict[Resource, Use]
# Those of a fixed size, with the rate of each call behind them.
_Bulkheads = dict[Limiter, dict[Call, float]]


class _Demand(NamedTuple):
    """One method's, on its server's threads."""

    threads: float
    without_limits: float
    limits: list[Limit]


class Concurrency:
    def __init__(self, system: System) -> None:
        self._system = system
        self._longest_waits, self._longest_inherited = _longest_waits(system)
        self._client_limits = {edge.call: list(client_limits(system, edge)) for edge in system.edges}
        self._server_limits = {method: list(server_limits(system, method)) for method in system.methods}

    def uses(self, situation: Situation) -> Uses:
        system = self._system
        unlimited = self._hold_times(situation, {})
        held, waits = unlimited
        bulkheads = self._bulkheads(situation)
        # A full bulkhead makes its callers quicker, which may empty one above: each round settles a layer.
        for _ in system.methods:
            before, (held, waits) = waits, self._hold_times(situation, _capped_waits(bulkheads, waits))
            if waits == before:
                break

        uses: Uses = {}

        def add(limit: Limit, rate: float, seconds: float, place: Place) -> None:
            use = uses.get(limit.resource, Use(0.0, limit.size, place))
            uses[limit.resource] = use._replace(
                needs=use.needs + (rate if limit.is_a_rate else rate * seconds)
            )

        for edge in system.edges:
            if rate := _rate_sent(edge, situation):
                for limit in self._client_limits[edge.call]:
                    counted = situation.rate_of(edge) if limit.is_shared else rate
                    add(limit, counted, waits[edge.call], edge.call.place)

        demands: dict[Service, list[_Demand]] = defaultdict(list)
        for method in system.methods:
            service = system.scenario.services[method.service]
            condition = situation.conditions[method.service]
            if condition.is_down or not (rate := situation.rates[method.name] / condition.replicas):
                continue
            limits = self._server_limits[method]
            for limit in limits:
                add(limit, rate * condition.replicas if limit.is_shared else rate, held[method], method.place)
            if condition.slots != math.inf:
                work = (condition.latency or method.latency).mean
                add(Limit(Resource(service.name, Kind.SLOTS), condition.slots), rate, work, service.place)
            demands[service].append(_Demand(rate * held[method], rate * unlimited[0][method], limits))

        for service, its_demands in demands.items():
            if service.threads is not None:
                without_limits = sum(each.without_limits for each in its_demands)
                use = Use(_admitted(its_demands, uses), service.threads, service.place, without_limits)
                uses[Resource(service.name, Kind.THREADS)] = use
        return uses

    def _hold_times(
        self, situation: Situation, caps: dict[Call, float]
    ) -> tuple[dict[Rpc, float], dict[Call, float]]:
        """How long each handler runs, and how long each call that is not refused is waited for."""
        held: dict[Rpc, float] = {}
        waits: dict[Call, float] = {}

        def wait_for(edge: Edge) -> float:
            waits[edge.call] = min(held[edge.callee], self._longest_waits[edge.call])
            return min(waits[edge.call], caps.get(edge.call, math.inf))

        for method in reversed(self._system.methods):
            condition = situation.conditions[method.service]
            work = (condition.latency or method.latency).mean if condition.slots else math.inf
            calls = method.time_for([wait_for(edge) for edge in self._system.calls_of[method]])
            held[method] = 0.0 if condition.is_down else work + min(calls, self._longest_inherited[method])
        for entry in self._system.entries:
            wait_for(entry)
        return held, waits

    def _bulkheads(self, situation: Situation) -> _Bulkheads:
        behind: _Bulkheads = defaultdict(dict)
        for edge in self._system.edges:
            limiter, rate = edge.plan.limiter, _rate_sent(edge, situation)
            if limiter and rate and self._client_limits[edge.call][0].size not in (None, math.inf):
                behind[limiter][edge.call] = rate
        return behind


def _rate_sent(edge: Edge, situation: Situation) -> float:
    is_down = isinstance(edge.source, Rpc) and situation.conditions[edge.caller].is_down
    return 0.0 if is_down else situation.rate_each(edge)


def _capped_waits(bulkheads: _Bulkheads, waits: dict[Call, float]) -> dict[Call, float]:
    """The mean wait for each call behind a full bulkhead, counting those that it refuses at once."""
    caps: dict[Call, float] = {}
    for limiter, rates in bulkheads.items():
        needs = sum(rate * waits[call] for call, rate in rates.items())
        if needs > limiter.limit:
            total_rate, settings = sum(rates.values()), limiter.settings
            # A caller in the bulkhead's queue holds its thread too.
            full = limiter.limit + min(settings.max_queue, total_rate * (settings.max_wait or 0.0))
            for call in rates:
                caps[call] = full / total_rate if needs == math.inf else waits[call] * full / needs
    return caps


def _longest_waits(system: System) -> tuple[dict[Call, float], dict[Rpc | Traffic, float]]:
    """For each call, and for all the calls of each handler, on the path that allows them most."""
    inherited: dict[Rpc | Traffic, float] = {}
    waits: dict[Call, float] = {}
    for edge in system.edges:
        plan = edge.plan
        seconds = min(
            inherited.get(edge.source, math.inf), own_timeout(edge), plan.attempt_timeout * plan.max_attempts
        )
        waits[edge.call] = seconds
        below = passed_on(system, edge.callee, min(seconds, plan.attempt_timeout))
        inherited[edge.callee] = max(below, inherited.get(edge.callee, 0.0))
    return waits, inherited


def _admitted(demands: list[_Demand], uses: Uses) -> float:
    """The threads held by the calls that the server's own limits let in."""
    total, ceiling = 0.0, math.inf
    for demand in demands:
        threads = demand.threads
        for limit in demand.limits:
            use = uses[limit.resource]
            if limit.size is None or not use.is_over():
                continue
            if limit.resource.kind is Kind.SHEDDING:
                ceiling = limit.size
            elif use.needs == math.inf:
                threads = min(threads, limit.size)
            else:
                threads = min(threads, demand.threads * limit.size / use.needs)
        total += threads
    return min(total, ceiling)


def concurrency_findings(
    system: System, situation: Situation, uses: Uses, skipped: set[Resource]
) -> Iterator[Diagnostic]:
    """Under a fault or a surge, a limit that refuses is doing its job. A pool that runs out is not."""
    is_normal = situation.time is None
    when = "" if situation.time is None else f"from {span(situation.time)}, "
    for resource, use in uses.items():
        if resource in skipped:
            continue
        figures = (
            f"{when}{resource.process}, {resource}: needs {amount(use.needs)} of {amount(use.limit or 0)}"
        )
        if not use.is_over():
            if is_normal and use.is_over(_NEARLY_FULL):
                yield Diagnostic(use.place, False, f"{figures}, which leaves no room for a burst")
        elif resource.kind not in (Kind.THREADS, Kind.SLOTS):
            if is_normal:
                yield Diagnostic(use.place, True, f"{figures}, so calls are refused with nothing wrong")
        elif is_normal:
            yield Diagnostic(use.place, True, f"{figures}, so it cannot keep up with nothing wrong")
        elif resource.kind is Kind.THREADS and _is_held_up_by_others(system, resource.process, situation):
            if any(other.process == resource.process and uses[other].limit is None for other in uses):
                yield Diagnostic(use.place, False, f"{figures}, unless an adaptive limit acts; simulate it")
            else:
                advice = "give the slow call a concurrency limit or a shorter timeout"
                yield Diagnostic(use.place, True, f"{figures}, so every method stalls; {advice}")
        elif use.limit and not _may_refuse(resource.process, uses):
            yield Diagnostic(use.place, False, f"{figures}, and sheds nothing, so its queue grows")


def _may_refuse(process: str, uses: Uses) -> bool:
    return any(
        resource.process == process and resource.kind in SERVER_KINDS and (use.limit is None or use.is_over())
        for resource, use in uses.items()
    )


def _is_held_up_by_others(system: System, service: str, situation: Situation) -> bool:
    normal = system.normal
    return situation.conditions[service] == normal.conditions[service] and all(
        situation.rates[method.name] <= normal.rates[method.name]
        for method in system.methods
        if method.service == service
    )
