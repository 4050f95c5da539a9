import asyncio
import contextlib
import gc
import threading
import time
import tracemalloc
import weakref

import grpc
import pytest
from google.protobuf.wrappers_pb2 import StringValue

from tests.support.clients import ATTACHMENTS, STYLES, in_background
from tests.support.rig import QUICK
from tests.support.servers import LOOP, PATIENCE, Act, Script, eventually, unavailable

RETRY = f"retry: {{{QUICK}}}, retry_budget: off"

pytestmark = pytest.mark.parametrize("attach", ATTACHMENTS)


@pytest.fixture
def connect(rig, attach):
    return lambda runtime, script, settings=RETRY: rig.client(
        runtime, rig.server("sync", script), rig.policy(client=settings), attach
    )


def test_a_future_returns_while_its_call_is_still_running(rig, connect):
    gate = rig.gate()
    script = Script(unavailable(), Act(hold=gate))
    future = connect("sync", script).method().future(b"a", timeout=600)
    script.held()
    assert future.running() and 500 < future.time_remaining() <= 600
    with pytest.raises(grpc.FutureTimeoutError):
        future.result(0.001)
    gate.set()
    assert (future.result(), future.exception(), future.traceback()) == (b"a", None, None)


def test_the_retries_of_many_futures_wait_on_one_thread(rig, connect):
    def ours():
        return {thread for thread in threading.enumerate() if thread.name.startswith("resilience")}

    before, script = ours(), Script(unavailable(trailers=(("grpc-retry-pushback-ms", "50000"),)))
    method = connect("sync", script).method()
    futures = [method.future(b"a") for _ in range(50)]
    eventually(lambda: len(script.visits) == 50)
    assert len(ours() - before) <= 1
    assert all(future.cancel() for future in futures)


@pytest.mark.parametrize("style", [style for style in STYLES if not style.blocks], ids=str)
@pytest.mark.parametrize("ending", ["success", "failure", "cancel"])
def test_a_done_callback_fires_once_with_the_callers_own_object(rig, connect, style, ending):
    gate, fired = rig.gate(), []
    script = Script(
        unavailable(), unavailable(), unavailable(hold=gate) if ending == "failure" else Act(hold=gate)
    )
    running = connect(style.runtime, script).start(
        style, at_once=lambda call: call.add_done_callback(fired.append)
    )
    script.held()
    assert fired == []
    running.cancel() if ending == "cancel" else gate.set()
    running.observed()
    eventually(lambda: fired)
    LOOP.call(running.call.add_done_callback, fired.append)
    assert fired == [running.call] * 2


def test_a_callback_keeps_a_dropped_future_alive_and_one_that_raises_harms_no_other(rig, connect):
    gate, results = rig.gate(), []
    future = connect("sync", Script(unavailable(hold=gate), Act())).method().future(b"a")
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(lambda call: results.append(call.result()))
    del future
    gate.set()
    eventually(lambda: results == [b"a"])


def test_a_callback_that_blocks_does_not_hold_up_other_calls_timers(rig, connect):
    gate, blocked = rig.gate(), rig.gate()
    script = Script(Act(hold=gate))
    method = connect("sync", script, "concurrency: {limit: 1, max_wait: 200ms}").method()
    occupant, caller = method.future(b"a"), threading.current_thread()

    def block(_):
        blocked.set()
        if threading.current_thread() is not caller:
            gate.wait(PATIENCE)

    method.future(b"a").add_done_callback(block)
    blocked.wait(PATIENCE)
    assert method.future(b"a").exception(PATIENCE / 2).reason == "concurrency_limit"
    occupant.cancel()


@pytest.mark.parametrize("headers", [(), (("h", "2"),)])
def test_headers_can_be_read_before_any_message_and_are_the_last_attempts(rig, connect, runtime, headers):
    script = Script(unavailable(), Act(headers=headers, replies=0, hold=rig.gate()))
    call = LOOP.call(connect(runtime, script).method("unary_stream"), b"a")
    script.held()
    read = LOOP.run(call.initial_metadata()) if runtime == "aio" else call.initial_metadata()
    assert tuple(read) == headers
    LOOP.call(call.cancel)


