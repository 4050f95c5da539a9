"""Metrics, read from plain counters when they are collected. A call never touches the SDK."""

import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from opentelemetry import metrics

from .._core.plans.plans import ClientPlan, ServerPlan
from .._core.plans.registry import Registry
from .._core.plans.states import MAX_SERIES, Series, StateKey
from .._core.refusals import Reason
from .._mechanisms.statistics import Outcome
from .._runtime import clock
from .ledger import Counters, Ledger
from .snapshot import STATE_NAMES, breaker_snapshot, calls_in_flight, fullest, shed_calls, worst_last

Labels = dict[str, str | None]
Readings = Iterator[tuple[Labels, float]]

_ALERTED = (Outcome.ERROR, Outcome.TIMEOUT, Outcome.REJECTED, Outcome.SHORT_CIRCUITED)
_LIMITS = ("concurrency", "isolation", "load_shedding")
# Only a call can close a breaker, so that of a retired target would page somebody for ever.
_RETIRED_AFTER = 15 * 60
_REPLICA_STATES = ("serving", "ejected", "unreachable")


def _method_labels(series: Series) -> Labels:
    return {"side": series.side, "rpc.method": series.method, "target": series.target}


def _calls(counters: Counters) -> Readings:
    for series, totals in counters.totals.items():
        for outcome in Outcome:
            # A series that first appears at 1 has no rate, so the first failures would be missed.
            if (count := totals.calls[outcome]) or outcome in _ALERTED:
                yield {**_method_labels(series), "outcome": outcome.name.lower()}, count


def _total(attribute: str, counters: Counters) -> Readings:
    for series, totals in counters.totals.items():
        if value := getattr(totals, attribute):
            yield _method_labels(series), value


def _events(wanted: str, label: str | None, counters: Counters) -> Readings:
    for series, totals in counters.totals.items():
        for (name, reason), count in totals.events.copy().items():
            if name == wanted:
                yield _method_labels(series) | ({label: reason} if label else {}), count


def _expected(wanted: str, counters: Counters) -> Readings:
    """The events that a method's policy makes possible start at zero, as its failed calls do."""
    yield from _events(wanted, "reason", counters)
    if counters.registry is not None:
        possible = {(series, each) for series, plan in _plans(counters.registry) for each in _possible(plan)}
        for series, (name, reason) in possible:
            if name == wanted:
                yield _method_labels(series) | {"reason": str(reason)}, 0


def _possible(plan: ClientPlan | ServerPlan) -> Iterator[tuple[str, str]]:
    yield from (("fault", str(rule.fault.attributes["reason"])) for rule in plan.faults)
    refusers: dict[Reason, object] = {
        Reason.CONCURRENCY_LIMIT: plan.limiter,
        Reason.RATE_LIMIT: plan.rate_limiter,
    }
    if isinstance(plan, ServerPlan):
        refusers[Reason.OVERLOAD] = plan.shedder
    else:
        refusers |= {Reason.CIRCUIT_OPEN: plan.breaker or plan.health, Reason.THROTTLED: plan.throttler}
        if plan.budget is not None:
            yield "retry_suppressed", Reason.BUDGET
    for reason, refuser in refusers.items():
        if refuser is not None:
            yield "would_reject" if reason in plan.observed else "rejected", reason


def _shed(counters: Counters) -> Readings:
    # Unlike a method's series, this one is there before the first call.
    yield {}, shed_calls(counters.totals)


def _ejections(counters: Counters) -> Readings:
    replicas = counters.registry.replicas(clock.now()) if counters.registry else ()
    unseen = {each.target: 0 for each in replicas if each.target not in counters.ejections}
    for target, count in islice((counters.ejections | unseen).items(), MAX_SERIES):
        yield {"target": target}, count


def _plans(registry: Registry) -> Iterator[tuple[Series, ClientPlan | ServerPlan]]:
    """A plan for each method, with the series that it is counted under."""
    plans = {id(plan.statistics): plan for plan in registry.plans()}
    series = {id(totals): series for series, totals in registry.totals().items()}
    return ((series[id(plan.statistics.totals)], plan) for plan in plans.values())


