"""Snapshots, statistics and readings of a process, made to order."""

from bisect import bisect

from resilience_grpc._admin.reading import ProcessEvent, Reading
from resilience_grpc._mechanisms.histogram import BINS, BOUNDS, Histogram
from resilience_grpc._mechanisms.statistics import Outcome, Statistics, Totals
from resilience_grpc._telemetry.snapshot import (
    BreakerSnapshot,
    BudgetSnapshot,
    Counts,
    LimitSnapshot,
    MethodSnapshot,
    ReplicaSnapshot,
    Snapshot,
)

__all__ = [
    "BINS",
    "BreakerSnapshot",
    "BudgetSnapshot",
    "Counts",
    "LimitSnapshot",
    "Outcome",
    "ProcessEvent",
    "Statistics",
    "Totals",
    "bin_of",
    "histogram",
    "method",
    "reading",
    "replica",
]


def histogram(calls_by_seconds):
    bins = {bin_of(seconds): calls for seconds, calls in calls_by_seconds.items()}
    return Histogram(bins, sum(seconds * calls for seconds, calls in calls_by_seconds.items()))


def method(name="shop.Stock/Get", latency=None, counts=None, **fields):
    latency = histogram(latency or {})
    defaults = {"side": "client", "target": None, "is_streaming": False, "is_observed": False}
    return MethodSnapshot(
        method=name,
        counts=Counts(**counts or {"success": latency.count}),
        latency=latency,
        **defaults | {"window_seconds": 10.0} | fields,
    )


def replica(address, state="serving", **fields):
    defaults = {"target": None, "services": ("shop.Stock",), "latency": None, "ejected_for": 0.0}
    counts = dict.fromkeys(("in_flight", "attempts", "failures", "ejections"), 0)
    return ReplicaSnapshot(address=address, state=state, **defaults | counts | fields)


def reading(*methods, process="a", name="", at=100.0, took=0.0, events=(), cpu=(0.0, 0.0), **fields):
    defaults = {"load_shedding": None, "reloads": 0, "failed_reloads": 0, "policy_error": None}
    return Reading(
        process_id=process,
        name=name,
        host="host",
        pid=7,
        started_at=at,
        finished_at=at + took,
        interval=0.5,
        events=events,
        cpu_cores=cpu[0],
        scheduling_delay=cpu[1],
        snapshot=Snapshot(methods=methods, **defaults | fields),
    )


def bin_of(seconds):
    return bisect(BOUNDS, seconds)
