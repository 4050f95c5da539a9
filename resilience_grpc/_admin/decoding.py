"""Messages as snapshots. The sender may be any release, so no value that it sends may break a reader."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from .._mechanisms.histogram import BINS, Histogram
from .._telemetry.snapshot import (
    BreakerSnapshot,
    BudgetSnapshot,
    Counts,
    LimitSnapshot,
    MethodSnapshot,
    ReplicaSnapshot,
    Snapshot,
)
from . import messages
from .errors import AdminError
from .reading import Reading

MAX_METHODS = 100_000
MAX_SNAPSHOT_BYTES = 128 * 1024 * 1024
_LONGEST = 1e15


def decode(parts: Iterable[Any]) -> Iterator[Reading]:
    methods: list[MethodSnapshot] = []
    replicas: list[ReplicaSnapshot] = []
    size = 0
    for part in parts:
        size += part.ByteSize()
        entries = len(methods) + len(part.methods) + len(replicas) + len(part.replicas)
        if size > MAX_SNAPSHOT_BYTES or entries > MAX_METHODS:
            raise AdminError(
                f"its snapshot is over {MAX_METHODS:,} methods and replicas or {MAX_SNAPSHOT_BYTES >> 20} MiB"
            )
        methods.extend(map(_method, part.methods))
        replicas.extend(map(_replica, part.replicas))
        if part.HasField("process"):
            yield _reading(part.process, tuple(methods), tuple(replicas))
            methods, replicas, size = [], [], 0


def _reading(
    process: Any, methods: tuple[MethodSnapshot, ...], replicas: tuple[ReplicaSnapshot, ...]
) -> Reading:
    return Reading(
        process_id=process.id,
        name=process.name,
        host=process.host,
        pid=process.pid,
        started_at=_seconds(process.started_at),
        finished_at=_seconds(process.finished_at),
        interval=process.interval_ms / 1000,
        snapshot=Snapshot(
            methods=methods,
            load_shedding=_limit(optional(process, "load_shedding")),
            reloads=process.reloads,
            failed_reloads=process.failed_reloads,
            policy_error=optional(process, "policy_error"),
            replicas=replicas,
            shed_calls=process.shed_calls,
        ),
    )


def optional(message: Any, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def _method(method: Any) -> MethodSnapshot:
    budget = optional(method, "budget")
    return MethodSnapshot(
        side=messages.SIDES.word(method.side),
        method=method.method,
        target=optional(method, "target"),
        is_streaming=method.is_streaming,
        is_observed=method.is_observed,
        window_seconds=_seconds(method.window_seconds),
        counts=Counts(**{field.name: count for field, count in method.counts.ListFields()}),
        latency=_histogram(method.latency),
        breaker=_breaker(optional(method, "breaker")),
        limit=_limit(optional(method, "limit")),
        budget=None if budget is None else BudgetSnapshot(name=budget.name, retries_left=budget.retries_left),
        in_flight=method.in_flight,
        oldest_in_flight=_figure(method, "oldest_in_flight_seconds"),
        stuck=method.stuck,
        usual_latency=_figure(method, "usual_latency_seconds"),
        recent_rate=_figure(method, "recent_rate"),
        refused_by=optional(method, "refused_by"),
        open_tenants=method.open_tenants,
    )


def _replica(replica: Any) -> ReplicaSnapshot:
    return ReplicaSnapshot(
        target=optional(replica, "target"),
        services=tuple(replica.services),
        address=replica.address,
        state=messages.REPLICA_STATES.word(replica.state),
        in_flight=replica.in_flight,
        latency=_figure(replica, "latency_seconds"),
        attempts=replica.attempts,
        failures=replica.failures,
        ejections=replica.ejections,
        ejected_for=_seconds(replica.ejected_for_seconds),
    )


def _histogram(latency: Any) -> Histogram:
    bins: Counter[int] = Counter()
    for index, count in latency.bins.items():
        bins[min(index, BINS - 1)] += count
    return Histogram(dict(bins), _seconds(latency.total_seconds))


def _breaker(breaker: Any) -> BreakerSnapshot | None:
    if breaker is None:
        return None
    held_by = messages.HOLDERS.word(breaker.held_by) if breaker.HasField("held_by") else None
    return BreakerSnapshot(name=breaker.name, state=messages.STATES.word(breaker.state), held_by=held_by)


def _limit(limit: Any) -> LimitSnapshot | None:
    if limit is None:
        return None
    return LimitSnapshot(
        name=limit.name,
        limit=limit.limit,
        in_flight=limit.in_flight,
        waiting=limit.waiting,
        is_adaptive=limit.is_adaptive,
    )


def _figure(message: Any, field: str) -> float | None:
    return _seconds(getattr(message, field)) if message.HasField(field) else None


def _seconds(value: float) -> float:
    return value if abs(value) < _LONGEST else 0.0  # NaN fails the comparison too.
