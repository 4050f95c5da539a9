"""Retry loops that the library does not own, under `retry: {count_repeats: true}`."""

import time

import grpc
import pytest
import tenacity
from google.api_core import exceptions, grpc_helpers, retry
from google.auth.credentials import AnonymousCredentials
from google.cloud import pubsub_v1
from google.pubsub_v1 import types
from grpc import StatusCode

from tests.support.rig import QUICK
from tests.support.servers import PATIENCE, Script, unavailable

TURNS = 4


def with_tenacity(method):
    def is_transient(error):
        return isinstance(error, grpc.RpcError) and error.code() is StatusCode.UNAVAILABLE

    loop = tenacity.retry(
        retry=tenacity.retry_if_exception(is_transient), stop=tenacity.stop_after_attempt(TURNS), reraise=True
    )
    return loop(lambda request: method(request))


def with_api_core(method):
    is_transient = retry.if_exception_type(exceptions.ServiceUnavailable)
    loop = retry.Retry(is_transient, initial=0.001, maximum=0.002, timeout=PATIENCE)
    return loop(grpc_helpers.wrap_errors(method))


def three_layers(rig, loop, count_repeats):
    """Returns the calls that reach a failing leaf."""
    policy = f"idempotent: true, retry: {{max_attempts: 4, count_repeats: {count_repeats}, {QUICK}}}"
    server = rig.server("sync", leaf := Script(unavailable()))
    for _ in range(2):
        resilience = rig.policy(client=f"{policy}, retry_budget: off")
        call = loop(rig.client("sync", server, resilience).method())
        server = rig.server("sync", lambda request, context, call=call: call(request), resilience)
    resilience = rig.policy(client=f"{policy}, retry_budget: off")
    with resilience.request("test.Jobs/Run"), pytest.raises((grpc.RpcError, exceptions.GoogleAPICallError)):
        loop(rig.client("sync", server, resilience).method())(b"")
    return len(leaf.visits)


@pytest.mark.parametrize("loop", [with_tenacity, with_api_core])
def test_three_layers_of_loops_reach_the_leaf_four_times(rig, loop):
    assert three_layers(rig, loop, count_repeats=True) == 4


def test_without_the_setting_the_loops_multiply(rig):
    assert three_layers(rig, with_tenacity, count_repeats=False) > 4 * TURNS


def test_get_topic_gives_up_under_an_open_breaker(rig, fake, monkeypatch):
    attempts, sleeps = [], []

    def get_topic(request, context):
        attempts.append(request.topic)
        context.abort(StatusCode.UNAVAILABLE, "down")

    address = fake("google.pubsub.v1.Publisher", GetTopic=("unary_unary", types.GetTopicRequest, get_topic))
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", address)
    resilience = rig.policy(
        client="retry: {max_attempts: 1, count_repeats: true}, "
        "circuit_breaker: {consecutive_failures: 1, open_for: 10m}"
    )
    with resilience.instrument():
        client = pubsub_v1.PublisherClient(credentials=AnonymousCredentials())
    with pytest.raises(exceptions.ServiceUnavailable):
        client.get_topic(topic="opens the breaker", retry=None)

    with monkeypatch.context() as patch, resilience.request("test.Jobs/Run"):
        patch.setattr(time, "sleep", sleeps.append)
        with pytest.raises(exceptions.FailedPrecondition, match="circuit breaker is open"):
            client.get_topic(topic="news")
    # Its own loop would go on for a minute. All that it waits now is its first backoff.
    assert len(attempts) == 1 and len(sleeps) <= 1 and sum(sleeps) <= 0.1
