"""Metrics, read from plain counters when they are collected. A call never touches the SDK."""

import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from opentelemetry import metrics

from .._core.plans.plans import ClientPlan
from .._core.plans.registry import Registry
from .._core.plans.states import MAX_SERIES, Series, StateKey
from .._core.refusals import Reason
from .._mechanisms.statistics import Outcome, Totals
from .snapshot import STATE_NAMES, breaker_snapshot

Labels = dict[str, str | None]
Readings = Iterator[tuple[Labels, float]]

_ALERTED = (Outcome.ERROR, Outcome.TIMEOUT, Outcome.REJECTED, Outcome.SHORT_CIRCUITED)
_LIMITS = ("concurrency", "isolation", "load_shedding")


def _method_labels(series: Series) -> Labels:
    return {"side": series.side, "rpc.method": series.method, "target": series.target}


def _calls(registry: Registry) -> Readings:
    for series, totals in registry.totals().items():
        for outcome in Outcome:
            # A series that first appears at 1 has no rate, so the first failures would be missed.
            if (count := totals.calls[outcome]) or outcome in _ALERTED:
                yield {**_method_labels(series), "outcome": outcome.name.lower()}, count


def _total(read: Callable[[Totals], float], registry: Registry) -> Readings:
    for series, totals in registry.totals().items():
        if value := read(totals):
            yield _method_labels(series), value


def _events(wanted: str, label: str | None, registry: Registry) -> Readings:
    for series, totals in registry.totals().items():
        for (name, reason), count in totals.events.copy().items():
            if name == wanted:
                yield _method_labels(series) | ({label: reason} if label else {}), count


def _states(kinds: tuple[str, ...], registry: Registry) -> Iterator[tuple[StateKey, Any]]:
    states = ((key, state) for key, state in registry.mechanisms().items() if key.mechanism in kinds)
    return islice(states, MAX_SERIES)


def _limits(attribute: str, registry: Registry) -> Readings:
    for key, permits in _states(_LIMITS, registry):
        labels = {
            "side": key.side,
            "mechanism": key.mechanism,
            "name": key.name or None,
            "target": key.target,
        }
        yield labels, getattr(permits, attribute)


def _budgets(registry: Registry) -> Readings:
    for key, budget in _states(("retry_budget",), registry):
        yield {"name": key.name, "target": key.target}, budget.retries_left(time.monotonic())


def _breakers(registry: Registry) -> Readings:
    now, states = time.monotonic(), {}
    for plan in registry.plans():
        if isinstance(plan, ClientPlan) and (breaker := breaker_snapshot(plan, now)) is not None:
            mode = "observe" if Reason.CIRCUIT_OPEN in plan.observed else "enforce"
            states[breaker.name, plan.target, mode] = breaker.state
    # If some must be left out, let it be closed ones.
    for (name, target, mode), state in sorted(states.items(), key=lambda item: item[1] == "closed")[
        :MAX_SERIES
    ]:
        for each in STATE_NAMES.values():
            yield {"name": name, "target": target, "mode": mode, "state": each}, int(each == state)


def _reloads(registry: Registry) -> Readings:
    yield {"outcome": "success"}, registry.reloads
    yield {"outcome": "error"}, registry.failed_reloads


def _staleness(registry: Registry) -> Readings:
    yield {}, int(registry.policy_error is not None)


class _Instrument(NamedTuple):
    name: str
    unit: str
    description: str
    read: Callable[[Registry], Readings]


_COUNTERS = (
    _Instrument("calls", "{call}", "Calls that have ended", _calls),
    _Instrument("attempts", "{attempt}", "Attempts sent", partial(_total, attrgetter("attempts"))),
    _Instrument(
        "retries", "{retry}", "Retries, by the code that caused them", partial(_events, "retry", "reason")
    ),
    _Instrument(
        "retries.suppressed",
        "{retry}",
        "Retries and hedges not sent",
        partial(_events, "retry_suppressed", "reason"),
    ),
    _Instrument("hedges", "{hedge}", "Hedges sent", partial(_events, "hedge", None)),
    _Instrument("refusals", "{call}", "Calls refused", partial(_events, "rejected", "reason")),
    _Instrument(
        "refusals.observed",
        "{call}",
        "Refusals that were only reported",
        partial(_events, "would_reject", "reason"),
    ),
    _Instrument("fallbacks", "{call}", "Calls answered by a fallback", partial(_events, "fallback", "step")),
    _Instrument(
        "circuit_breaker.trips",
        "{trip}",
        "Times that a call opened a breaker",
        partial(_events, "circuit_breaker.opened", "reason"),
    ),
    _Instrument("queue.waits", "{wait}", "Waits for a permit", partial(_total, attrgetter("waits"))),
    _Instrument(
        "queue.wait", "s", "Time spent in those waits", partial(_total, attrgetter("waited_seconds"))
    ),
    _Instrument("policy.reloads", "{reload}", "Changes of the policy file", _reloads),
)
_GAUGES = (
    _Instrument("circuit_breaker.state", "", "1 for the state that a breaker is in", _breakers),
    _Instrument("limit", "{call}", "Calls allowed in flight", partial(_limits, "limit")),
    _Instrument("in_flight", "{call}", "Calls that hold a permit", partial(_limits, "in_flight")),
    _Instrument("queue.length", "{call}", "Calls waiting for a permit", partial(_limits, "waiting")),
    _Instrument("retry_budget.remaining", "{retry}", "Retries that the budget has left", _budgets),
    _Instrument("policy.stale", "", "1 while the policy file cannot be loaded", _staleness),
)


class _Instruments:
    """An SDK keeps only the first instrument of a name, so all the registries of a provider share these."""

    def __init__(self, provider: metrics.MeterProvider | None) -> None:
        self.registries: weakref.WeakKeyDictionary[Registry, None] = weakref.WeakKeyDictionary()
        meter = metrics.get_meter("resilience_grpc", meter_provider=provider)
        for create, table in (
            (meter.create_observable_counter, _COUNTERS),
            (meter.create_observable_gauge, _GAUGES),
        ):
            for name, unit, description, read in table:
                create(f"resilience.{name}", [partial(self._observe, read)], unit, description)

    def _observe(
        self, read: Callable[[Registry], Readings], _: metrics.CallbackOptions
    ) -> list[metrics.Observation]:
        sums: defaultdict[tuple[tuple[str, str], ...], float] = defaultdict(int)
        for reference in self.registries.keyrefs():
            for labels, value in read(registry) if (registry := reference()) else ():
                sums[tuple((_full_name(key), text) for key, text in labels.items() if text is not None)] += (
                    value
                )
        return [metrics.Observation(value, dict(labels)) for labels, value in sums.items()]


def _full_name(label: str) -> str:
    return label if "." in label else f"resilience.{label}"


_by_provider: weakref.WeakKeyDictionary[object, _Instruments] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def report_metrics(registry: Registry, provider: metrics.MeterProvider | None) -> None:
    # The global provider is one object before an SDK is installed and another after, so it has its own key.
    key = metrics if provider is None or provider is metrics.get_meter_provider() else provider
    with _lock:
        if key not in _by_provider:
            _by_provider[key] = _Instruments(provider)
        _by_provider[key].registries[registry] = None
