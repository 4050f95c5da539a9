"""Call objects and handlers, each beside grpcio's own."""

import asyncio
import inspect
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import proto
import pytest
from opentelemetry.instrumentation.grpc import aio_client_interceptors

from tests.support.clients import ATTACHMENTS, STYLES, in_background
from tests.support.plans import freeze_clock
from tests.support.rig import QUICK
from tests.support.servers import LOOP, PATIENCE, SERVICE, SHAPES, Act, Script, eventually, path, unavailable

RETRY = f"retry: {{{QUICK}}}"


def later(milliseconds):
    return unavailable(trailers=(("grpc-retry-pushback-ms", str(milliseconds)),))


async def outcome(action):
    try:
        return await action
    except BaseException as error:
        return type(error).__name__


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("shape", ["stream_unary", "stream_stream"])
@pytest.mark.parametrize("after", ["done_writing", "cancel", "failure"])
def test_a_late_write_is_refused(rig, attach, shape, after):
    act = (
        Act(read=1, code=grpc.StatusCode.NOT_FOUND) if after == "failure" else Act(hold=rig.gate(), replies=0)
    )
    script, calls = Script(act), iter([1, 2])
    server = rig.server("sync", script)

    async def write_late(method):
        call = method()
        await call.write(b"a")
        if after == "done_writing":
            await call.done_writing()
            await asyncio.to_thread(script.held, next(calls))
        elif after == "cancel":
            call.cancel()
        else:
            await call.code()
        try:
            return await outcome(call.write(b"b"))
        finally:
            call.cancel()

    clients = rig.client("aio", server), rig.client("aio", server, rig.policy(client=RETRY), attach)
    assert [LOOP.run(write_late(client.method(shape))) for client in clients] == ["InvalidStateError"] * 2


def test_writing_works_under_an_interceptor_that_wraps_the_responses(rig):
    policy = rig.policy(client=RETRY)
    client = rig.client(
        "aio", rig.server("sync", Script()), policy, "interceptor", outer=aio_client_interceptors()
    )

    async def echo():
        call = client.method("stream_stream")()
        await call.write(b"a")
        await call.done_writing()
        return [response async for response in call]

    assert LOOP.run(echo()) == [b"a"]


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("settings", [RETRY, f"{RETRY}, idempotent: true, collapse: true"])
@pytest.mark.parametrize("grace", [None, PATIENCE])
def test_close_ends_a_call_in_its_backoff_as_under_grpcios_own_retries(rig, attach, settings, grace):
    retry = {"maxAttempts": 3, "initialBackoff": "1s", "maxBackoff": "1s", "backoffMultiplier": 1}
    config = {
        "name": [{"service": SERVICE}],
        "retryPolicy": retry | {"retryableStatusCodes": ["UNAVAILABLE"]},
    }
    script = Script()
    server = rig.server("sync", script)

    async def close_in_backoff(client):
        script.play(later(200 if grace else 50_000), Act())
        call = client.method()(b"a")
        while not script.visits:
            await asyncio.sleep(0.005)
        await client.channel.close(grace)
        return call.done(), call.cancelled(), await outcome(call)

    bare = rig.client(
        "aio", server, options=[("grpc.service_config", json.dumps({"methodConfig": [config]}))]
    )
    expected = LOOP.run(close_in_backoff(bare))
    if attach == "interceptor" and grace:
        expected = (True, False, "AioRpcError")  # grpcio lets no interceptor start a call once it is closing.
    assert (
        LOOP.run(close_in_backoff(rig.client("aio", server, rig.policy(client=settings), attach))) == expected
    )


def test_close_with_grace_serves_the_queue_and_takes_no_new_call(rig):
    gate = rig.gate()
    policy = rig.policy(client="concurrency: {limit: 1, max_wait: 1m}")
    client = rig.client("aio", rig.server("sync", Script(Act(hold=gate))), policy)

    async def close():
        method = client.method()
        calls = [method(b"a"), method(b"b")]
        closing = asyncio.ensure_future(client.channel.close(PATIENCE))
        await asyncio.sleep(0)
        with pytest.raises(grpc.aio.UsageError):
            method(b"c")
        gate.set()
        await closing
        return [await call for call in calls]

    assert LOOP.run(close()) == [b"a", b"b"]


@pytest.mark.parametrize("style", [each for each in STYLES if each.runtime == "sync"], ids=str)
def test_a_sync_close_ends_a_call_in_a_queue_at_once(rig, style):
    policy, script = rig.policy(client="concurrency: {limit: 1, max_wait: 1m}"), Script(Act(hold=rig.gate()))
    server = rig.server("sync", script)
    occupant, client = (
        rig.client("sync", server, policy).method().future(b"a"),
        rig.client("sync", server, policy),
    )
    queued = client.start(style)
    eventually(lambda: any(method.limit.waiting for method in policy.snapshot().methods))
    client.close()
    assert (queued.observed().code, queued.observed().details) == (
        grpc.StatusCode.CANCELLED,
        "Channel closed!",
    )
    occupant.cancel()


@pytest.mark.parametrize("settings", [RETRY, "fallback: {response: {}}", "rate_limit: {per_second: 9}"])
def test_an_aio_call_runs_on_its_channels_loop(rig, settings):
    server, policy, loop = rig.server("sync", Script()), rig.policy(client=settings), asyncio.new_event_loop()

    async def connect():
        return policy.intercept_channel(grpc.aio.insecure_channel(server.address))

    def call_with_another_current_loop():
        asyncio.set_event_loop(other := asyncio.new_event_loop())
        channel = loop.run_until_complete(connect())
        call = channel.unary_unary(path("unary_unary"))(b"a")
        response = loop.run_until_complete(outcome(call))
        loop.run_until_complete(channel.close())
        loop.close()
        other.close()
        return response

    assert in_background(call_with_another_current_loop).result(PATIENCE) == b"a"


