"""Snapshots as messages."""

from typing import Any

from .._telemetry.snapshot import LimitSnapshot, MethodSnapshot, ReplicaSnapshot, Snapshot
from . import messages
from .reading import Reading

PART_BYTES = 256 * 1024
MAX_TEXT = 2000
_MAX_SERVICES = 200  # Of a replica, which must fit in a part.

_COUNTS = tuple(messages.Counts.DESCRIPTOR.fields_by_name)


def encode_lists(snapshot: Snapshot) -> list[bytes]:
    """Every part of a snapshot but the last."""
    parts, part, size = [], messages.SnapshotPart(), 0
    for entry in snapshot.methods + snapshot.replicas:
        added = _add_method(part, entry) if isinstance(entry, MethodSnapshot) else _add_replica(part, entry)
        size += added.ByteSize()
        if size >= PART_BYTES:
            parts.append(part.SerializeToString())
            part, size = messages.SnapshotPart(), 0
    return [*parts, part.SerializeToString()] if part.methods or part.replicas else parts


def encode_process(reading: Reading) -> bytes:
    """The last part of a snapshot."""
    snapshot = reading.snapshot
    process = {
        "id": reading.process_id,
        "host": sendable(reading.host),
        "pid": reading.pid,
        "started_at": reading.started_at,
        "finished_at": reading.finished_at,
        "interval_ms": round(reading.interval * 1000),
        "load_shedding": _limit(snapshot.load_shedding),
        "reloads": snapshot.reloads,
        "failed_reloads": snapshot.failed_reloads,
        "policy_error": sendable(snapshot.policy_error),
        "name": sendable(reading.name),
        "shed_calls": snapshot.shed_calls,
    }
    return bytes(messages.SnapshotPart(process=process).SerializeToString())


def sendable(text: str | None) -> str | None:
    """A path may hold a lone surrogate, which protobuf refuses, and one name must not spoil a snapshot."""
    return text and text[:MAX_TEXT].encode(errors="backslashreplace").decode()


def _add_method(part: Any, method: MethodSnapshot) -> Any:
    breaker, budget = method.breaker, method.budget
    return part.methods.add(
        side=messages.SIDES.number(method.side),
        method=sendable(method.method),
        target=sendable(method.target),
        is_streaming=method.is_streaming,
        is_observed=method.is_observed,
        window_seconds=method.window_seconds,
        counts={name: getattr(method.counts, name) for name in _COUNTS},
        latency={"bins": method.latency.bins, "total_seconds": method.latency.total_seconds},
        breaker=breaker
        and {
            "name": sendable(breaker.name),
            "state": messages.STATES.number(breaker.state),
            "held_by": breaker.held_by and messages.HOLDERS.number(breaker.held_by),
        },
        limit=_limit(method.limit),
        budget=budget and {"name": sendable(budget.name), "retries_left": budget.retries_left},
        in_flight=method.in_flight,
        oldest_in_flight_seconds=method.oldest_in_flight,
        stuck=method.stuck,
        usual_latency_seconds=method.usual_latency,
        recent_rate=method.recent_rate,
        refused_by=sendable(method.refused_by),
        open_tenants=method.open_tenants,
    )


def _add_replica(part: Any, replica: ReplicaSnapshot) -> Any:
    return part.replicas.add(
        target=sendable(replica.target),
        services=map(sendable, replica.services[:_MAX_SERVICES]),
        address=sendable(replica.address),
        state=messages.REPLICA_STATES.number(replica.state),
        in_flight=replica.in_flight,
        latency_seconds=replica.latency,
        attempts=replica.attempts,
        failures=replica.failures,
        ejections=replica.ejections,
        ejected_for_seconds=replica.ejected_for,
    )


def _limit(limit: LimitSnapshot | None) -> dict[str, object] | None:
    if limit is None:
        return None
    return {
        "name": sendable(limit.name),
        "limit": limit.limit,
        "in_flight": limit.in_flight,
        "waiting": limit.waiting,
        "is_adaptive": limit.is_adaptive,
    }
