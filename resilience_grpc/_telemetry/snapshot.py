"""What a process's calls and mechanisms look like just now."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from .._core.client.journal import count_overdue_calls
from .._core.plans.plans import ClientPlan, ServerPlan
from .._core.plans.registry import Registry
from .._core.plans.states import Series, StateKey
from .._core.refusals import Reason
from .._mechanisms.breaker import State
from .._mechanisms.histogram import Histogram
from .._mechanisms.semaphore import Semaphore
from .._mechanisms.statistics import InFlight, Totals
from .._mechanisms.tenants import Tenants
from .._policy.layers import Layer

MOST_REFUSED = 5
_COUNTED_EVENTS = ("retry", "hedge", "fallback", "would_reject", "fault")
STATE_NAMES = {State.CLOSED: "closed", State.OPEN: "open", State.HALF_OPEN: "half_open"}


@dataclass(frozen=True, slots=True)
class Counts:
    """The calls that ended in the window, by outcome, and then what was done for them."""

    # In the order of `Outcome`, and then of _COUNTED_EVENTS.
    success: int = 0
    slow_success: int = 0
    error: int = 0
    timeout: int = 0
    rejected: int = 0
    short_circuited: int = 0
    cancelled: int = 0
    local_error: int = 0
    retries: int = 0
    hedges: int = 0
    fallbacks: int = 0
    would_reject: int = 0
    faults: int = 0  # Injected.

    @property
    def calls(self) -> int:
        return self._judged + self.short_circuited + self.cancelled + self.local_error

    @property
    def failed(self) -> int:
        return self.error + self.timeout + self.rejected

    @property
    def error_percentage(self) -> float:
        """Short-circuited calls are left out, or an open breaker would keep it at 100 by itself."""
        return 100 * self.failed / self._judged if self._judged else 0.0

    @property
    def _judged(self) -> int:
        return self.success + self.slow_success + self.failed


@dataclass(frozen=True, slots=True, kw_only=True)
class BreakerSnapshot:
    """A circuit breaker's state."""

    name: str  # A method, or the service whose methods share it. So are the names below.
    state: str  # closed, open or half_open
    held_by: str | None = None  # operator or health_check


@dataclass(frozen=True, slots=True, kw_only=True)
class LimitSnapshot:
    """A concurrency limit, and the calls that hold or await its permits."""

    name: str
    limit: int
    in_flight: int
    waiting: int
    is_adaptive: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class BudgetSnapshot:
    """What is left of a retry budget."""

    name: str
    retries_left: int


@dataclass(frozen=True, slots=True, kw_only=True)
class MethodSnapshot:
    side: str  # client or server
    method: str
    target: str | None
    is_streaming: bool  # If so, no latency is kept.
    is_observed: bool  # At least one of its mechanisms is in `mode: observe`.
    window_seconds: float
    counts: Counts
    latency: Histogram
    breaker: BreakerSnapshot | None = None
    limit: LimitSnapshot | None = None
    budget: BudgetSnapshot | None = None
    in_flight: int = 0
    oldest_in_flight: float | None = None  # Its age, in seconds.
    stuck: int = 0  # Those in flight for far longer than is usual.
    usual_latency: float | None = None  # The mean of about ten minutes, in seconds.
    recent_rate: float | None = None  # Calls a second, over the last one to two seconds.
    refused_by: str | None = None  # Another method, whose breaker short-circuited these calls.
    open_tenants: int = 0  # Those whose own breaker is not closed. Counted only while calls are refused.
    recent_unserved_rate: float | None = None  # The part of `recent_rate` that failed or was refused.
    events: dict[str, int] = field(default_factory=dict)  # In the window, such as "rejected:rate_limit".
    refused_tenants: dict[str, int] = field(default_factory=dict)  # The few that were refused most.


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplicaSnapshot:
    """One address of a channel made by `channel` or `aio_channel`."""

    target: str | None
    services: tuple[str, ...]  # Those called through its channel.
    address: str
    state: str  # serving, ejected or unreachable
    in_flight: int
    latency: float | None  # Lately, in seconds.
    attempts: int  # Since it was added, like the two below.
    failures: int
    ejections: int
    ejected_for: float  # Seconds left.
    avoided_as: str = ""  # slow, failing or not_serving, if it gets few calls or none for that reason.


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    methods: tuple[MethodSnapshot, ...]
    load_shedding: LimitSnapshot | None
    reloads: int
    failed_reloads: int
    policy_error: str | None  # Why the file is not the policy in use.
    replicas: tuple[ReplicaSnapshot, ...] = ()
    shed_calls: int = 0  # Since the start.
    used_entries: tuple[str, ...] = ()  # Of the policy, such as "client shop.Stock/Get (policy.yaml:12)".
    unused_entries: tuple[str, ...] = ()  # No call has matched these.
    store_error: str | None = None  # Why shared rate limits are keeping their last shares.


