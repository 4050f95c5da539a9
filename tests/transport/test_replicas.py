"""Channels with replicas, on real servers."""

import gc
import json
import logging
import queue
import socket
import time
from collections import Counter

import grpc
import pytest
from cryptography import x509
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from resilience_grpc import Rejected, ReplicaEjected, Resilience
from tests.support.certificates import self_signed
from tests.support.clients import STYLES
from tests.support.plans import reload
from tests.support.replicas import Address, Name, open_connections, parse
from tests.support.rig import QUICK
from tests.support.servers import LOOP, PATIENCE, Act, Script, eventually, unavailable

OK = grpc.StatusCode.OK
OFTEN = "client: {replicas: {resolve_every: 20ms, slow_start: 0s}}"


def replica(rig, *acts, **options):
    script, servicer = Script(*acts), health.HealthServicer()
    server = rig.server(
        "sync",
        script,
        setup=lambda server: health_pb2_grpc.add_HealthServicer_to_server(servicer, server),
        **options,
    )
    server.script, server.health = script, servicer
    return server


def states(policy):
    return Counter(each.state for each in policy.snapshot().replicas)


def connected(rig, runtime, addresses, policy, count, **options):
    client = rig.balanced(runtime, addresses, policy, **options)
    if runtime == "sync":
        grpc.channel_ready_future(client.channel).result(PATIENCE)
    else:
        LOOP.run(client.channel.channel_ready())
    eventually(lambda: wake(client) and states(policy)["serving"] == count)
    return client


def wake(client):
    """A call, to no method of the scripts', that has the channel look at its connections."""
    return client.call(name="/test.Other/absent")


def unused_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.mark.parametrize("style", STYLES, ids=str)
def test_a_retry_goes_to_another_replica(rig, style):
    bad, good = replica(rig, unavailable()), replica(rig)
    policy = rig.policy(client=f"idempotent: true, retry: {{max_attempts: 2, {QUICK}}}")
    client = connected(rig, style.runtime, [bad, good], policy, 2)
    for _ in range(4):
        assert b"".join(client.call(style).responses) == b"ab"
    assert bad.script.visits and len(good.script.visits) == 4


@pytest.mark.parametrize("style", STYLES, ids=str)
def test_a_replica_that_is_gone_costs_no_call_even_with_no_retries(rig, style):
    first, second, policy = replica(rig), replica(rig), rig.policy(client="idempotent: false")
    client = connected(rig, style.runtime, [first, second, unused_address()], policy, 2)
    first.stop()
    eventually(lambda: wake(client) and states(policy)["serving"] == 1)
    assert [b"".join(client.call(style).responses) for _ in range(4)] == [b"ab"] * 4


def test_an_ejection_is_logged_announced_and_shown(rig, runtime, caplog):
    bad, good, events = replica(rig, Act(code=grpc.StatusCode.INTERNAL)), replica(rig), queue.SimpleQueue()
    policy = rig.policy(client="circuit_breaker: {min_calls: 4}")
    policy.listener(events.put)
    client = connected(rig, runtime, [bad, good], policy, 2, target="orders")
    with caplog.at_level(logging.WARNING, "resilience_grpc"):
        codes = Counter(client.call().code for _ in range(70))
    assert codes == {OK: 65, grpc.StatusCode.INTERNAL: 5}
    assert events.get(timeout=PATIENCE) == ReplicaEjected(target="orders", address=bad.address, seconds=5)
    assert bad.address in caplog.text
    [ejected] = [each for each in policy.snapshot().replicas if each.state == "ejected"]
    assert (ejected.address, ejected.failures, ejected.ejections) == (bad.address, 5, 1)


def test_health_takes_a_replica_out_unless_it_is_the_last(rig, runtime):
    servers, policy = [replica(rig), replica(rig)], rig.policy()
    client = connected(rig, runtime, servers, policy, 2)
    servers[0].health.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
    eventually(lambda: wake(client) and states(policy)["serving"] == 1)
    assert all(client.call().responses for _ in range(6)) and not servers[0].script.visits
    servers[1].health.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
    eventually(lambda: client.call().code is OK and servers[0].script.visits)


def test_a_health_check_in_the_policy_is_content_with_one_healthy_replica(rig, runtime):
    class CountingChecks(grpc.ServerInterceptor):
        seen = 0

        def intercept_service(self, continuation, details):
            self.seen += details.method.endswith("/Check")
            return continuation(details)

    checks = CountingChecks()
    servers = [replica(rig), replica(rig), replica(rig, outer=[checks])]
    for server, status in zip(servers, ("NOT_SERVING", "NOT_SERVING", "SERVING"), strict=True):
        server.health.set("test.Echo", health_pb2.HealthCheckResponse.ServingStatus.Value(status))
    client = connected(rig, runtime, servers, rig.policy(client="health_check: {interval: 250ms}"), 3)
    eventually(lambda: checks.seen >= 4)
    assert client.call().code is OK