def _in_flight(figure: str, registry: Registry) -> Readings:
    now = clock.now()
    for series, plan in _plans(registry):
        yield _method_labels(series), getattr(calls_in_flight(plan, now), figure) or 0


def _replicas(registry: Registry) -> Readings:
    replicas = registry.replicas(clock.now())
    counts = Counter((each.target, each.state) for each in replicas)
    for target in islice(dict.fromkeys(each.target for each in replicas), MAX_SERIES):
        for state in _REPLICA_STATES:
            yield {"target": target, "state": state}, counts[target, state]


def _states(kinds: tuple[str, ...], registry: Registry) -> Iterator[tuple[StateKey, Any]]:
    states = ((key, state) for key, state in registry.mechanisms().items() if key.mechanism in kinds)
    return islice(states, MAX_SERIES)


def _limits(attribute: str, registry: Registry) -> Readings:
    states = registry.mechanisms()
    for key, permits in _states(_LIMITS, registry):
        tenants = states.get(key._replace(mechanism=f"{key.mechanism}.by"))
        labels = {
            "side": key.side,
            "mechanism": key.mechanism,
            "name": key.name or None,
            "target": key.target,
        }
        yield labels, getattr(fullest(permits, tenants), attribute)


def _budgets(registry: Registry) -> Readings:
    for key, budget in _states(("retry_budget",), registry):
        yield {"name": key.name, "target": key.target}, budget.retries_left(clock.now())


def _breakers(registry: Registry) -> Readings:
    now, states = clock.now(), {}
    for plan in worst_last(registry, now):
        if not isinstance(plan, ClientPlan) or (breaker := breaker_snapshot(plan, now)) is None:
            continue
        if breaker.held_by or plan.breaker is None or plan.breaker.deserted_for(now) < _RETIRED_AFTER:
            mode = "observe" if Reason.CIRCUIT_OPEN in plan.observed else "enforce"
            states[breaker.name, plan.target, mode] = breaker.state
    # If some must be left out, let it be closed ones.
    closed_last = sorted(states.items(), key=lambda item: item[1] == "closed")
    for (name, target, mode), state in closed_last[:MAX_SERIES]:
        for each in STATE_NAMES.values():
            yield {"name": name, "target": target, "mode": mode, "state": each}, int(each == state)


def _reloads(counters: Counters) -> Readings:
    yield {"outcome": "success"}, counters.reloads
    yield {"outcome": "error"}, counters.failed_reloads


def _staleness(registry: Registry) -> Readings:
    yield {}, int(registry.policy_error is not None)


def _store_lost(registry: Registry) -> Readings:
    if registry.has_store:
        yield {}, int(registry.store_error is not None)


_trips = partial(_events, "circuit_breaker.opened", "reason")

# The unit, the description, and the function that reads it, with its first arguments.
_Instrument = tuple[str, str, Callable[..., Readings], *tuple[str | None, ...]]