def test_cancelling_the_awaiting_task_reaches_the_server(rig, connect):
    script = Script(Act(hold=rig.gate()))
    method = connect("aio", script).method()

    async def ask():
        await method(b"a")

    task = LOOP.submit(ask())
    script.held()
    task.cancel()
    eventually(script.visits[0].cancelled.is_set)


def test_writing_is_refused_as_grpcio_refuses_it(connect):
    method = connect("aio", Script()).method("stream_unary")

    async def misuse():
        call = method()
        await call.wait_for_connection()
        await call.write(b"a")
        await call.done_writing()
        assert await call == b"a"
        with pytest.raises(asyncio.InvalidStateError):
            await call.write(b"b")
        call = method(iter([b"a"]))
        with pytest.raises(grpc.aio.UsageError):
            await call.write(b"b")
        await call

    LOOP.run(misuse())


def test_requests_are_not_read_ahead_of_a_server_that_does_not_read(rig, connect, runtime):
    script, pulled = Script(Act(read=0, hold=rig.gate())), []

    def endless():
        while True:
            pulled.append(None)
            yield b"x" * 1_000_000

    call = LOOP.call(connect(runtime, script).method("stream_stream"), endless())
    script.held()
    threading.Event().wait(0.2)
    assert len(pulled) < 30  # What the transport's own windows hold.
    LOOP.call(call.cancel)


def test_a_long_stream_keeps_nothing_once_it_is_past_the_replay_limit(rig, attach, runtime):
    def count(requests, context):
        total = sum(1 for _ in requests)
        yield from (b"y" * 10_000 for _ in range(total))

    method = rig.client(
        runtime, rig.server("sync", {"stream_stream": count}, rig.policy()), rig.policy(client=RETRY), attach
    ).method("stream_stream")
    upload = (bytes([n % 256]) * 10_000 for n in range(500))

    async def drain():
        return sum([1 async for _ in method(upload)])

    tracemalloc.start()
    try:
        work = (
            LOOP.submit(drain())
            if runtime == "aio"
            else in_background(lambda: sum(1 for _ in method(upload)))
        )
        assert work.result(PATIENCE) == 500
        assert tracemalloc.get_traced_memory()[1] < 2_000_000  # Keeping either direction would take 5 MB.
    finally:
        tracemalloc.stop()


def test_a_healthy_call_leaves_nothing_for_the_garbage_collector(connect, runtime):
    class Response:
        def __init__(self, data):
            responses.add(self)

    responses = weakref.WeakSet()
    method = connect(runtime, Script()).channel.unary_unary("/test.Echo/unary_unary", None, Response)

    async def ask():
        await method(b"a")

    gc.disable()
    try:
        for _ in range(20):
            LOOP.run(ask()) if runtime == "aio" else method.future(b"a").result()
        assert len(responses) <= 2  # grpcio may hold the latest for a moment.
    finally:
        gc.enable()


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        "retry: {}",
        "hedge: {after: 1ms}",
        "fallback: {response: {}}",
        "fallback: {handler: broken}",
        "collapse: true",
        "batch: {handler: empty, window: 1ms}",
    ],
)
def test_a_call_that_is_over_lets_go_of_its_request(rig, runtime, attach, settings, fails):
    if (runtime, attach) == ("sync", "interceptor") and fails:
        pytest.skip("grpcio's own wrapper keeps an error, whose traceback holds the request")

    def serve(request, context):
        time.sleep(0.005)
        return context.abort(grpc.StatusCode.INTERNAL, "") if fails else b""

    policy = rig.policy(client=f"idempotent: true, retry_budget: off, {settings}")
    policy.fallback("broken")(lambda request, error: 1 / 0)
    policy.batcher("empty")(lambda requests: [grpc.StatusCode.INTERNAL if fails else b""] * len(requests))
    client = rig.client(runtime, rig.server("sync", serve), policy, attach)
    method, requests = client.method(serializer=lambda _: b""), weakref.WeakSet()

    async def ask(request):
        with contextlib.suppress(grpc.RpcError):
            await method(request)

    gc.disable()
    try:
        for _ in range(8):
            requests.add(request := Request())
            with contextlib.suppress(grpc.RpcError):
                LOOP.run(ask(request)) if runtime == "aio" else method(request)
        eventually(lambda: len(requests) <= 2)  # grpcio may hold the latest for a while.
    finally:
        gc.enable()


