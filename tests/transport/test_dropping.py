"""Whatever a user drops takes its threads with it, with no call of `close`."""

import gc
import threading

import grpc
import pytest

from resilience_grpc import Resilience
from tests.support.servers import Script, eventually, path

METHOD = path("unary_unary")


def policy(settings=""):
    return Resilience.from_yaml(f"version: 1\nclient: {{defaults: {{{settings}}}}}")


def call(resilience, address):
    channel = resilience.intercept_channel(grpc.insecure_channel(address))
    assert channel.unary_unary(METHOD)(b"a") == b"a"
    return channel


def hedged_calls(address, _):
    return call(policy("idempotent: true, hedge: {after: 1h}"), address)


def health_checks(address, _):
    return call(policy("health_check: {interval: 50ms}"), address)


def functions_that_lead_back(address, folder):
    (file := folder / "policy.yaml").write_text(
        "version: 1\nclient: {defaults: {health_check: {interval: 50ms}}}"
    )
    resilience = Resilience.from_file(file, watch=True)
    channels = call(resilience, address), resilience.channel([address])
    channels[1].unary_unary(METHOD)(b"a")
    resilience.fallback("any")(lambda request, error: channels)
    resilience.listener(lambda event: (resilience, channels))
    return channels


def replicas(address, _):
    channel = policy().channel([address, address.replace("127.0.0.1", "localhost")])
    assert channel.unary_unary(METHOD)(b"a") == b"a"
    return channel


def an_isolated_command(_, __):
    command = policy("timeout: 1h, isolation: {}").command("test.Echo/command")(lambda: None)
    command()
    return command


def a_watched_file(_, folder):
    (folder / "policy.yaml").write_text("version: 1")
    return Resilience.from_file(folder / "policy.yaml", watch=True)


def an_admin_service(_, __):
    resilience = policy()
    resilience.serve_admin()
    return resilience


def a_server(_, __):
    resilience = policy()
    server = grpc.server(resilience.executor(1), interceptors=[resilience.server_interceptor()])
    echo = {"Check": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("grpc.health.v1.Health", echo)])
    with grpc.insecure_channel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}") as channel:
        server.start()
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"")
    return server


@pytest.mark.parametrize(
    "make",
    [
        hedged_calls,
        health_checks,
        functions_that_lead_back,
        replicas,
        an_isolated_command,
        a_watched_file,
        an_admin_service,
        a_server,
    ],
)
def test_no_thread_outlives(rig, tmp_path, make):
    address = rig.server("aio", Script()).address
    before = set(threading.enumerate())
    held = make(address, tmp_path)
    eventually(lambda: set(threading.enumerate()) - before)
    del held

    def have_ended():
        gc.collect()
        return not any(thread.is_alive() for thread in set(threading.enumerate()) - before)

    eventually(have_ended)
