"""Limits on silence, resumption, and faults in mid-stream."""

import asyncio
import contextlib
import contextvars
import logging
import random
import time
from concurrent.futures import FIRST_COMPLETED, wait

import grpc
import pytest
from google.protobuf.duration_pb2 import Duration as Request  # `seconds` is the last revision seen.
from google.protobuf.timestamp_pb2 import Timestamp as Change  # `nanos` is its revision.
from google.protobuf.type_pb2 import Type

from resilience_grpc import PolicyError, testing
from tests.support.clients import STYLES, in_background
from tests.support.rig import QUICK
from tests.support.servers import LOOP, PATIENCE, Act, Script, eventually, path, unavailable

Code = grpc.StatusCode
DOWNLOADS = [style for style in STYLES if style.downloads]
RETRY = f"idempotent: true, retry: {{max_attempts: 3, {QUICK}}}"
SET = "resume: {set: {seconds: nanos}}"
METHOD = path("unary_stream")[1:]


def read_all(client, request, response_type=Change, after_each=lambda message: None):
    """The messages, and the error that ended them."""
    method = client.channel.unary_stream(
        path("unary_stream"), type(request).SerializeToString, response_type.FromString
    )
    messages = []

    def keep(message):
        messages.append(response_type.FromString(message.SerializeToString()))
        return after_each(message) or 0

    async def read():
        async for message in method(request):
            await asyncio.sleep(keep(message))

    try:
        if client.runtime == "aio":
            LOOP.run(read())
        else:
            for message in method(request):
                time.sleep(keep(message))
    except grpc.RpcError as error:
        return messages, error
    return messages, None


def revisions(client, after=0, **options):
    messages, error = read_all(client, Request(seconds=after), **options)
    return [each.nanos for each in messages], error and error.code()


class Feed:
    """Sends the revisions up to `last`. A break is a count of messages, and a code or a gate to wait at."""

    def __init__(self, rig, last, *breaks):
        self.requests, self._last, self._breaks = [], last, list(breaks)
        self.server = rig.server("sync", {"unary_stream": self._serve}, deserializer=Request.FromString)

    def _serve(self, request, context):
        self.requests.append(request.seconds)
        count, how = self._breaks.pop(0) if self._breaks else (None, None)
        for sent, revision in enumerate(range(request.seconds + 1, self._last + 1)):
            if sent == count:
                context.abort(how, "broken") if isinstance(how, Code) else how.wait()
                return
            yield Change(nanos=revision).SerializeToString()


@pytest.mark.parametrize("attach", ["channel", "interceptor"])
@pytest.mark.parametrize("style", DOWNLOADS, ids=str)
def test_a_late_first_message_is_retried_even_after_headers(rig, style, attach):
    script = Script(Act(headers=(("a", "b"),), replies=0, hold=rig.gate()), Act())
    policy = rig.policy(client=f"{RETRY}, stream: {{first_message: 150ms}}")
    seen = rig.client(style.runtime, rig.server("sync", script), policy, attach).call(style)
    assert (b"".join(seen.responses), seen.code) == (b"ab", Code.OK)
    assert len(script.visits) > 1 and script.visits[0].cancelled.wait(5)


@pytest.mark.parametrize("style", DOWNLOADS, ids=str)
@pytest.mark.parametrize(("limit", "replies"), [("first_message", 0), ("idle", 0), ("idle", 2)])
def test_silence_that_is_not_retried_is_a_timeout(rig, style, limit, replies):
    script = Script(Act(replies=replies, hold=rig.gate()))
    settings = RETRY if replies else "retry: {}"  # Either messages have come, or it may not run twice.
    policy = rig.policy(client=f"{settings}, stream: {{{limit}: 150ms}}")
    with testing.decisions(policy) as made:
        seen = rig.client(style.runtime, rig.server("sync", script), policy).call(style)
    assert (len(seen.responses), seen.code, seen.cancelled) == (replies, Code.DEADLINE_EXCEEDED, False)
    assert f"stream.{limit}" in seen.error.details() and len(script.visits) == 1
    assert ("stream.silent", limit) in [(each.name, each.reason) for each in made]