def test_a_stream_that_was_retried_ends_as_soon_as_it_is_dropped(connect):
    script = Script(unavailable(), Act(replies=1, hold=threading.Event()))
    gc.disable()
    try:
        call = connect("sync", script).method("unary_stream")(b"")
        assert next(call) == b"reply"
        script.held()  # Or grpcio may end the handler at its yield, before it can notice.
        del call
        assert script.visits[1].cancelled.wait(PATIENCE)
    finally:
        gc.enable()


@pytest.mark.parametrize("is_intercepted_later", [False, True])
def test_every_attempt_and_the_fallback_get_an_aio_request_as_it_was(rig, attach, is_intercepted_later):
    class Passing(grpc.aio.UnaryUnaryClientInterceptor):
        async def intercept_unary_unary(self, continuation, details, request):
            assert isinstance(request, StringValue)
            return await continuation(details, request)

    script = Script(unavailable())
    policy = rig.policy(client="idempotent: true, retry: {max_attempts: 2}, fallback: {handler: echo}")
    policy.fallback("echo")(lambda request, error: request.value.encode())
    client = rig.client("aio", rig.server("sync", script), policy, attach)

    async def ask():
        call = client.method(serializer=StringValue.SerializeToString)(request := StringValue(value="a"))
        if attach == "interceptor":  # grpcio runs one only once the caller has given way.
            await asyncio.sleep(0)
        request.value = "b"
        client.raw._unary_unary_interceptors += [Passing()] * is_intercepted_later
        return await call

    assert LOOP.run(ask()) == b"a"
    assert [each.requests for each in script.visits] == [[StringValue(value="a").SerializeToString()]] * 2


class Request:
    """It can be weakly referred to, and cannot be copied."""

    def __reduce__(self):
        raise TypeError


def test_cancelling_a_retried_upload_closes_the_callers_generator(rig, connect):
    script, closed = Script(unavailable(read=1), Act(read=1, hold=rig.gate())), rig.gate()

    async def requests():
        try:
            yield b"a"
            await asyncio.Event().wait()
        finally:
            closed.set()

    call = LOOP.call(connect("aio", script).method("stream_unary"), requests())
    script.held()
    LOOP.call(call.cancel)
    eventually(closed.is_set)


def test_metadata_given_as_an_iterator_reaches_every_attempt(connect):
    script = Script(unavailable(), Act())
    connect("sync", script).call(metadata=iter([("who", "me")]))
    assert [visit.metadata["who"] for visit in script.visits] == ["me", "me"]


def test_a_stream_keeps_the_call_that_an_inner_interceptor_wraps(rig, attach):
    class Wrapper:
        def __init__(self, call):
            self.cancel, self.initial_metadata, self._call = call.cancel, call.initial_metadata, call

        def __iter__(self):
            return self._call

    class Wrapping(grpc.UnaryStreamClientInterceptor):
        def intercept_unary_stream(self, continuation, details, request):
            return Wrapper(continuation(details, request))

    script = Script(Act(headers=(("h", "1"),), hold=rig.gate()))
    client = rig.client("sync", rig.server("sync", script), rig.policy(), attach, inner=[Wrapping()])
    stream = client.method("unary_stream")(b"a")
    script.held()
    assert (next(stream), stream.initial_metadata(), stream.cancel()) == (b"a", (("h", "1"),), True)
    eventually(script.visits[0].cancelled.is_set)
