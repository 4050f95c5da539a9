import math
import random

import pytest
from grpc import StatusCode

from tests.support.core import Counts, take_snapshot
from tests.support.virtual import answering, client, hanging


def method_of(node):
    [method] = take_snapshot(node.registry, node.clock.now()).methods
    return method


def test_every_call_has_one_outcome():
    breaker = "{consecutive_failures: 3, slow_call: 200ms}"
    node = client(f"timeout: 500ms, concurrency: {{limit: 1}}, circuit_breaker: {breaker}")
    node.call(answering(StatusCode.OK))
    node.call(answering(StatusCode.NOT_FOUND))
    held = node.start(hanging)
    node.call(hanging)
    held.cancel()
    node.call(answering(StatusCode.OK, after=0.3))
    node.call(answering(StatusCode.INTERNAL))
    node.call(hanging)
    node.call(hanging)
    method = method_of(node)
    assert method.counts == Counts(
        2, slow_success=1, error=1, timeout=1, rejected=1, short_circuited=1, cancelled=1
    )
    assert (method.counts.calls, method.counts.error_percentage) == (8, 50)
    assert (method.breaker.state, method.limit.limit, method.latency.count) == ("open", 1, 5)


def test_the_window_is_ten_buckets_of_a_second():
    node = client("")
    for _ in range(25):
        node.clock.run(1)
        node.call(answering(StatusCode.OK))
    assert method_of(node).counts.success == 10
    node.clock.run(4)
    assert method_of(node).counts.success == 6
    node.clock.run(6)
    assert (method_of(node).counts.calls, method_of(node).latency.p99) == (0, None)


@pytest.mark.parametrize("typical", [0.0001, 0.01, 0.3])
def test_latency_figures_are_within_five_percent(typical):
    node, chance = client(""), random.Random(1)
    latencies = sorted(typical * chance.lognormvariate(0, 0.7) for _ in range(3000))
    for latency in latencies:
        node.start(answering(StatusCode.OK, after=latency))
    node.clock.run()
    measured = method_of(node).latency
    assert measured.mean == pytest.approx(sum(latencies) / 3000)
    for name, share in {"median": 0.5, "p90": 0.9, "p99": 0.99, "p99_5": 0.995, "p99_9": 0.999}.items():
        assert getattr(measured, name) == pytest.approx(latencies[math.ceil(3000 * share) - 1], rel=0.05)
