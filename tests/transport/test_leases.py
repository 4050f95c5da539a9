"""Every permit comes back, and every call ends, whatever interrupts it."""

import asyncio
import contextlib
import dis
import functools
import gc
import itertools
import math
import subprocess
import sys
import threading

import grpc
import pytest

from tests.support.clients import in_background
from tests.support.plans import reload
from tests.support.rig import QUICK, in_flight
from tests.support.servers import PATIENCE, Act, Script, eventually, path, unavailable

LIMITED = f"timeout: 20s, retry: {{{QUICK}}}, retry_budget: off, circuit_breaker: {{min_calls: 9999}}"
WAITS = {"threading", "concurrent.futures._base"}
ENTERS_WITH = {"BEFORE_WITH", "LOAD_SPECIAL"}


class Interrupted(BaseException):
    pass


def is_ours(frame):
    """The library's own code, or a wait that it has asked the standard library for."""
    caller = frame
    while caller.f_globals["__name__"] in WAITS and caller.f_code.co_name != "start":
        caller = caller.f_back
    module = caller.f_globals["__name__"]
    # grpcio's compiled code has no frames, so its waits seem to be those of the module that calls it.
    return module.startswith("resilience_grpc") and (caller is frame or not module.endswith("grpcio_compat"))


def interrupt_at(line_number, function):
    """Whether the library had that many lines to run."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not is_ours(frame) or frame.f_code.co_name == "__del__":  # Nothing escapes from a finaliser.
            return None
        # Python checks for no signal between the end of a `with` block and its exit, though it traces there.
        if (
            event == "line"
            and frame.f_lasti not in exits_of_with(frame.f_code)
            and next(lines) == line_number
        ):
            raise Interrupted
        return trace

    sys.settrace(trace)
    try:
        with contextlib.suppress(Interrupted, grpc.RpcError):
            function()
    finally:
        sys.settrace(None)
    return next(lines) > line_number


@functools.cache
def exits_of_with(code):
    instructions = list(dis.get_instructions(code))
    entries = {
        each.positions.lineno: each.offset for each in instructions[::-1] if each.opname in ENTERS_WITH
    }
    return {
        each.offset for each in instructions if each.offset > entries.get(each.positions.lineno, math.inf)
    }


@pytest.mark.parametrize(
    ("settings", "acts"),
    [
        ("concurrency: {limit: 1}", [Act()]),
        ("concurrency: {limit: 1}", [unavailable(), Act()]),
        (
            "concurrency: {limit: 1, max_wait: 1s}, rate_limit: {per_second: 9999}",
            [Act(code=grpc.StatusCode.INTERNAL)],
        ),
        ("concurrency: {limit: 1}, fallback: {handler: stub}", [Act(code=grpc.StatusCode.INTERNAL)]),
        ("concurrency: {limit: 1}, idempotent: true, collapse: true", [Act()]),
        ("concurrency: {limit: 1}, idempotent: true, retry: off, hedge: {after: 10s}", [Act()]),
    ],
    ids=["fast", "retried", "failed", "fallback", "collapsed", "hedged"],
)
@pytest.mark.thorough
def test_an_exception_at_any_line_of_a_blocking_call_loses_no_permit(rig, settings, acts):
    policy = rig.policy(f"client: {{defaults: {{{LIMITED}}}, services: {{test.Echo: {{{settings}}}}}}}")
    policy.fallback("stub")(lambda request, error: b"")
    script = Script()
    method = rig.client("sync", rig.server("sync", script), policy).method()
    method(b"warm")
    for line in itertools.count():
        script.play(*acts)
        if not interrupt_at(line, lambda: method(b"a")):
            break
        eventually(lambda: in_flight(policy) == 0)
    script.play()
    assert line > 40 and method(b"a") == b"a"


def test_an_exception_at_any_line_of_an_isolated_command_loses_no_permit(rig):
    policy = rig.policy(client="timeout: 20s, isolation: {threads: 1}")
    command = policy.command("test.Echo/command")(lambda: "done")
    command()
    for line in itertools.count():
        if not interrupt_at(line, command):
            break
        eventually(lambda: in_flight(policy) == 0)
    assert line > 40 and command() == "done"


@pytest.mark.parametrize("has_replicas", [False, True])
@pytest.mark.parametrize("settings", ["", "idempotent: true, hedge: {after: 10s}"], ids=["plain", "hedged"])
def test_an_exception_as_grpcio_takes_a_lock_leaves_it_free_for_other_threads(rig, has_replicas, settings):
    def trace(frame, event, _):
        if frame.f_code is not threading.Condition.__enter__.__code__:
            return None
        if event == "return" and frame.f_back.f_globals["__name__"] != "threading":
            interrupted.append(frame.f_back.f_code.co_qualname)
            raise Interrupted
        return trace

    server, policy, interrupted = rig.server("sync", Script()), rig.policy(client=settings), []
    client = rig.balanced("sync", [server], policy) if has_replicas else rig.client("sync", server, policy)
    method = client.method()
    method(b"warm")
    gc.collect()
    sys.settrace(trace)
    try:
        with contextlib.suppress(Interrupted):
            method(b"a")
    finally:
        sys.settrace(None)
    assert interrupted == [] and in_background(method, b"b").result(PATIENCE) == b"b"


def test_a_wait_ends_though_a_signal_handler_outlasts_it():
    program = """
