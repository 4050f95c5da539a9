import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from resilience_grpc import Resilience
from tests.support.servers import PATIENCE, eventually

PROGRAM = Path(__file__).with_name("terminating_server.py")


class Peer:
    def __init__(self, port):
        self._channel = grpc.insecure_channel(f"127.0.0.1:{int(port)}")
        self.watch = self._channel.unary_stream("/test.Echo/Watch")
        assert self.sleep(b"0.05", wait_for_ready=True, timeout=PATIENCE).result() == b"done"

    def sleep(self, seconds, method="Sleep", **options):
        """An upload, because a unary call shows its headers only at its end."""
        return self._channel.stream_unary(f"/test.Echo/{method}").future(iter([seconds]), **options)

    def is_serving(self):
        reply = health_pb2_grpc.HealthStub(self._channel).Check(health_pb2.HealthCheckRequest())
        return reply.status == reply.SERVING


@pytest.fixture
def start(runtime):
    processes = []

    def start(waiting="alone", **options):
        command = [sys.executable, PROGRAM, runtime, waiting, json.dumps({"grace": 600} | options)]
        processes.append(process := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return process, *(Peer(process.stdout.readline()) for _ in range(1 if "alone" in waiting else 2))

    yield start
    for process in processes:
        with process:
            process.kill()


def begun(call):
    call.initial_metadata()
    return call


def has_returned(process):
    return process.communicate(timeout=PATIENCE)[0] == b"returned\n" and process.returncode == 0


def test_a_signal_drains_the_server_and_lets_its_calls_finish_however_often_it_is_repeated(start):
    process, peer = start(drain=0.3)
    assert peer.is_serving()
    call, stream = begun(peer.sleep(b"0.8")), begun(peer.watch(b"0.8"))
    for _ in range(3):  # While it drains, and after.
        process.send_signal(signal.SIGTERM)
        time.sleep(0.2)
    assert [call.result(), *stream] == [b"done"] * 2
    assert has_returned(process)


def test_it_serves_while_it_drains_and_a_further_ctrl_c_stops_it_at_once(start):
    process, peer = start(drain=60)
    process.send_signal(signal.SIGTERM)
    eventually(lambda: not peer.is_serving())
    assert peer.sleep(b"0").result() == b"done"
    call = begun(peer.sleep(b"60"))
    process.send_signal(signal.SIGINT)
    assert has_returned(process) and call.code() is not grpc.StatusCode.OK


@pytest.mark.thorough
@pytest.mark.parametrize("waiting", ["side by side", "in turn"])
def test_one_signal_drains_two_servers(start, waiting):
    process, *peers = start(waiting, drain=0.1)
    calls = [begun(peer.sleep(seconds)) for peer, seconds in zip(peers, (b"0.4", b"1"), strict=True)]
    process.send_signal(signal.SIGTERM)
    assert [call.result() for call in calls] == [b"done"] * 2
    assert has_returned(process)


@pytest.mark.thorough
def test_a_watch_is_told_to_move_on_once_the_calls_that_will_end_have_ended(start):
    process, peer = start(drain=0, stream_grace=0.1)
    watch, call = begun(peer.watch(b"600")), begun(peer.sleep(b"0.5"))
    download = begun(peer.watch(b"1.5", timeout=PATIENCE))
    process.send_signal(signal.SIGTERM)
    assert [call.result(), *download] == [b"done"] * 2
    assert has_returned(process) and watch.code() is grpc.StatusCode.UNAVAILABLE


@pytest.mark.thorough
def test_queued_calls_are_not_cut_along_with_a_watch(start):
    process, peer = start(drain=0, stream_grace=0)
    watch, first = begun(peer.watch(b"600")), begun(peer.sleep(b"1", "Queue"))
    calls = [peer.sleep(b"0.001", "Queue") for _ in range(300)]
    first.result()
    peer.sleep(b"0.1").result()  # It is sent after the others, so they have all arrived.
    process.send_signal(signal.SIGTERM)
    assert {call.code() for call in calls} == {grpc.StatusCode.OK}
    assert has_returned(process) and watch.code() is grpc.StatusCode.UNAVAILABLE


@pytest.mark.thorough
@pytest.mark.parametrize("runtime", ["aio"])
def test_a_server_of_another_kind_that_handles_sigterm_hears_of_it_afterwards(start):
    process, _ = start("alone, after another handler", drain=0)
    process.send_signal(signal.SIGTERM)
    assert process.communicate(timeout=PATIENCE)[0] == b"handed on\nreturned\n"


@pytest.mark.thorough
def test_another_servers_traffic_does_not_keep_a_watch_open(start):
    process, first, second = start("in turn", drain=0, stream_grace=0.1)
    watch, calls = begun(first.watch(b"600")), [begun(second.sleep(b"0.4"))]
    process.send_signal(signal.SIGTERM)
    give_up = time.monotonic() + PATIENCE
    while not watch.done():
        assert time.monotonic() < give_up
        calls.append(second.sleep(b"0.4"))
        time.sleep(0.2)
    assert has_returned(process)


@pytest.mark.thorough
@pytest.mark.parametrize("runtime", ["sync"])
def test_the_process_hears_signals_again_after_a_thread_was_the_last_to_wait(start):
    process, _, second = start("side by side", drain=0)
    call = begun(second.sleep(b"0.5"))
    process.send_signal(signal.SIGTERM)
    assert call.result() == b"done" and process.stdout.readline() == b"returned\n"
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE) == -signal.SIGTERM


def test_an_idle_server_hears_a_signal_that_the_system_gives_to_another_thread(start):
    process, _ = start(drain=0)
    time.sleep(0.2)  # Until the main thread has nothing left to do.
    assert process.communicate(b"%d\n" % signal.SIGTERM, timeout=PATIENCE)[0] == b"returned\n"


def test_it_returns_when_the_program_has_stopped_the_server_and_puts_the_handlers_back():
    resilience, before = Resilience.from_yaml("version: 1"), signal.getsignal(signal.SIGINT)
    server = grpc.server(resilience.executor(1))
    server.start()
    server.stop(0)
    resilience.wait_for_termination(server, None)
    assert signal.getsignal(signal.SIGINT) is before
