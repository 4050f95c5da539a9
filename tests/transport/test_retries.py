import asyncio
import contextlib
import threading

import grpc
import pytest

from tests.support.clients import ATTACHMENTS, STYLES
from tests.support.rig import QUICK, in_flight
from tests.support.servers import LOOP, Act, Script, eventually, unavailable

RETRY = f"retry: {{{QUICK}}}, concurrency: {{limit: 1}}"
SLOW_PUSHBACK = (("grpc-retry-pushback-ms", "300"),)

pytestmark = pytest.mark.parametrize("attach", ATTACHMENTS)


def styles(condition=lambda style: True):
    return pytest.mark.parametrize("style", list(filter(condition, STYLES)), ids=str)


@pytest.fixture
def connect(rig, style, attach):
    def connect(script, settings=RETRY, server="sync", **options):
        connect.policy = rig.policy(client=settings)
        return rig.client(
            style.runtime, rig.server(server, script, rig.policy()), connect.policy, attach, **options
        )

    connect.attach = attach
    return connect


@styles()
def test_a_retried_call_shows_only_its_last_attempt(connect, style, runtime):
    script = Script(unavailable(), unavailable(read=1), Act(headers=(("h", "3"),), trailers=(("t", "3"),)))
    observed = connect(script, server=runtime).call(style)
    assert b"".join(observed.responses) == b"ab"
    assert script.headers() == [None, "attempt=2", "attempt=3"]
    if style.verb != "call":
        assert (observed.code, observed.headers, observed.trailers) == (
            grpc.StatusCode.OK,
            (("h", "3"),),
            (("t", "3"),),
        )


@styles()
def test_the_last_real_error_is_raised(connect, style):
    script = Script(unavailable(), unavailable(), unavailable(trailers=(("last", "yes"),)))
    observed = connect(script).call(style)
    assert (observed.error.code(), observed.error.details()) == (grpc.StatusCode.UNAVAILABLE, "down")
    assert ("last", "yes") in tuple(observed.error.trailing_metadata())
    assert len(script.visits) == 3


@styles()
def test_the_server_sees_the_attempts_timeout_and_a_hung_attempt_is_retried(rig, style, attach):
    retry = f"retry: {{attempt_timeout: 300ms, max_attempts: 9, {QUICK}}}"
    policy = rig.policy(f"client: {{services: {{test.Echo: {{idempotent: true, {retry}}}}}}}")
    script = Script(Act(hold=rig.gate(), replies=0), Act())
    observed = rig.client(style.runtime, rig.server("sync", script), policy, attach).call(style, timeout=20)
    assert b"".join(observed.responses) == b"ab"
    assert all((visit.time_remaining or 0) < 0.33 for visit in script.visits)
    assert script.headers()[-1].endswith("sealed=1,timeout_ms=300")


@styles(lambda style: not style.blocks)
def test_no_attempt_starts_after_a_cancel_during_the_backoff(rig, connect, style):
    gate = rig.gate()
    script = Script(unavailable(trailers=(("grpc-retry-pushback-ms", "15000"),), hold=gate))
    running = connect(script).start(style)
    script.held()
    gate.set()
    eventually(lambda: in_flight(connect.policy) == 0)
    assert running.cancel() == (True, True)
    assert running.observed().code is grpc.StatusCode.CANCELLED
    assert len(script.visits) == 1


@styles()
def test_closing_the_channel_during_the_backoff_gives_the_last_real_error(rig, connect, style):
    gate = rig.gate()
    script = Script(unavailable(trailers=SLOW_PUSHBACK, hold=gate))
    client = connect(script)
    running = client.start(style)
    script.held()
    gate.set()
    eventually(lambda: in_flight(connect.policy) == 0)
    client.close()
    # grpcio itself cancels the calls that it knows of.
    assert running.observed().code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


@styles(lambda style: style.downloads)
def test_a_stream_is_never_retried_after_its_first_message(connect, style, runtime):
    script = Script(unavailable(replies=1))
    client = connect(script, server=runtime)
    for count in range(1, 16):
        observed = client.call(style)
        assert (observed.responses, observed.code) == ([b"reply"], grpc.StatusCode.UNAVAILABLE)
        assert len(script.visits) == count


@styles(lambda style: style.uploads or style.downloads)
def test_a_stream_is_never_retried_after_its_headers(connect, style):
    script = Script()
    client = connect(script, f"retry: {{{QUICK}}}, retry_budget: off, circuit_breaker: off")

    def headers_and_attempts():
        script.play(unavailable(headers=(("h", "1"),)))
        return client.call(style).headers, len(script.visits)

    # grpc.aio now and then drops a download's headers, if the status is quick to follow.
    tries = 20 if style.runtime == "aio" and style.downloads else 1
    assert ((("h", "1"),), 1) in (headers_and_attempts() for _ in range(tries))


@styles(lambda style: style.uploads)
def test_an_upload_is_replayed_as_first_sent_though_the_caller_reuses_its_message(connect, style):
    def reusing():
        message = bytearray(1)
        for message[0] in b"abcdef":
            yield message

    script = Script(unavailable(read=3), unavailable(), Act())
    observed = connect(script).call(style, reusing(), serializer=bytes)
    is_queued_by_grpcio = (style.verb, connect.attach) == ("read_write", "interceptor")
    if not is_queued_by_grpcio:
        assert b"".join(observed.responses) == b"abcdef"
    assert len(script.visits) == 3


