"""The short way through must leave everything just as the long way does."""

from grpc import StatusCode
from hypothesis import given
from hypothesis import strategies as st

from resilience_grpc._core.client.attempt import Attempt, Reply
from resilience_grpc._core.client.call import ClientCall
from resilience_grpc._core.client.fast_path import PlainCall
from resilience_grpc._core.plans.routes import Route
from resilience_grpc._telemetry.snapshot import take_snapshot
from tests.support.virtual import METHOD, client

SETTINGS = (
    "timeout: 10s, retry: {max_attempts: 1}, concurrency: {limit: 2},"
    "circuit_breaker: {min_calls: 4, consecutive_failures: 3, slow_call: 3s, open_for: 1s, ramp_for: 2s}"
)
OK = StatusCode.OK
EVENTS = st.tuples(
    st.sampled_from([0, 0, 0.1, 1.5]), st.sampled_from([None, None, 0, 5, OK, OK, OK, StatusCode.INTERNAL])
)


def history(events, kind):
    """An event is a call with that timeout, or a code with which the oldest call ends."""
    node, now, running, seen = client(SETTINGS), 0.0, [], []
    plan = node.registry.client_plan(Route(METHOD, False))
    for pause, event in events:
        now += pause
        if not isinstance(event, StatusCode):
            call = kind(plan, event, now)
            if kind is PlainCall and (terms := call.set_out()):
                running.append((call, None))
                seen.append(terms)
            elif isinstance(step := call.begin(now), Attempt):
                running.append((call, step))
                seen.append((step.timeout, step.header))
            else:
                call.close(now)
        elif running:
            call, attempt = running.pop(0)
            if attempt or event is not OK or not call.succeed(now):
                call.finish(attempt or call.begin(now), Reply(event), now)
                call.close(now)
        seen.append(take_snapshot(node.registry, now))
    return seen


@given(st.lists(EVENTS, min_size=20, max_size=60))
def test_it_sends_and_counts_the_same(events):
    assert history(events, PlainCall) == history(events, ClientCall)