def test_a_caller_that_has_read_the_headers_still_gets_the_retry(rig):
    script = Script(Act(headers=(("a", "b"),), replies=0, hold=rig.gate()), Act())
    policy = rig.policy(client=f"{RETRY}, stream: {{first_message: 150ms}}")
    call = rig.client("sync", rig.server("sync", script), policy).method("unary_stream")(b"ab")
    assert dict(call.initial_metadata()) in ({"a": "b"}, {})
    assert list(call) == [b"ab"]


class Wrapping(grpc.UnaryStreamClientInterceptor):
    def intercept_unary_stream(self, continuation, details, request):
        yield from continuation(details, request)


def test_silence_is_cut_behind_an_interceptor_that_returns_a_generator(rig):
    feed = Feed(rig, 5, (2, rig.gate()))
    policy = rig.policy(client=f"{RETRY}, stream: {{idle: 200ms, {SET}}}")
    assert revisions(rig.client("sync", feed.server, policy, inner=[Wrapping()])) == ([1, 2, 3, 4, 5], None)


@pytest.mark.parametrize("limit", ["200ms", "off"])
def test_a_stream_that_is_ended_behind_a_generator_ends_at_its_server_too(rig, limit):
    script, policy = Script(Act(replies=1, hold=rig.gate())), rig.policy(client=f"stream: {{idle: {limit}}}")
    call = rig.client("sync", rig.server("sync", script), policy, inner=[Wrapping()]).method("unary_stream")(
        b""
    )
    next(call)
    reading = in_background(next, call)
    if limit == "off":
        time.sleep(0.05)
        call.cancel()
    assert reading.exception(PATIENCE).code() is (
        Code.CANCELLED if limit == "off" else Code.DEADLINE_EXCEEDED
    )
    assert script.visits[0].cancelled.wait(PATIENCE)


def test_a_generator_that_was_cut_ends_in_the_context_in_which_it_began(rig):
    span, ends, gate = contextvars.ContextVar("span"), [], rig.gate()

    class Tracing(grpc.UnaryStreamClientInterceptor):
        def intercept_unary_stream(self, continuation, details, request):
            span.set("open")
            try:
                yield from continuation(details, request)
            finally:
                ends.append(span.get(None))

    def serve(request, context):
        gate.wait()
        yield b"late"

    server, policy = rig.server("sync", {"unary_stream": serve}), rig.policy(client="stream: {idle: 100ms}")
    with pytest.raises(grpc.RpcError):
        next(rig.client("sync", server, policy, inner=[Tracing()]).method("unary_stream")(b""))
    gate.set()
    eventually(lambda: ends)
    assert ends == ["open"]


def test_a_healthy_stream_and_a_slow_reader_are_as_on_a_bare_channel(rig, runtime):
    feed = Feed(rig, 2000)
    policy = rig.policy(client=f"{RETRY}, stream: {{first_message: 2s, idle: 400ms, {SET}}}")
    with testing.decisions(policy) as made:
        ours = revisions(
            rig.client(runtime, feed.server, policy), after_each=lambda it: 0.6 * (it.nanos == 7)
        )
    assert ours == revisions(rig.client(runtime, feed.server)) and not made


def test_a_reader_that_begins_late_is_not_cut(rig):
    script = Script()
    policy = rig.policy(client="stream: {first_message: 300ms}")
    call = rig.client("sync", rig.server("sync", script), policy).method("unary_stream")(b"ab")
    time.sleep(0.4)
    assert list(call) == [b"ab"]


def test_a_loop_that_was_held_up_first_reads_what_came_meanwhile(rig):
    def serve(request, context):
        yield b"a"
        LOOP.loop.call_soon_threadsafe(time.sleep, 0.5)
        time.sleep(0.05)
        yield b"b"

    policy = rig.policy(client="stream: {idle: 300ms}")
    client = rig.client("aio", rig.server("sync", {"unary_stream": serve}), policy)
    assert client.call(DOWNLOADS[2]).responses == [b"a", b"b"]