@pytest.mark.parametrize("settings", ["hedge: {after: 1h}", "collapse: true"])
@pytest.mark.parametrize("blocked_on", ["ours", "ours over an interceptor", "the raw channel"])
def test_a_blocking_call_does_not_wait_for_a_done_callback(rig, settings, blocked_on):
    class Passing(grpc.UnaryUnaryClientInterceptor):
        def intercept_unary_unary(self, continuation, details, request):
            return continuation(details, request)

    answer, inside, release = rig.gate(), rig.gate(), rig.gate()
    client = rig.client(
        "sync",
        rig.server("sync", Script(Act(hold=answer), Act())),
        rig.policy(client=f"idempotent: true, {settings}"),
        inner=[Passing()] if "interceptor" in blocked_on else [],
        trust_interceptors=True,
    )
    channel = client.raw if "raw" in blocked_on else client.channel
    channel.unary_unary(path("unary_unary")).future(b"other").add_done_callback(
        lambda _: (inside.set(), release.wait())
    )
    answer.set()
    assert inside.wait(PATIENCE) and client.call().responses == [b"ab"]


def test_cancelling_runs_no_callback_on_the_callers_thread(rig):
    policy, threads = rig.policy(), []
    future = (
        rig.client("sync", rig.server("sync", Script(Act(hold=rig.gate()))), policy).method().future(b"a")
    )
    future.add_done_callback(lambda _: threads.append(threading.current_thread()))
    future.cancel()
    eventually(lambda: threads)
    assert threads != [threading.current_thread()]


class Book(proto.Message):
    title = proto.Field(proto.STRING, number=1)


@pytest.mark.parametrize("shape", ["unary_unary", "unary_stream"])
def test_a_retry_sends_the_message_as_it_was_even_if_the_clock_stands_still(rig, runtime, shape, monkeypatch):
    freeze_clock(monkeypatch, time.monotonic())
    gate, book = rig.gate(), Book(title="Emma")
    script = Script(unavailable(hold=gate), Act())
    method = rig.client(runtime, rig.server("sync", script), rig.policy(client=RETRY)).method(
        shape, None, Book.serialize
    )
    call = LOOP.call(method.future if (runtime, shape) == ("sync", "unary_unary") else method, book)
    script.held()
    book.title = "Changed"
    gate.set()
    eventually(lambda: len(script.visits) == 2 and script.visits[1].requests)
    assert Book.deserialize(script.visits[1].requests[0]).title == "Emma"
    LOOP.call(call.cancel)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["sync", "aio", "sync handler in aio"])
def test_an_outer_interceptor_sees_a_refused_calls_own_shape_and_kind(rig, shape, kind):
    seen = []

    def note(handler):
        behaviour = getattr(handler, shape)
        seen.append(
            (handler.request_streaming, handler.response_streaming, inspect.iscoroutinefunction(behaviour))
        )
        return handler

    class Outer(grpc.ServerInterceptor):
        def intercept_service(self, continuation, details):
            return note(continuation(details))

    class OuterAsync(grpc.aio.ServerInterceptor):
        async def intercept_service(self, continuation, details):
            return note(await continuation(details))

    runtime, policy = (
        "sync" if kind == "sync" else "aio",
        rig.policy(server="rate_limit: {per_second: 0.001, burst: 1}"),
    )
    behaviours = Script().behaviours("aio" if kind == "aio" else "sync")
    server = rig.server(runtime, behaviours, policy, outer=[Outer() if kind == "sync" else OuterAsync()])
    style = next(each for each in STYLES if each.shape == shape and each.verb != "call")
    codes = [rig.client("sync", server).call(style).code.name for _ in range(2)]
    assert codes == ["OK", "RESOURCE_EXHAUSTED"] and seen[0] == seen[1]


@pytest.mark.parametrize(
    "serializer", [None, lambda value: json.dumps(value).encode()], ids=["bytes", "json"]
)
def test_a_handler_that_returns_none_is_counted_as_its_caller_sees_it(rig, serializer):
    policy = rig.policy()
    handlers = {"unary_unary": grpc.unary_unary_rpc_method_handler(lambda *_: None, None, serializer)}

    def setup(server):
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])

    server = rig.server("sync", {}, policy, setup=setup, executor=ThreadPoolExecutor(1))
    failed = rig.client("sync", server).call().code is not grpc.StatusCode.OK
    assert policy.snapshot().methods[0].counts.error == failed == (serializer is None)


def test_a_future_can_be_waited_for_with_an_infinite_timeout(rig):
    server = rig.server("sync", Script(Act(hold=(gate := rig.gate()))))
    future = rig.client("sync", server, rig.policy(client=RETRY)).method().future(b"a")
    threading.Timer(0.05, gate.set).start()
    assert future.result(timeout=float("inf")) == b"a"


@pytest.mark.parametrize("metadata", [False, 0, (), []])
def test_metadata_that_is_false_counts_as_none(rig, runtime, metadata):
    server = rig.server("sync", Script())
    for policy in (None, rig.policy(client="retry: {}")):
        assert rig.client(runtime, server, policy).call(metadata=metadata).responses == [b"ab"]
