"""Processes to watch: real ones on loopback, and readings made to order."""

import threading
import time
from contextlib import contextmanager

from resilience_grpc._admin.client import AdminClient
from resilience_grpc._admin.reading import Reading
from resilience_grpc._dashboard.server import Dashboard
from resilience_grpc._mechanisms.histogram import Histogram, bin_of
from resilience_grpc._telemetry.snapshot import Counts, MethodSnapshot, Snapshot
from tests.support.servers import PATIENCE, Act, Script, path, unavailable

METHOD = path("unary_unary").removeprefix("/")
BREAKER = "circuit_breaker: {consecutive_failures: 3, open_for: 1h}"


class Application:
    """A client with a policy, the backend that it calls, and its admin service."""

    def __init__(self, rig, settings=BREAKER, *, runtime="sync", **options):
        self.script, self.resilience = Script(Act()), rig.policy(client=settings)
        self.registry = self.resilience._registry
        self.client = rig.client(runtime, rig.server(runtime, self.script), self.resilience)
        self.admin = self.resilience.serve_admin(**options)
        self.address = self.admin.address

    def trip(self):
        self.script.play(unavailable())
        for _ in range(3):
            self.client.call()

    def breaker(self):
        [method] = self.resilience.snapshot().methods
        return method.breaker.state, method.breaker.held_by


@contextmanager
def running_dashboard(*addresses, **options):
    with Dashboard([AdminClient(each) for each in addresses], "127.0.0.1", 0, **options) as dashboard:
        thread = threading.Thread(target=dashboard.run, daemon=True)
        thread.start()
        try:
            yield dashboard
        finally:
            dashboard.stop()
            thread.join(PATIENCE)


def first(readings, condition=lambda reading: True):
    give_up = time.monotonic() + PATIENCE
    for reading in readings:
        if condition(reading):
            return reading
        assert time.monotonic() < give_up, "the condition never held"
    raise AssertionError("the readings ended")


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


def reading(*methods, process="a", at=100.0, took=0.0, **fields):
    defaults = {"load_shedding": None, "reloads": 0, "failed_reloads": 0, "policy_error": None}
    return Reading(
        process_id=process,
        host="host",
        pid=7,
        started_at=at,
        finished_at=at + took,
        interval=0.5,
        snapshot=Snapshot(methods=methods, **defaults | fields),
    )
