"""Circuits and processes as the JSON that the page draws. Latencies are in seconds."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

from .circuits import Circuit, Condition
from .sources import Sighting

Json = dict[str, Any]

_LATENCIES = ("mean", "median", "p90", "p99", "p99_5", "p99_9")
_MAX_ADDRESSES_NAMED = 3


class Point(NamedTuple):
    """Calls a second."""

    calls: float
    unserved: float

    @classmethod
    def of(cls, circuit: Circuit) -> "Point":
        return cls(round(circuit.rate, 1), round(circuit.rate * circuit.unserved_share, 1))


def condition_name(condition: Condition) -> str:
    shown = Condition.FAILING if condition is Condition.MOSTLY_FAILING else condition
    return shown.name.lower().replace("_", "-")


def card(circuit: Circuit, history: Iterable[Point | None], *, was_worse: bool) -> Json:
    latency = circuit.latency
    return {
        "id": json.dumps(circuit.key),
        **circuit.key._asdict(),
        "condition": condition_name(circuit.condition),
        "was_worse": was_worse,
        "processes": len(circuit.members),
        "left_out": circuit.left_out,
        "is_streaming": any(each.is_streaming for each in circuit.methods),
        "is_observed": any(each.is_observed for each in circuit.methods),
        "rate": circuit.rate,
        "error_percentage": circuit.counts.error_percentage,
        "calls": circuit.counts.calls,
        "counts": asdict(circuit.counts),
        "latency": {name: getattr(latency, name) for name in _LATENCIES},
        "breaker": _breaker(circuit) if circuit.breakers else None,
        "limit": _limit(circuit) if circuit.limits else None,
        # A process cannot borrow another's, so a sum would hide the one that has run out.
        "retries_left": min((budget.retries_left for budget in circuit.budgets), default=None),
        "history": list(history),
    }


def _breaker(circuit: Circuit) -> Json:
    held = Counter((each.state, each.held_by) for each in circuit.breakers if each.held_by)
    return {
        "name": circuit.breakers[0].name,
        "states": Counter(breaker.state for breaker in circuit.breakers),
        "open_at": circuit.addresses_in_state("open")[:_MAX_ADDRESSES_NAMED],
        "held": [{"state": state, "by": by, "processes": count} for (state, by), count in held.items()],
    }


def _limit(circuit: Circuit) -> Json:
    limits = circuit.limits
    return {
        "limit": sum(each.limit for each in limits),
        "in_flight": sum(each.in_flight for each in limits),
        "waiting": sum(each.waiting for each in limits),
        "full": sum(each.in_flight >= each.limit for each in limits),
        "is_adaptive": any(each.is_adaptive for each in limits),
    }


def process(sighting: Sighting, now: float) -> Json:
    view: Json = {"address": sighting.address, "problem": sighting.problem}
    if (reading := sighting.reading) is None:
        return view | {"status": "unreachable" if sighting.problem else "connecting"}
    snapshot = reading.snapshot
    served = [method for method in snapshot.methods if method.side == "server"]
    return view | {
        "status": "live" if sighting.is_live(now) else "stale",
        "silent_for": now - sighting.heard_at,
        "host": reading.host,
        "pid": reading.pid,
        "reloads": snapshot.reloads,
        "failed_reloads": snapshot.failed_reloads,
        "policy_error": snapshot.policy_error,
        "load_shedding": snapshot.load_shedding and asdict(snapshot.load_shedding),
        "refused": sum(method.counts.rejected for method in served),
    }