def test_addresses_come_and_go_and_a_removed_replica_finishes_its_calls(rig, runtime):
    gate = rig.gate()
    old, new, policy = replica(rig, Act(hold=gate)), replica(rig), rig.policy(OFTEN)
    answers, asked = [[old.address]], []

    def resolve():
        asked.append(answers[0])
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]

    client = rig.balanced(runtime, resolve, policy)
    held = client.start()
    old.script.held()
    answers[0] = [new.address]
    eventually(lambda: [each.address for each in policy.snapshot().replicas] == [new.address])
    for answers[0] in ([], OSError("no registry"), ["not an address"]):
        seen = len(asked)
        eventually(lambda seen=seen: len(asked) > seen + 1)
        assert client.call().responses
    assert open_connections(client.channel) == 2
    gate.set()
    assert held.observed().responses
    eventually(lambda: open_connections(client.channel) == 1)


def test_with_no_address_yet_a_call_is_unavailable(rig, runtime):
    error = rig.balanced(runtime, list, rig.policy()).call().error
    assert isinstance(error, Rejected) and error.reason == "no_replicas"
    assert error.code() is grpc.StatusCode.UNAVAILABLE


def test_when_all_are_down_a_call_fails_as_on_a_bare_channel_or_waits_if_asked_to(rig, runtime):
    addresses = [unused_address(), unused_address()]
    client = rig.balanced(runtime, addresses, rig.policy())
    assert client.call().code is grpc.StatusCode.UNAVAILABLE
    assert client.call(wait_for_ready=True, timeout=0.05).code is grpc.StatusCode.DEADLINE_EXCEEDED
    waiting = client.start(wait_for_ready=True)
    replica(rig, address=addresses[1])
    assert waiting.observed().responses


def test_a_server_that_restarts_while_nobody_calls_serves_the_next_call(rig, runtime):
    server, policy = replica(rig), rig.policy(OFTEN)
    slow = [(f"grpc.{name}_reconnect_backoff_ms", 600_000) for name in ("initial", "max")]
    client = connected(rig, runtime, [server], policy, 1, options=slow)
    server.stop()
    eventually(lambda: states(policy)["unreachable"])
    time.sleep(0.05)  # For the channel to dial in vain.
    replica(rig, address=server.address)
    assert client.call().code is OK


def test_channels_to_one_address_share_a_connection_as_bare_ones_do(rig, runtime):
    server, policy = rig.server("sync", lambda _, context: context.peer().encode()), rig.policy()
    assert len({rig.balanced(runtime, [server], policy).call().responses[0] for _ in range(3)}) == 1


def test_a_done_callback_can_wait_for_the_channel_to_be_ready(rig):
    client, ready = (
        rig.balanced("sync", [replica(rig, Act(hold=(gate := rig.gate())))], rig.policy()),
        rig.gate(),
    )
    future = client.method().future(b"")
    future.add_done_callback(
        lambda _: grpc.channel_ready_future(client.channel).result(PATIENCE) or ready.set()
    )
    gate.set()
    assert ready.wait(PATIENCE)


def test_a_large_fleet_gets_a_bounded_number_of_connections(rig, runtime):
    server, policy = replica(rig), rig.policy("client: {replicas: {max_connections: 3, resolve_every: 20ms}}")
    client = rig.balanced(runtime, [*(unused_address() for _ in range(8)), server.address], policy)
    eventually(lambda: client.call().code is OK)
    assert len(policy.snapshot().replicas) == 3
    reload(policy, "client: {replicas: {max_connections: 5}}")
    assert client.call().code is OK and len(policy.snapshot().replicas) == 5


@pytest.mark.parametrize(
    ("host", "authority", "code"),
    [
        ("localhost", None, OK),
        ("127.0.0.1", "localhost", OK),
        ("127.0.0.1", None, grpc.StatusCode.UNAVAILABLE),
        ("localhost", "other.test", grpc.StatusCode.UNAVAILABLE),
    ],
)
def test_tls_checks_the_name_that_the_user_gave(rig, runtime, host, authority, code):
    key, certificate = self_signed(x509.DNSName("localhost"))
    server = replica(rig, credentials=grpc.ssl_server_credentials([(key, certificate)]))
    address, credentials = (
        server.address.replace("127.0.0.1", host),
        grpc.ssl_channel_credentials(certificate),
    )
    client = rig.balanced(runtime, address, rig.policy(), credentials=credentials, authority=authority)
    assert client.call(timeout=PATIENCE).code is code