def take_snapshot(registry: Registry, now: float) -> Snapshot:
    plans, mechanisms, entries = worst_last(registry, now), registry.mechanisms(), registry.entries()
    names = {id(state): key.name for key, state in mechanisms.items()}
    # A method has a plan for each shape and backend that it is called with, and one set of statistics.
    distinct = {id(plan.statistics): plan for plan in plans}
    return Snapshot(
        methods=tuple(_method(plan, names, now) for plan in distinct.values()),
        load_shedding=_limit(mechanisms.get(StateKey("server", "load_shedding", None, "")), names),
        reloads=registry.reloads,
        failed_reloads=registry.failed_reloads,
        policy_error=registry.policy_error,
        replicas=tuple(ReplicaSnapshot(**replica._asdict()) for replica in registry.replicas(now)),
        shed_calls=shed_calls(registry.totals()),
        used_entries=tuple(_entry(layer) for layer, is_used in entries.items() if is_used),
        unused_entries=tuple(_entry(layer) for layer, is_used in entries.items() if not is_used),
        store_error=registry.store_error,
    )


def worst_last(registry: Registry, now: float) -> list[ClientPlan | ServerPlan]:
    """Backends that have no target are shown as one, with the breaker that is furthest from closed.

    One that was left open and is no longer called comes first, since it may have been retired.
    """

    def severity(plan: ClientPlan | ServerPlan) -> int:
        if not isinstance(plan, ClientPlan) or (breaker := breaker_snapshot(plan, now)) is None:
            return 0
        level = ("closed", "half_open", "open").index(breaker.state)
        return -level if not breaker.held_by and plan.breaker and plan.breaker.is_at_rest(now) else level

    return sorted(registry.plans(), key=severity)


def shed_calls(totals: dict[Series, Totals]) -> int:
    served = (each for series, each in totals.items() if series.side == "server")
    return sum(each.events.get(("rejected", Reason.OVERLOAD), 0) for each in served)


def calls_in_flight(plan: ClientPlan | ServerPlan, now: float) -> InFlight:
    # A method that is not watched is one that `runs_to_deadline`, such as a long poll.
    return plan.statistics.open_calls(now, may_last=plan.streaming or plan.load_key is None)


def breaker_snapshot(plan: ClientPlan, now: float) -> BreakerSnapshot | None:
    name, breaker = plan.breaker_name, plan.breaker
    count_overdue_calls(plan, now)
    if plan.is_held_open(now):
        return BreakerSnapshot(name=name, state="open", held_by="health_check")
    if breaker is None:
        return None if plan.health is None else BreakerSnapshot(name=name, state="closed")
    held_by = "operator" if breaker.is_forced else None
    return BreakerSnapshot(name=name, state=STATE_NAMES[breaker.state], held_by=held_by)


def _entry(layer: Layer) -> str:
    return f"{layer.path[0]} {layer.subject} ({PurePath(layer.place.file).name}:{layer.place.line})"


def _method(plan: ClientPlan | ServerPlan, names: dict[int, str], now: float) -> MethodSnapshot:
    window, in_flight = plan.statistics.read(now), calls_in_flight(plan, now)
    by_name = Counter[str]()
    for (name, _), count in window.events.items():
        by_name[name] += count
    counts = Counts(*window.counts, *(by_name[name] for name in _COUNTED_EVENTS))
    side, target, breaker, budget = "server", None, None, None
    if isinstance(plan, ClientPlan):
        side, target, breaker = "client", plan.target, breaker_snapshot(plan, now)
        if plan.budget is not None:
            budget = BudgetSnapshot(
                name=names.get(id(plan.budget), ""), retries_left=plan.budget.retries_left(now)
            )
    return MethodSnapshot(
        side=side,
        method=plan.method,
        target=target,
        is_streaming=plan.streaming,
        is_observed=bool(plan.observed),
        window_seconds=window.seconds,
        counts=counts,
        latency=window.latency,
        breaker=breaker,
        limit=_limit(plan.limiter, names, plan.tenant_tables.get("limiter")),
        budget=budget,
        in_flight=in_flight.calls,
        oldest_in_flight=in_flight.oldest,
        stuck=in_flight.stuck,
        usual_latency=plan.statistics.usual_latency,
        recent_rate=window.recent_rate,
        refused_by=plan.statistics.refused_by if counts.short_circuited else None,
        open_tenants=_open_tenants(plan) if counts.short_circuited or counts.would_reject else 0,
        recent_unserved_rate=window.recent_unserved_rate,
        events={":".join(filter(None, event)): count for event, count in window.events.items()},
        refused_tenants=dict(window.refused_tenants.most_common(MOST_REFUSED)),
    )


def _open_tenants(plan: ClientPlan | ServerPlan) -> int:
    if (breakers := plan.tenant_tables.get("breaker")) is None:
        return 0
    return sum(breaker.state is not State.CLOSED for breaker in breakers.mechanisms())


def fullest(permits: Semaphore[Any], tenants: Tenants[Any] | None) -> Semaphore[Any]:
    """A limit with `by` is that of each tenant, so the sum of their permits would say nothing."""
    return max([permits, *(tenants.mechanisms() if tenants else ())], key=lambda each: each.in_flight)


def _limit(
    permits: Semaphore[Any] | None, names: dict[int, str], tenants: Tenants[Any] | None = None
) -> LimitSnapshot | None:
    if permits is None:
        return None
    name, permits = names.get(id(permits), ""), fullest(permits, tenants)
    return LimitSnapshot(
        name=name,
        limit=permits.limit,
        in_flight=permits.in_flight,
        waiting=permits.waiting,
        is_adaptive=permits.adaptive is not None,
    )