@pytest.mark.parametrize("attach", ["channel", "interceptor"])
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(2, 30))])
def test_a_stream_broken_at_random_has_no_gap_and_no_repeat(rig, runtime, attach, seed):
    chance, breaks = random.Random(seed), []
    for _ in range(8):
        count = chance.choice([0, 1, 2, 5] if not breaks or breaks[-1][0] else [1, 2, 5])
        breaks.append((count, rig.gate() if chance.random() < 0.1 else Code.UNAVAILABLE))
    feed, pause = Feed(rig, 45, *breaks), chance.choice([0, 0.002])
    policy = rig.policy(client=f"{RETRY}, stream: {{idle: 300ms, {SET}}}")

    def spoil(message):
        message.Clear()
        return pause

    client = rig.client(runtime, feed.server, policy, attach)
    assert revisions(client, after=3, after_each=spoil) == (list(range(4, 46)), None)
    assert len(feed.requests) > len(breaks)


def test_a_stream_that_makes_no_progress_ends_within_its_attempts(rig, runtime):
    feed = Feed(rig, 9, (2, Code.UNAVAILABLE), *[(0, Code.UNAVAILABLE)] * 9)
    policy = rig.policy(client=f"{RETRY}, stream: {{{SET}}}")
    assert revisions(rig.client(runtime, feed.server, policy)) == ([1, 2], Code.UNAVAILABLE)
    assert feed.requests == [0, 2, 2]


def test_a_failure_that_is_not_retryable_is_not_resumed(rig, runtime):
    feed = Feed(rig, 9, (2, Code.NOT_FOUND))
    policy = rig.policy(client=f"idempotent: true, stream: {{{SET}}}")
    assert revisions(rig.client(runtime, feed.server, policy)) == ([1, 2], Code.NOT_FOUND)


@pytest.mark.parametrize(("messages", "is_resumed"), [(1, False), (10, True)])
def test_messages_pay_into_the_budget_as_calls_do(rig, messages, is_resumed):
    feed = Feed(rig, 40, *[(messages, Code.UNAVAILABLE)] * 3)
    policy = rig.policy(client=f"{RETRY}, retry_budget: {{min_per_second: 0}}, stream: {{{SET}}}")
    assert (revisions(rig.client("sync", feed.server, policy))[1] is None) == is_resumed


def test_a_handler_gets_the_first_request_and_may_give_up(rig, runtime):
    feed, asked = Feed(rig, 20, *[(2, Code.UNAVAILABLE)] * 3), []
    policy = rig.policy(client="idempotent: true, stream: {resume: {handler: changes}}")

    @policy.resumer("changes")
    def changes(request, last, received):
        asked.append((request.seconds, last.nanos, received))
        request.seconds += received
        return request if received < 6 else None

    with testing.decisions(policy) as made:
        assert revisions(rig.client(runtime, feed.server, policy), 10) == ([*range(11, 17)], Code.UNAVAILABLE)
    assert asked == [(10, 12, 2), (10, 14, 4), (10, 16, 6)]
    assert [each.attributes["received"] for each in made if each.name == "stream.resumed"] == [2, 4]


def test_dotted_paths_are_copied_and_a_heartbeat_moves_no_cursor(rig):
    requests = []

    def serve(request, context):
        requests.append(request)
        if len(requests) == 1:
            yield Type(source_context={"file_name": "cursor"}).SerializeToString()
            yield Type(name="heartbeat").SerializeToString()
            context.abort(Code.UNAVAILABLE, "")

    paths = "source_context.file_name: source_context.file_name"
    policy = rig.policy(client=f"{RETRY}, stream: {{resume: {{set: {{{paths}}}}}}}")
    server = rig.server("sync", {"unary_stream": serve}, deserializer=Type.FromString)
    assert read_all(rig.client("sync", server, policy), Type(name="kept"), Type)[1] is None
    assert requests[1] == Type(name="kept", source_context={"file_name": "cursor"})