import signal, time
from resilience_grpc import Resilience
policy = "client: {defaults: {retry: {max_attempts: 9, backoff: {initial: 20ms, multiplier: 1}}}}"
failures = [ConnectionError()] * 8

@Resilience.from_yaml(f"version: 1\\n{policy}").command("test.Echo/command")
def flaky():
    if failures:
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        raise failures.pop()

signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.03))
flaky()
signal.setitimer(signal.ITIMER_REAL, 0)  # An alarm as Python exits would kill it.
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=PATIENCE).returncode == 0


def test_a_wait_for_a_few_microseconds_ends(rig):
    server = rig.server("sync", Script(Act(hold=rig.gate())))
    future = rig.client("sync", server, rig.policy(client=LIMITED)).method().future(b"a")
    for step in range(500):
        with pytest.raises(grpc.FutureTimeoutError):
            future.result(timeout=step * 2e-8)


@pytest.mark.parametrize("settings", ["", ", max_wait: 1m", "}, idempotent: true, collapse: true, retry: {"])
@pytest.mark.parametrize("cancels_tasks", [True, False])
def test_a_loop_that_closes_with_calls_open_keeps_no_permit(rig, settings, cancels_tasks):
    policy = rig.policy(client=f"concurrency: {{limit: 2{settings}}}")
    script = Script(Act(hold=rig.gate()))
    server = rig.server("sync", script)

    async def leave_calls_behind():
        method = policy.intercept_channel(grpc.aio.insecure_channel(server.address)).unary_unary(
            path("unary_unary")
        )
        calls = [method(b"%d" % number) for number in range(5)]
        while len(script.visits) < 2:
            await asyncio.sleep(0.002)
        return calls

    def run():
        if cancels_tasks:
            return asyncio.run(leave_calls_behind())
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            return loop.run_until_complete(leave_calls_behind())

    calls = in_background(run).result(PATIENCE)
    script.play()
    assert rig.client("sync", server, policy).call().responses == [b"ab"] and len(calls) == 5


def queue_behind_one(rig, policy, count):
    gate = rig.gate()
    script, pool = Script(Act(hold=gate), Act()), policy.executor(2)
    method = rig.client("sync", rig.server("sync", script, policy, executor=pool)).method()
    futures = [method.future(b"a") for _ in range(count + 1)]
    eventually(lambda: [each.limit.waiting for each in policy.snapshot().methods] == [count])
    script.held()
    return gate, pool, futures


def test_hundreds_of_queued_calls_can_be_refused_in_a_row(rig):
    policy = rig.policy(
        "server: {load_shedding: {limit: 1, max_wait: 1us},"
        "defaults: {concurrency: {limit: 1, max_wait: 1m, max_queue: 500}}}"
    )
    gate, _, futures = queue_behind_one(rig, policy, 400)
    gate.set()
    assert {future.code().name for future in futures} <= {"OK", "RESOURCE_EXHAUSTED"}


@pytest.mark.parametrize("waits", [True, False])
def test_a_pool_that_shuts_down_answers_its_queue(rig, waits):
    gate, pool, futures = queue_behind_one(rig, rig.policy(server="concurrency: {limit: 1, max_wait: 1m}"), 5)
    stopping = in_background(pool.shutdown, waits)
    if not waits:
        stopping.result(PATIENCE)
    gate.set()
    assert (
        sorted(future.code().name for future in futures)
        == ["OK"] + ["OK" if waits else "RESOURCE_EXHAUSTED"] * 5
    )


@pytest.mark.parametrize("settings", ["hedge: {after: 1ms}", f"retry: {{{QUICK}}}", "collapse: true"])
def test_calls_end_during_and_after_a_shortage_of_threads(rig, monkeypatch, settings):
    start, script = threading.Thread.start, Script(unavailable())
    client = rig.client(
        "sync", rig.server("sync", script), rig.policy(client=f"idempotent: true, {settings}")
    )

    def start_none_of_ours(thread):
        if thread.name.startswith("resilience"):
            raise RuntimeError("can't start new thread")
        start(thread)

    for starter in (start_none_of_ours, start):
        monkeypatch.setattr(threading.Thread, "start", starter)
        assert client.call().code is grpc.StatusCode.UNAVAILABLE
        assert client.method().future(b"a").exception(PATIENCE).code() is grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize("limits", [("adaptive", 2), (2, "adaptive")])
def test_a_reload_between_kinds_of_limit_loses_nothing_to_abandoned_handlers(rig, limits):
    text = "server: {load_shedding: {limit: %s}}"
    policy, gate, running = rig.policy(text % limits[0]), rig.gate(), []
    method = rig.client(
        "sync", rig.server("sync", lambda *_: (running.append(1), gate.wait(), b"")[2], policy)
    ).method()
    futures = [method.future(b"a") for _ in range(2)]
    eventually(lambda: len(running) == 2)
    assert all(future.cancel() for future in futures)
    reload(policy, text % limits[1])
    assert in_flight(policy) == 2
    gate.set()
    eventually(lambda: in_flight(policy) == 0)
    assert method(b"a") == b""
