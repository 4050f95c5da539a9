import gc
import time

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from tests.support.plans import registry_of
from tests.support.policies import load_text
from tests.support.rig import health_probes
from tests.support.servers import LOOP, SERVICE, Script, eventually

CHECKED = "health_check: {interval: 50ms, unhealthy_threshold: 2, healthy_threshold: 1}"


class CountingHealth(health.HealthServicer):
    probes = 0

    def Check(self, request, context):
        self.probes += 1
        return super().Check(request, context)


def serve(rig):
    servicer, script = CountingHealth(), Script()
    server = rig.server(
        "sync", script, setup=lambda it: health_pb2_grpc.add_HealthServicer_to_server(servicer, it)
    )
    return servicer, script, server


def changes(caplog):
    return [record.getMessage().split("' ")[1] for record in caplog.records]


@pytest.mark.parametrize("name", [SERVICE, ""])
def test_a_service_that_is_down_is_refused_at_no_cost_in_real_calls(rig, runtime, name, caplog):
    caplog.set_level("INFO", "resilience_grpc")
    servicer, script, server = serve(rig)
    servicer.set(name, health_pb2.HealthCheckResponse.NOT_SERVING)
    policy = rig.policy(client=CHECKED)
    client = rig.client(runtime, server, policy)
    LOOP.call(client.method)
    eventually(lambda: changes(caplog) == ["opened (health_check)"])
    assert client.call().error.reason == "circuit_open" and not script.visits
    assert policy.snapshot().methods[0].breaker.held_by == "health_check"
    servicer.set(name, health_pb2.HealthCheckResponse.SERVING)
    eventually(lambda: client.call().code is StatusCode.OK)


def test_a_server_that_dies_is_found_out(rig, runtime, caplog):
    _, _, server = serve(rig)
    client = rig.client(runtime, server, rig.policy(client=CHECKED))
    LOOP.call(client.method)
    server.stop()
    eventually(lambda: "opened (health_check)" in caplog.text)


def test_a_server_with_no_health_service_counts_as_healthy_with_one_log_line(rig, runtime, caplog):
    policy = rig.policy(client=CHECKED.replace("unhealthy_threshold: 2", "unhealthy_threshold: 20"))
    client = rig.client(runtime, rig.server("sync", Script()), policy)
    client.call()
    eventually(lambda: caplog.records)
    time.sleep(0.2)
    assert client.call().code is StatusCode.OK
    assert ["UNIMPLEMENTED" in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize("end", ["close_channel", "close_policy", "drop_channel", "reload"])
def test_probing_stops(rig, runtime, end):
    servicer, _, server = serve(rig)
    policy = rig.policy(client=CHECKED)
    client = rig.client(runtime, server, policy)
    LOOP.call(client.method)
    eventually(lambda: servicer.probes > 1)
    [probe] = health_probes(client.channel)
    if end == "drop_channel":
        client.channel = client.raw
        gc.collect()
    elif end == "reload":
        registry_of(policy).reload(load_text("version: 1"))
    else:
        (client if end == "close_channel" else policy).close()
    eventually(lambda: probe.health is None)


def test_a_reload_starts_probing(rig, runtime):
    servicer, _, server = serve(rig)
    policy = rig.policy()
    client = rig.client(runtime, server, policy)
    client.call()
    registry_of(policy).reload(load_text(f"{{version: 1, client: {{defaults: {{{CHECKED}}}}}}}"))
    client.call()
    eventually(lambda: servicer.probes > 1)


def test_a_standard_interceptor_says_that_it_cannot_probe(rig, runtime, caplog):
    client = rig.client(runtime, serve(rig)[2], rig.policy(client=CHECKED), "interceptor")
    assert client.call().code is client.call().code is StatusCode.OK
    assert ["standard interceptor" in record.getMessage() for record in caplog.records] == [True]


class SyncPicky(grpc.UnaryUnaryClientInterceptor):
    def intercept_unary_unary(self, continuation, details, request):
        raise LookupError("no user")


class AioPicky(grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation, details, request):
        raise LookupError("no user")


@pytest.mark.parametrize("objector", ["client", "server"])
def test_a_probe_that_the_application_will_not_handle_opens_nothing(rig, runtime, objector, caplog):
    servicer, _, server = serve(rig)
    servicer._server_status = None  # Now it raises.
    inner = [SyncPicky() if runtime == "sync" else AioPicky()] if objector == "client" else []
    policy = rig.policy(client="health_check: {interval: 1m, unhealthy_threshold: 1}")
    LOOP.call(rig.client(runtime, server, policy, inner=inner).method)
    eventually(lambda: "counts as healthy" in caplog.text)
    assert "opened" not in caplog.text
