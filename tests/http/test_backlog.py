"""One worker behind a first-come, first-served queue, on a clock of the test's own."""

import random
from collections import Counter

import pytest

from tests.support.web import BacklogGate, level

WORK = 0.02


def serve(arrivals, gate):
    """`arrivals` are (time, priority, timeout). Counts (priority, fate)."""
    chance, free_at, fates = random.Random(1), 0.0, Counter()
    for at, priority, timeout in arrivals:
        free_at = max(free_at, at)
        if gate and gate.refuses(level(priority, chance.randrange(1000)), free_at - at, timeout):
            fates[priority, "refused"] += 1
        else:
            free_at += WORK
            fates[priority, "in time" if free_at - at <= timeout else "late"] += 1
    return fates


def traffic(load, seconds, timeouts, start=0.0):
    chance, at = random.Random(2), start
    while (at := at + chance.expovariate(load / WORK)) < start + seconds:
        priority = "critical" if chance.random() < 0.1 else "sheddable"
        yield at, priority, timeouts[priority]


@pytest.mark.parametrize("load", [2, 5])
@pytest.mark.parametrize("patience", [1.0, float("inf")])
def test_under_overload_critical_requests_are_served_and_the_worker_stays_busy(load, patience):
    arrivals = list(traffic(load, 60, {"critical": 1.0, "sheddable": patience}))
    critical = sum(priority == "critical" for _, priority, _ in arrivals)
    fates, bare = serve(arrivals, BacklogGate()), serve(arrivals, None)
    assert fates["critical", "in time"] > 0.97 * critical > 10 * bare["critical", "in time"]
    assert fates["critical", "in time"] + fates["sheddable", "in time"] > 0.95 * 60 / WORK


def test_a_busy_worker_and_a_burst_that_harms_nobody_lose_nothing():
    busy = list(traffic(0.85, 60, {"critical": 2.0, "sheddable": 2.0}))
    burst = [(100.0, "sheddable", 1.0)] * 30
    assert serve(busy + burst, BacklogGate()) == serve(busy + burst, None)


def test_an_empty_queue_ends_the_shedding():
    gate = BacklogGate()
    assert serve(traffic(2, 10, {"critical": 1.0, "sheddable": 1.0}), gate)["sheddable", "refused"]
    assert serve([(0.0, "sheddable", 1.0)] * 30, gate) == {("sheddable", "in time"): 30}