@styles(lambda style: style.uploads)
@pytest.mark.parametrize(("size", "attempts"), [(128 * 1024, 2), (128 * 1024 + 1, 1)])
def test_past_the_replay_limit_an_upload_goes_on_without_retries(connect, style, size, attempts):
    script = Script(unavailable(), Act())
    connect(script).call(style, [b"x" * size] * 2)
    assert [len(visit.requests) for visit in script.visits] == [2] * attempts


@styles(lambda style: style.uploads)
def test_an_upload_is_not_retried_when_the_process_has_no_replay_memory_left(rig, style, attach):
    script = Script(unavailable(), Act())
    policy = rig.policy("client: {replay_memory: 1KiB, defaults: {retry: {}}}")
    client = rig.client(style.runtime, rig.server("sync", script), policy, attach)
    assert client.call(style, [b"x" * 2000]).code is grpc.StatusCode.UNAVAILABLE


@styles(lambda style: style.uploads)
def test_an_upload_refused_before_it_is_read_is_retried(connect, style, runtime):
    script = Script()
    client = connect(script, f"{RETRY}, retry_budget: off", server=runtime)
    for _ in range(10):
        script.play(unavailable(read=0), Act())
        assert b"".join(client.call(style, [b"x"] * 20).responses) == b"x" * 20


@styles(lambda style: style.uploads)
def test_an_upload_that_is_always_refused_ends_with_the_servers_status(connect, style):
    client = connect(Script(unavailable(read=1)), f"{RETRY}, retry_budget: off")
    assert {client.call(style, [b"x"] * 200).code for _ in range(4)} == {grpc.StatusCode.UNAVAILABLE}


@styles(lambda style: style.runtime == "sync" and style.uploads)
def test_a_message_that_comes_after_its_attempt_failed_goes_to_the_next(connect, style):
    script = Script(unavailable(read=1), Act())

    def slow():
        yield b"a"
        eventually(lambda: len(script.visits) == 2)
        yield b"b" * 300_000  # Too large to keep, and not to be lost.
        yield b"c"

    assert b"".join(connect(script).call(style, slow()).responses) == b"a" + b"b" * 300_000 + b"c"


def readers_of_uploads():
    """grpcio has a thread or a task for each."""
    threads = {each for each in threading.enumerate() if each.name.endswith("(_run)")}
    tasks = LOOP.call(asyncio.all_tasks)
    return threads | {each for each in tasks if each.get_coro().__name__ == "_consume_request_iterator"}


@styles(lambda style: style.uploads and style.verb in ("call", "iterate"))
@pytest.mark.parametrize("last", [unavailable(read=1), Act(read=1)], ids=["fails", "succeeds"])
def test_an_iterator_that_outlasts_its_call_holds_one_reader_as_on_a_bare_channel(rig, connect, style, last):
    script, gate = Script(unavailable(read=1), unavailable(read=1), last), rig.gate()

    def messages():
        yield b"a"
        gate.wait()

    async def async_messages():
        yield b"a"
        await asyncio.to_thread(gate.wait)

    async def call():
        replies = method(async_messages())
        return [each async for each in replies] if style.downloads else await replies

    method, before = connect(script).method(style.shape), readers_of_uploads()
    with contextlib.suppress(grpc.RpcError):
        LOOP.run(call()) if style.runtime == "aio" else list(method(messages()))
    assert len(script.visits) == 3
    eventually(lambda: len(readers_of_uploads() - before) <= 1)


@styles(lambda style: style.runtime == "sync" and not style.uploads and not style.blocks)
def test_a_retry_sends_the_request_as_it_was_when_the_call_returned(rig, connect, style):
    gate, request, metadata = rig.gate(), bytearray(b"first"), [("who", "first")]
    script = Script(unavailable(hold=gate), Act())
    running = connect(script).start(style, [request], serializer=bytes, metadata=metadata)
    request[:], metadata[:] = b"later", [("who", "later")]
    gate.set()
    assert running.observed().responses == [b"first"]
    assert script.visits[1].metadata["who"] == "first"


@styles()
@pytest.mark.parametrize("form", [tuple, list, lambda pairs: grpc.aio.Metadata(*pairs)])
def test_the_callers_metadata_is_never_changed(connect, style, form):
    pairs = [("who", "me"), ("x-resilience", "attempt=9")]
    script, metadata = Script(unavailable(), Act()), form(pairs)
    connect(script).call(style, metadata=metadata)
    assert list(metadata) == pairs
    assert [visit.metadata["who"] for visit in script.visits] == ["me", "me"]
    assert script.headers() == [None, "attempt=2"]


@styles()
def test_inner_interceptors_run_for_each_attempt_and_outer_ones_once(connect, style):
    def counting(seen):
        def intercept(self, continuation, details, request):
            seen.append(details.method)
            return continuation(details, request)

        async def intercept_async(*arguments):
            return await intercept(*arguments)

        module, method = (grpc, intercept) if style.runtime == "sync" else (grpc.aio, intercept_async)
        base = getattr(module, style.shape.title().replace("_", "") + "ClientInterceptor")
        return [type("Counting", (base,), {f"intercept_{style.shape}": method})()]

    inner, outer = [], []
    can_wrap = (style.runtime, connect.attach) != ("aio", "channel")
    client = connect(Script(unavailable(), Act()), inner=counting(inner), outer=counting(outer) * can_wrap)
    assert b"".join(client.call(style).responses) == b"ab"
    assert (len(inner), len(outer)) == (2, can_wrap)
