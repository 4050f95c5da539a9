"""Circuits, processes and events as the JSON that the page draws. Times are in seconds."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from .._core.refusals import Reason
from .._telemetry.snapshot import MOST_REFUSED, BreakerSnapshot, ReplicaSnapshot
from .circuits import Circuit, Member, added
from .figures import Figures
from .processes import Process
from .subscription import PATIENCE, Sighting
from .timeline import Entry

Json = dict[str, Any]
Point = tuple[float, float]  # Calls a second: all of them, and those that were not served.

_LATENCIES = ("mean", "median", "p90", "p99", "p99_5", "p99_9")
_MAX_NAMED = 3
_MAX_ROWS = 200


def card(circuit: Circuit, history: Iterable[Point | None], *, was_worse: bool) -> Json:
    figures = circuit.figures
    tenants = sum((Counter(each.refused_tenants) for each in figures.methods), Counter[str]())
    budgets = [each.budget.retries_left for each in figures.methods if each.budget]
    return {
        "id": circuit.key.id,
        **circuit.key._asdict(),
        **summary(figures),
        "condition": circuit.condition.word,
        "was_worse": was_worse,
        "processes": len(circuit.members),
        "left_out": circuit.left_out,
        "services": _by_service(circuit),
        "callers": circuit.callers,
        "troubled": len(circuit.troubled),
        "troubled_at": [_who(member) for member in circuit.troubled[:_MAX_NAMED]],
        "is_streaming": any(each.is_streaming for each in figures.methods),
        "is_observed": any(each.is_observed for each in figures.methods),
        "latency": {name: getattr(figures.latency, name) for name in _LATENCIES},
        "breaker": _breaker(figures.breakers) if figures.breakers else None,
        "refused_by": next((each.refused_by for each in figures.methods if each.refused_by), None),
        # Many processes may have opened for the same tenant.
        "open_tenants": max(each.open_tenants for each in figures.methods),
        "refused_tenants": tenants.most_common(MOST_REFUSED),
        "limit": _limit(figures),
        # A process cannot borrow another's, so a sum would hide the one that has run out.
        "retries_left": min(budgets, default=None),
        "replicas": Counter(row["state"] for row in _replicas(circuit)),
        "history": list(history),
    }


def summary(figures: Figures) -> Json:
    return {
        "condition": figures.condition.word,
        "rate": figures.rate,
        "error_percentage": figures.counts.error_percentage,
        "unserved_percentage": 100 * figures.unserved_share,
        "calls": figures.counts.calls,
        "counts": asdict(figures.counts),
        "events": figures.events,
        "in_flight": figures.in_flight,
        "oldest_in_flight": figures.oldest_in_flight,
        "stuck": figures.stuck,
        "slow": {"mean": figures.latency.mean, "usual": figures.usual_latency} if figures.is_slow else None,
    }


def details(circuit: Circuit) -> Json:
    members = sorted(
        circuit.members,
        key=lambda each: (each.figures.condition, each.process.service, each.process.sighting.address),
    )
    return {
        "members": [
            summary(member.figures) | _who(member) | {"p99": member.figures.latency.p99}
            for member in members[:_MAX_ROWS]
        ],
        "replica_rows": _replicas(circuit)[:_MAX_ROWS],
    }


def _who(member: Member) -> Json:
    process, reading = member.process, member.process.reading
    return {
        "service": process.service,
        "id": reading.process_id,
        "address": process.sighting.address,
        "host": reading.host,
        "pid": reading.pid,
        "condition": member.figures.condition.word if process.is_live else "stale",
    }


def _by_service(circuit: Circuit) -> list[Json]:
    rows = [
        {"name": name, "processes": len(members), "is_troubled": added(members).condition.is_trouble}
        for name, members in circuit.by_service.items()
    ]
    return sorted(rows, key=lambda row: (not row["is_troubled"], row["name"]))


def _breaker(breakers: list[BreakerSnapshot]) -> Json:
    held = Counter((each.state, each.held_by) for each in breakers if each.held_by)
    return {
        "name": min(breakers, key=lambda each: each.state == "closed").name,
        "states": Counter(breaker.state for breaker in breakers),
        "held": [{"state": state, "by": by, "processes": count} for (state, by), count in held.items()],
    }


def _limit(figures: Figures) -> Json | None:
    if not (limits := [each.limit for each in figures.methods if each.limit]):
        return None
    return {
        "limit": sum(each.limit for each in limits),
        "in_flight": sum(each.in_flight for each in limits),
        "waiting": sum(each.waiting for each in limits),
        "full": sum(each.in_flight >= each.limit for each in limits),
        "is_adaptive": any(each.is_adaptive for each in limits),
    }


def _replicas(circuit: Circuit) -> list[Json]:
    by_address: defaultdict[str, list[ReplicaSnapshot]] = defaultdict(list)
    for replica in circuit.replicas():
        by_address[replica.address].append(replica)
    rows = [_replica(address, views) for address, views in by_address.items()]
    return sorted(rows, key=lambda row: (row["state"] == "serving", row["address"]))


def _replica(address: str, views: list[ReplicaSnapshot]) -> Json:
    """Each caller judges a replica for itself. The worst judgement is shown, with how many share it."""
    state = min((each.state for each in views), key=lambda state: (state == "serving", state))
    return {
        "address": address,
        "state": state,
        "agreeing": sum(each.state == state for each in views),
        "callers": len(views),
        "latency": max((each.latency for each in views if each.latency is not None), default=None),
        "ejected_for": max(each.ejected_for for each in views),
        **{
            name: sum(getattr(each, name) for each in views)
            for name in ("in_flight", "attempts", "failures", "ejections")
        },
    }


def process(process: Process, now: float) -> Json:
    sighting, reading, snapshot = process.sighting, process.reading, process.reading.snapshot
    served = Figures([method for method in snapshot.methods if method.side == "server"])
    return {
        "id": reading.process_id,
        "address": sighting.address,
        "problem": sighting.problem,
        "status": process.status,
        "service": process.service,
        "silent_for": now - sighting.heard_at,
        "host": reading.host,
        "pid": reading.pid,
        "reloads": snapshot.reloads,
        "failed_reloads": snapshot.failed_reloads,
        "policy_error": snapshot.policy_error,
        "store_error": snapshot.store_error,
        "load_shedding": snapshot.load_shedding and asdict(snapshot.load_shedding),
        "refused": served.counts.rejected,
        "shed": served.refused(Reason.OVERLOAD),
    }


def unanswered(sighting: Sighting, now: float) -> Json:
    """An address at which no process has answered yet."""
    problem = sighting.problem or ("it does not answer" if now - sighting.heard_at > PATIENCE else None)
    status = "unreachable" if problem and not sighting.is_vacant else "waiting"
    return {"id": sighting.address, "address": sighting.address, "problem": problem, "status": status}


def event(entry: Entry, now: float) -> Json:
    return entry.change._asdict() | {
        "number": entry.number,
        "age": now - entry.at,
        "processes": len(entry.processes),
        "process": min(entry.processes.values(), default=None),
    }
