"""The library beside the rest of gRPC."""

import subprocess
import sys
import textwrap

import grpc
import pytest
from google.rpc import status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc
from grpc_status import rpc_status

from tests.support.certificates import self_signed
from tests.support.clients import ATTACHMENTS
from tests.support.rig import QUICK
from tests.support.servers import LOOP, PATIENCE, Act, Script, path, unavailable

RETRY = f"retry: {{{QUICK}}}"
SERVING = health_pb2.HealthCheckResponse.SERVING


@pytest.fixture(scope="module")
def key_and_certificate():
    return self_signed()


@pytest.mark.parametrize("attach", ATTACHMENTS)
def test_tls_and_call_credentials_serve_every_attempt(rig, runtime, attach, key_and_certificate):
    script, policy = Script(unavailable(), Act()), rig.policy(client=RETRY)
    server = rig.server(
        runtime, script, policy, credentials=grpc.ssl_server_credentials([key_and_certificate])
    )
    trust = grpc.ssl_channel_credentials(key_and_certificate[1])
    client = rig.client(runtime, server, policy, attach, credentials=trust)
    assert client.call(credentials=grpc.access_token_call_credentials("token")).responses == [b"ab"]
    assert [visit.metadata["authorization"] for visit in script.visits] == ["Bearer token"] * 2


@pytest.mark.parametrize("attach", ATTACHMENTS)
def test_wait_for_ready_comes_from_the_policy_unless_the_caller_says(rig, runtime, attach):
    server = rig.server("sync", Script())
    server.stop()
    client = rig.client(runtime, server, rig.policy(client="wait_for_ready: true"), attach)
    assert client.call(timeout=0.1).code is grpc.StatusCode.DEADLINE_EXCEEDED
    assert client.call(wait_for_ready=False).code is grpc.StatusCode.UNAVAILABLE


def test_a_wrapped_channel_reports_readiness_and_closes_as_a_context_manager(rig):
    server, policy = rig.server("sync", Script()), rig.policy()
    with policy.intercept_channel(grpc.insecure_channel(server.address)) as channel:
        grpc.channel_ready_future(channel).result(PATIENCE)
    with pytest.raises(ValueError, match="closed channel"):
        channel.unary_unary(path("unary_unary"))(b"")

    async def connect():
        async with policy.intercept_channel(grpc.aio.insecure_channel(server.address)) as channel:
            await channel.channel_ready()
            assert channel.get_state() is grpc.ChannelConnectivity.READY
        with pytest.raises(grpc.aio.UsageError):
            channel.unary_unary(path("unary_unary"))(b"")

    LOOP.run(connect())


def test_stock_health_and_reflection_work_and_escape_default_limits(rig, runtime):
    servicer = health.HealthServicer() if runtime == "sync" else LOOP.call(health.aio.HealthServicer)

    def setup(server):
        health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
        reflection.enable_server_reflection([health.SERVICE_NAME], server)

    policy = rig.policy(
        client=f"timeout: 15s, {RETRY}", server="concurrency: {limit: 1}, min_time_remaining: 1h"
    )
    channel = rig.client("sync", rig.server(runtime, {}, policy, setup=setup, workers=2), policy).channel
    stub, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
    watches = [stub.Watch(request) for _ in range(3)]  # More than there are workers.
    assert [next(watch).status for watch in watches] == [SERVING] * 3
    assert stub.Check(request).status == SERVING
    change = servicer.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
    if runtime == "aio":
        LOOP.run(change)
    assert all(next(watch).status != SERVING and watch.cancel() for watch in watches)

    question = iter([reflection_pb2.ServerReflectionRequest(list_services="")])
    [answer] = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(question)
    assert [service.name for service in answer.list_services_response.service] == [health.SERVICE_NAME]


def test_a_watch_that_holds_no_thread_still_holds_its_permit(rig):
    policy = rig.policy("server: {services: {grpc.health.v1.Health: {concurrency: {limit: 1}}}}")
    server = rig.server(
        "sync",
        {},
        policy,
        setup=lambda s: health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), s),
    )
    stub = health_pb2_grpc.HealthStub(rig.client("sync", server).channel)
    watch = stub.Watch(health_pb2.HealthCheckRequest())
    next(watch)
    assert stub.Watch(health_pb2.HealthCheckRequest()).code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    watch.cancel()


def test_rich_status_details_survive(rig, runtime):
    status = status_pb2.Status(code=14, message="down")
    status.details.add().Pack(health_pb2.HealthCheckRequest(service="why"))

    def handle(request, context):
        return context.abort_with_status(rpc_status.to_status(status))

    async def handle_async(request, context):
        await handle(request, context)

    policy = rig.policy(client=RETRY)
    server = rig.server(runtime, handle if runtime == "sync" else handle_async, policy)
    observed = rig.client("sync", server, policy).call()
    assert rpc_status.from_call(observed.error) == status
    assert dict(observed.trailers)["x-resilience"] == "attempt=3"


def run_program(source, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(source), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.split()


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_resilience_made_before_fork_works_in_each_child(rig):
    script = Script(unavailable(), Act(), unavailable(), Act())
    program = """
        import os, sys, grpc
        from resilience_grpc import Resilience
        from tests.support.forking import draw_jitter, start_timers_and_take_a_permit

        path = "/test.Echo/unary_unary"
        policy = "{version: 1, client: {defaults: {retry: {}, concurrency: {limit: 1}}}}"
        resilience = Resilience.from_yaml(policy)
        # The parent has a timer thread and holds the only permit. It leaves grpcio itself untouched.
        start_timers_and_take_a_permit(resilience, path)
        for _ in range(2):
            if (child := os.fork()) == 0:
                method = resilience.intercept_channel(grpc.insecure_channel(sys.argv[1])).unary_unary(path)
                jitter = draw_jitter(resilience, path)
                print(method.future(b"served").result(20).decode(), jitter, flush=True)
                os._exit(0)
            os.waitpid(child, 0)
    """
    first, first_jitter, second, second_jitter = run_program(program, rig.server("sync", script).address)
    assert (first, second, len(script.visits)) == ("served", "served", 4)
    assert first_jitter != second_jitter


def test_a_waiting_retry_does_not_keep_the_interpreter_alive(rig):
    script = Script(unavailable(trailers=(("grpc-retry-pushback-ms", "59000"),)))
    program = """
        import sys, time, threading, grpc
        from resilience_grpc import Resilience

        resilience = Resilience.from_yaml("{version: 1, client: {defaults: {retry: {}}}}")
        channel = resilience.intercept_channel(grpc.insecure_channel(sys.argv[1]))
        future = channel.unary_unary("/test.Echo/unary_unary").future(b"")
        while not any(thread.name == "resilience-timers" for thread in threading.enumerate()):
            time.sleep(0.01)
        print(future.done())
    """
    assert run_program(program, rig.server("sync", script).address) == ["False"]
    assert len(script.visits) == 1