_COUNTERS: dict[str, _Instrument] = {
    "calls": ("{call}", "Calls that have ended", _calls),
    "attempts": ("{attempt}", "Attempts sent", _total, "attempts"),
    "retries": ("{retry}", "Retries, by the code that caused them", _events, "retry", "reason"),
    "retries.suppressed": ("{retry}", "Retries and hedges not sent", _expected, "retry_suppressed"),
    "hedges": ("{hedge}", "Hedges sent", _events, "hedge", None),
    "refusals": ("{call}", "Calls refused", _expected, "rejected"),
    "refusals.observed": ("{call}", "Refusals that were only reported", _expected, "would_reject"),
    "fallbacks": ("{call}", "Calls answered by a fallback", _events, "fallback", "step"),
    "circuit_breaker.trips": ("{trip}", "Times that a call opened a breaker", _trips),
    "queue.waits": ("{wait}", "Waits for a permit", _total, "waits"),
    "queue.wait": ("s", "Time spent in those waits", _total, "waited_seconds"),
    "stream.first_messages": ("{message}", "Streams' first messages", _total, "first_messages"),
    "stream.first_message.wait": ("s", "Time until those messages", _total, "first_message_seconds"),
    "stream.silences": ("{attempt}", "Streams cut for silence", _events, "stream.silent", "reason"),
    "stream.resumptions": ("{attempt}", "Streams resumed", _events, "stream.resumed", "reason"),
    "faults": ("{fault}", "Faults injected", _expected, "fault"),
    "shed": ("{call}", "Calls refused by load shedding", _shed),
    "replica.ejections": ("{ejection}", "Times that a replica was ejected", _ejections),
    "policy.reloads": ("{reload}", "Changes of the policy file", _reloads),
}
_GAUGES: dict[str, _Instrument] = {
    "circuit_breaker.state": ("", "1 for the state that a breaker is in", _breakers),
    "limit": ("{call}", "Calls allowed in flight", _limits, "limit"),
    "in_flight": ("{call}", "Calls that hold a permit", _limits, "in_flight"),
    "queue.length": ("{call}", "Calls waiting for a permit", _limits, "waiting"),
    "retry_budget.remaining": ("{retry}", "Retries that the budget has left", _budgets),
    "calls.in_flight": ("{call}", "Calls that have begun and not ended", _in_flight, "calls"),
    "calls.stuck": ("{call}", "Calls in flight for far longer than is usual", _in_flight, "stuck"),
    "calls.oldest": ("s", "The age of the oldest call in flight", _in_flight, "oldest"),
    "replicas": ("{replica}", "Replicas in each state", _replicas),
    "policy.stale": ("", "1 while the policy file cannot be loaded", _staleness),
    "store.lost": ("", "1 while shared rate limits cannot use their store", _store_lost),
}


class _Instruments:
    """An SDK keeps only the first instrument of a name, so all the registries of a provider share these."""

    def __init__(self, provider: metrics.MeterProvider) -> None:
        self.ledger = Ledger()
        meter = metrics.get_meter("resilience_grpc", meter_provider=provider)
        for name, (unit, description, read, *arguments) in (_COUNTERS | _GAUGES).items():
            observe = partial(self._observe, name, partial(read, *arguments))
            if name in _GAUGES:
                meter.create_observable_gauge(f"resilience.{name}", [observe], unit, description)
            else:
                meter.create_observable_counter(f"resilience.{name}", [observe], unit, description)

    def _observe(self, name: str, read: Callable[[Any], Readings], _: object) -> list[metrics.Observation]:
        values = defaultdict(list)
        for ledger in self._ledgers():
            for source in ledger.registries() if name in _GAUGES else ledger.counters():
                for labels, value in read(source):
                    values[_attributes(labels)].append(value)
        combine = max if name == "calls.oldest" else sum
        return [metrics.Observation(combine(each), dict(key)) for key, each in values.items()]

    def _ledgers(self) -> list[Ledger]:
        """A provider that had instruments before it became the global one reports for both."""
        promoted, unnamed = _by_provider.get(metrics.get_meter_provider()), _by_provider.get(_GLOBAL)
        if promoted is None or unnamed is None or self not in (promoted, unnamed):
            return [self.ledger]
        return [promoted.ledger, unnamed.ledger] if self is promoted else []


def _attributes(labels: Labels) -> tuple[tuple[str, str], ...]:
    given = ((name, text) for name, text in labels.items() if text is not None)
    return tuple((name if "." in name else f"resilience.{name}", text) for name, text in given)


# The global provider is one object before an SDK is installed and another after, so it has its own key.
_GLOBAL = metrics
_by_provider: weakref.WeakKeyDictionary[object, _Instruments] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def report_metrics(registry: Registry, provider: metrics.MeterProvider | None) -> None:
    provider = provider or metrics.get_meter_provider()
    with _lock:
        is_global = provider is metrics.get_meter_provider() and provider not in _by_provider
        if (key := _GLOBAL if is_global else provider) not in _by_provider:
            _by_provider[key] = _Instruments(provider)
        _by_provider[key].ledger.add(registry)
