"""The short way through must leave everything just as the long way does."""

import dataclasses

import pytest
from grpc import StatusCode
from hypothesis import given
from hypothesis import strategies as st

from tests.support.core import (
    FAST_FIELDS,
    Attempt,
    ClientCall,
    ClientPlan,
    Reply,
    classify,
    take_snapshot,
)
from tests.support.plans import Route
from tests.support.virtual import METHOD, client

SETTINGS = (
    "timeout: 10s, retry: {max_attempts: 1}, concurrency: {limit: 2}, rate_limit: {per_second: 2, burst: 4},"
    "circuit_breaker: {slow_call: 3s, min_calls: 4, consecutive_failures: 3, open_for: 1s, ramp_for: 2s}"
)
OK = StatusCode.OK
EVENTS = st.tuples(
    st.sampled_from([0, 0, 0.1, 1.5]), st.sampled_from([None, None, 0, 5, OK, OK, OK, StatusCode.INTERNAL])
)


def history(events, is_fast):
    """An event is a call with that timeout, or a code with which the oldest call ends."""
    node, now, running, seen = client(SETTINGS), 0.0, [], []
    plan = node.registry.client_plan(Route(METHOD, False))
    for pause, event in events:
        now += pause
        if not isinstance(event, StatusCode):
            call = ClientCall(plan, event, now)
            if is_fast and call.begin_fast():
                running.append((call, None))
                seen.append(call.terms(now))
            elif isinstance(step := call.begin(now), Attempt):
                running.append((call, step))
                seen.append((step.timeout, step.header))
            else:
                call.close(now)
        elif running:
            call, attempt = running.pop(0)
            if attempt is None and event is OK:
                call.succeed_fast(None, now)
            else:
                attempt = attempt or call.leave_fast_path()
                call.finish(attempt, Reply(event), classify(Reply(event), plan, attempt.progress(now)), now)
                call.close(now)
        seen.append(take_snapshot(node.registry, now))
    return seen


@given(st.lists(EVENTS, min_size=20, max_size=60))
def test_it_sends_and_counts_the_same(events):
    assert history(events, True) == history(events, False)


# Each field that takes a call off the fast path, with settings that put it to use.
SLOW_FIELDS = {
    "hedge_after": "hedge: {after: 1ms}",
    "health": "health_check: {}",
    "throttler": "throttle: {}",
    "service_time": "concurrency: {limit: 1, max_wait: 1s}",
    "flights": "collapse: true",
    "batch": "batch: {handler: f}",
    "batches": "batch: {handler: f}",
}


def test_every_field_of_a_plan_is_classed_as_fast_or_not():
    by_route = {"streaming", "is_isolated", "faults", "first_message", "idle", "resume"}
    assert {each.name for each in dataclasses.fields(ClientPlan)} == FAST_FIELDS | set(SLOW_FIELDS) | by_route


@pytest.mark.parametrize("settings", [*SLOW_FIELDS.values(), "concurrency: {limit: adaptive}"])
def test_only_what_is_on_the_allow_list_takes_the_fast_path(settings):
    def is_fast(settings):
        return client(f"idempotent: true, {settings}").registry.client_plan(Route(METHOD, False)).is_fast

    assert is_fast(SETTINGS) and not is_fast(settings)