def test_a_scheme_that_we_do_not_resolve_goes_to_grpcio(rig, runtime):
    server, policy = replica(rig, unavailable(), Act()), rig.policy(client=f"retry: {{{QUICK}}}")
    assert rig.balanced(runtime, f"ipv4:{server.address}", policy).call().responses
    assert not policy.snapshot().replicas


def test_a_connection_whose_calls_all_time_out_is_replaced(rig):
    peers, gate = [], rig.gate()

    def answer_only_new_connections(request, context):
        peers.append(context.peer())
        if context.peer() == peers[0]:
            gate.wait(PATIENCE)
        return b"ok"

    policy = rig.policy("client: {defaults: {timeout: 100ms}, replicas: {resolve_every: 20ms}}")
    client = rig.balanced("sync", [rig.server("sync", answer_only_new_connections)], policy)
    eventually(lambda: client.call().code is OK)


def test_the_attempt_bound_holds_through_layers_of_replicas(rig, runtime):
    leaves = [replica(rig, unavailable()) for _ in range(2)]
    layer, settings = leaves, f"retry: {{max_attempts: 4, {QUICK}}}"
    for _ in range(2):
        policy = rig.policy(client=settings)
        method = rig.balanced("sync", layer, policy).method()
        layer = [
            rig.server("sync", lambda request, _, method=method: method(request), policy) for _ in range(2)
        ]
    assert (
        rig.balanced(runtime, layer, rig.policy(client=settings)).call().code is grpc.StatusCode.UNAVAILABLE
    )
    assert sum(len(leaf.script.visits) for leaf in leaves) == 4


def test_interceptors_see_each_attempt_and_keep_responses_from_being_shared(rig, caplog):
    class Counting(grpc.UnaryUnaryClientInterceptor):
        seen = 0

        def intercept_unary_unary(self, continuation, details, request):
            self.seen += 1
            return continuation(details, request)

    server = replica(rig, Act(), unavailable())
    policy = rig.policy(
        client=f"idempotent: true, retry: {{max_attempts: 2, {QUICK}}}, fallback: {{cache_for: 1m}}"
    )
    client = rig.balanced("sync", [server], policy, inner=[counting := Counting()])
    assert [client.call().code for _ in range(2)] == [OK, grpc.StatusCode.UNAVAILABLE] and counting.seen == 3


def test_a_closed_channel_raises_what_grpcios_does_and_a_dropped_one_lets_go(rig):
    server, policy = replica(rig), rig.policy()
    channel = policy.channel(server.address)
    method = channel.unary_unary("/test.Echo/unary_unary")
    assert method(b"a") == b"a"
    channel.close()
    with pytest.raises(ValueError, match="closed channel"):
        method(b"a")
    with pytest.raises(ValueError, match="closed channel"), policy.channel(server.address) as unused:
        method = unused.unary_unary("/test.Echo/unary_unary")
        unused.close()
        method(b"a")
    assert policy.channel(server.address).unary_unary("/test.Echo/unary_unary")(b"a") == b"a"
    eventually(lambda: gc.collect() >= 0 and not policy.snapshot().replicas)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("orders:50051", Name("orders", 50051, "orders:50051")),
        (" dns:///orders.prod.svc:1 ", Name("orders.prod.svc", 1, "orders.prod.svc:1")),
        ("dns:orders:1", Name("orders", 1, "orders:1")),
        ("dns:53", Name("dns", 53, "dns:53")),
        ("orders", Name("orders", 443, "orders")),
        ("10.0.0.1:80", Address("10.0.0.1:80")),
        ("[::1]:80", Address("[::1]:80")),
        ("unix:/run/a.sock", Address("unix:/run/a.sock")),
    ],
)
def test_addresses_as_people_write_them(text, expected):
    assert parse(text) == [expected]


@pytest.mark.parametrize(
    "address",
    [
        "",
        [],
        "http://orders:80",
        "a:1,b:2",
        "ipv4:a:1,b:2",
        "ipv4:,",
        "orders:0",
        "orders:99999",
        "10.0.0.256:1",
        "::1:80",
        ["a:1", "a b"],
    ],
)
def test_a_bad_address_is_refused_at_once(address):
    with pytest.raises(ValueError, match="address"):
        Resilience.from_yaml("version: 1").channel(address)


def test_a_service_configs_timeout_and_wait_for_ready_cover_the_wait_for_a_replica(rig, runtime):
    entry = {"name": [{"service": "test.Echo"}], "waitForReady": True, "timeout": "0.05s"}
    options = [("grpc.service_config", json.dumps({"methodConfig": [entry]}))]
    client = rig.balanced(runtime, [unused_address()], rig.policy(), options=options)
    assert client.call().code is grpc.StatusCode.DEADLINE_EXCEEDED