@pytest.mark.parametrize(
    ("resume", "told"), [("handler: absent", "resumer('absent')"), ("set: {seconds: nano}", "mean 'nanos'")]
)
def test_a_mistake_is_told_while_streams_are_healthy_and_repeats_nothing(rig, caplog, resume, told):
    feed = Feed(rig, 3, (None, None), (2, Code.UNAVAILABLE))
    client = rig.client("sync", feed.server, rig.policy(client=f"{RETRY}, stream: {{resume: {{{resume}}}}}"))
    with caplog.at_level(logging.WARNING):
        assert revisions(client) == ([1, 2, 3], None) and told in caplog.text
    assert revisions(client) == ([1, 2], Code.UNAVAILABLE)


def test_verify_finds_a_missing_handler_and_resume_needs_idempotent(rig):
    with pytest.raises(PolicyError, match="resumer"):
        rig.policy(client="idempotent: true, stream: {resume: {handler: absent}}").verify()
    with pytest.raises(PolicyError, match="idempotent"):
        rig.policy(client=f"stream: {{{SET}}}")


@pytest.mark.parametrize("side", ["client", "server"])
def test_a_fault_breaks_a_stream_after_some_messages(rig, runtime, side):
    policy = rig.policy(client=RETRY)
    server = rig.server(runtime, Script(Act(replies=5, hold=rig.gate())), policy)
    client = rig.client(runtime, server, policy)
    with testing.inject(policy, METHOD, Code.UNAVAILABLE, after_messages=2, side=side):
        seen = client.call(next(each for each in DOWNLOADS if each.runtime == runtime))
    assert (len(seen.responses), seen.code) == (2, Code.UNAVAILABLE)


@pytest.mark.parametrize(("delay", "requests"), [(0.01, [0]), (60, [0, 2])])
def test_an_injected_stall_is_silence_once_it_reaches_the_limit(rig, runtime, delay, requests):
    feed, policy = Feed(rig, 5), rig.policy(client=f"{RETRY}, stream: {{idle: 30s, {SET}}}")
    with testing.inject(policy, METHOD, delay=delay, times=1, after_messages=2):
        assert revisions(rig.client(runtime, feed.server, policy)) == ([1, 2, 3, 4, 5], None)
    assert feed.requests == requests


def test_a_failure_in_mid_stream_counts_against_its_replica_and_a_stop_does_not(rig):
    script, policy = Script(unavailable(replies=1), Act(replies=1, hold=rig.gate())), rig.policy()
    server = rig.server("sync", script)
    method = rig.balanced("sync", [server], policy).method("unary_stream")
    for end in (lambda: None, server.stop):
        next(call := method(b""))
        end()
        with pytest.raises(grpc.RpcError):
            next(call)
        assert [each.failures for each in policy.snapshot().replicas] == [1]


def test_a_replica_whose_first_message_aio_callers_tire_of_is_avoided(rig):
    scripts = Script(), Script()
    client = rig.balanced("aio", [rig.server("aio", each) for each in scripts], rig.policy())

    async def ask(times):
        for _ in range(times):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(client.method("unary_stream")(b"a").read(), 0.3)

    eventually(lambda: LOOP.run(ask(2)) or all(each.visits for each in scripts))
    scripts[0].play(Act(replies=0, hold=rig.gate()))
    LOOP.run(ask(20))
    assert len(scripts[0].visits) < 7  # Taking turns would give it ten.


def test_a_second_reader_is_refused_and_the_first_reads_on(rig, runtime):
    script = Script(Act(replies=0, hold=(gate := rig.gate())))
    client = rig.client(runtime, rig.server("sync", script), rig.policy(client=RETRY))

    async def read(call):
        return [message async for message in call]

    call = LOOP.call(client.method("unary_stream"), b"")
    readers = [LOOP.submit(read(call)) if runtime == "aio" else in_background(list, call) for _ in range(2)]
    [refused], [reading] = wait(readers, PATIENCE, FIRST_COMPLETED)
    gate.set()
    assert isinstance(refused.exception(), ValueError | RuntimeError) and reading.result(PATIENCE) == []
