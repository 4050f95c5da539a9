import random

import pytest
from grpc import StatusCode

from tests.support.virtual import answering, client, hanging

OK, UNAVAILABLE = StatusCode.OK, StatusCode.UNAVAILABLE


def hedging(settings="after: 50ms, max_attempts: 3", others=""):
    return client(f"idempotent: true, hedge: {{{settings}}}, {others}")


def in_turn(*servers):
    script = iter(servers)
    return lambda sent: next(script)(sent)


def test_a_quick_reply_needs_no_hedge():
    node = hedging()
    call = node.start(answering(OK, after=0.049))
    node.clock.run()
    assert (len(call.sent), node.records) == (1, [])


def test_hedges_are_sealed_and_the_losers_are_cancelled():
    call = hedging().call(in_turn(hanging, answering(OK, after=0.07), hanging))
    assert [sent.header for sent in call.sent] == [None, "attempt=2,sealed=1", "attempt=3,sealed=1"]
    assert [sent.at - 1000 for sent in call.sent] == pytest.approx([0, 0.05, 0.1])
    assert [sent.aborted for sent in call.sent] == [True, False, True]
    assert call.finished is call.sent[1]


def test_a_failure_starts_the_next_attempt_at_once():
    call = hedging().call(answering(UNAVAILABLE, OK, after=0.01))
    assert call.ended_at == pytest.approx(1000.02)


def test_a_failed_hedge_leaves_the_first_attempt_running():
    call = hedging("after: 50ms").call(in_turn(answering(OK, after=1), answering(UNAVAILABLE)))
    assert call.finished is call.sent[0]


def test_a_business_error_is_the_answer():
    call = hedging().call(in_turn(hanging, answering(StatusCode.NOT_FOUND)))
    assert (call.code, call.sent[0].aborted) == (StatusCode.NOT_FOUND, True)


def test_being_told_to_stop_ends_hedging():
    stop = answering(UNAVAILABLE, trailers=(("grpc-retry-pushback-ms", "-1"),))
    call = hedging().call(in_turn(answering(OK, after=1), stop))
    assert (call.code, len(call.sent)) == (OK, 2)


@pytest.mark.parametrize(
    "obstacle", ["retry_budget: {ratio: 0%, min_per_second: 0}", "concurrency: {limit: 1, max_wait: 5s}"]
)
def test_a_hedge_needs_budget_and_a_free_permit(obstacle):
    call = hedging(others=obstacle).call(answering(OK, after=1))
    assert (call.code, len(call.sent)) == (OK, 1)


def test_nothing_is_hedged_under_a_sealed_request_or_on_a_stream():
    node = hedging()
    sealed = node.receive([("x-resilience", "attempt=1,sealed=1")])
    assert len(node.call(answering(OK, after=1), within=sealed).sent) == 1
    assert len(node.call(answering(OK, after=1), streaming=True).sent) == 1


def test_a_lost_hedge_is_no_failure():
    node = hedging(others="circuit_breaker: {consecutive_failures: 1}")
    node.call(in_turn(hanging, answering(OK)))
    assert node.transitions == []


@pytest.mark.thorough
def test_a_percentile_follows_the_latency_and_hedges_about_the_rest():
    node, chance = hedging("after: p95"), random.Random(3)
    for median in (0.01, 0.1, 0.001):
        calls = [
            node.call(lambda sent, m=median: sent.answer(after=m * chance.lognormvariate(0, 0.5)))
            for _ in range(3000)
        ]
        assert sum(len(call.sent) - 1 for call in calls[1500:]) / 1500 == pytest.approx(0.05, abs=0.015)
