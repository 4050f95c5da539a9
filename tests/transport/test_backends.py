"""Channels that have no target, and lead to different backends of one service, such as its shards."""

import pytest
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from resilience_grpc import testing
from tests.support.clients import ATTACHMENTS
from tests.support.core import State
from tests.support.plans import registry_of
from tests.support.servers import LOOP, SERVICE, Script, eventually, path, unavailable

BREAKER = "circuit_breaker: {consecutive_failures: 2, open_for: 1h}"


def shards(rig, runtime, policy, attach):
    servers = rig.server("sync", Script(unavailable())), rig.server("sync", Script())
    if attach == "replicas":
        return [rig.balanced(runtime, [server], policy) for server in servers]
    return [rig.client(runtime, server, policy, attach) for server in servers]


@pytest.mark.parametrize("attach", [*ATTACHMENTS, "replicas"])
def test_one_that_fails_opens_only_its_own_breaker(rig, runtime, attach):
    policy = rig.policy(client=BREAKER)
    sick, healthy = shards(rig, runtime, policy, attach)
    sick.call(), sick.call()
    assert sick.call().error.reason == "circuit_open"
    assert healthy.call().code is StatusCode.OK
    [method] = policy.snapshot().methods
    assert method.breaker.state == "open"


def test_one_that_refuses_gets_no_call_to_another_throttled(rig, runtime):
    policy = rig.policy(client="throttle: {codes: [UNAVAILABLE]}")
    sick, healthy = shards(rig, runtime, policy, "channel")
    eventually(lambda: getattr(sick.call().error, "reason", None) == "throttled")
    for _ in range(100):
        sick.call()
    assert {healthy.call().code for _ in range(10)} == {StatusCode.OK}


def test_each_has_its_own_health(rig, runtime):
    def client_of(status):
        servicer = health.HealthServicer()
        servicer.set("", status)
        server = rig.server(
            "sync", Script(), setup=lambda it: health_pb2_grpc.add_HealthServicer_to_server(servicer, it)
        )
        LOOP.call((client := rig.client(runtime, server, policy)).method)
        return client

    policy = rig.policy(client="health_check: {interval: 200ms, unhealthy_threshold: 1}")
    sick = client_of(health_pb2.HealthCheckResponse.NOT_SERVING)
    eventually(lambda: sick.call().code is StatusCode.UNAVAILABLE)
    assert client_of(health_pb2.HealthCheckResponse.SERVING).call().code is StatusCode.OK


def test_an_operator_forces_the_breakers_of_all_even_of_one_that_comes_later(rig):
    policy = rig.policy(client=BREAKER)
    first, second, later = (rig.client("sync", rig.server("sync", Script()), policy) for _ in range(3))
    first.call(), second.call()
    name = policy.snapshot().methods[0].breaker.name
    assert registry_of(policy).force_breaker(name, None, State.OPEN, 0.0)
    assert [each.call().error.reason for each in (first, second, later)] == ["circuit_open"] * 3
    testing.force_breaker(policy, SERVICE, None)
    assert {each.call().code for each in (first, second, later)} == {StatusCode.OK}


def test_they_share_a_rate_limit(rig):
    policy = rig.policy(client="rate_limit: {per_second: 0.001, burst: 1}")
    first, second = (rig.client("sync", rig.server("sync", Script()), policy) for _ in range(2))
    assert first.call().code is StatusCode.OK
    assert second.call().error.reason == "rate_limit"


@pytest.mark.parametrize(
    "given", [lambda it: lambda: [it], lambda it: iter([it])], ids=["function", "iterator"]
)
def test_short_lived_channels_to_other_replicas_do_not_inherit_its_breaker(rig, given):
    policy = rig.policy(client=BREAKER)
    sick, healthy = rig.server("sync", Script(unavailable())), rig.server("sync", Script())
    for _ in range(5):
        with policy.channel(given(sick.address)) as channel:
            for _ in range(2):
                channel.unary_unary(path("unary_unary")).future(b"a").code()
        del channel
        with policy.channel(given(healthy.address)) as channel:
            assert channel.unary_unary(path("unary_unary"))(b"a") == b"a"


def test_one_that_was_retired_while_open_is_not_shown_for_ever(rig):
    policy = rig.policy(client=BREAKER)
    sick, healthy = shards(rig, "sync", policy, "channel")
    healthy.call(), sick.call(), sick.call()
    assert policy.snapshot().methods[0].breaker.state == "open"
    testing.advance_clock(7200)
    assert policy.snapshot().methods[0].breaker.state == "closed"
