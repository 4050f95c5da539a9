import asyncio
import json
import threading

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from resilience_grpc import Rejected, degraded
from tests.support.clients import ATTACHMENTS, UNARY_STYLES, Style
from tests.support.servers import LOOP, PATIENCE, Act, Script, eventually, path, unavailable

ALL_STEPS = "idempotent: true, fallback: {cache_for: 1h, handler: spare, response: {}}"
FUTURES = {"sync": Style("sync", "unary_unary", "future"), "aio": Style("aio", "unary_unary", "iterate")}


def setup(rig, runtime, settings, *acts, attach="channel"):
    policy, script = rig.policy(client=settings), Script(*acts)
    return policy, script, rig.client(runtime, rig.server("sync", script), policy, attach)


def step_of(seen):
    return dict(seen.trailers or ()).get("x-resilience", "").removeprefix("fallback=")


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", UNARY_STYLES, ids=str)
def test_steps_are_tried_in_order(rig, style, attach):
    policy, script, client = setup(rig, style.runtime, ALL_STEPS, unavailable(), attach=attach)
    seen = [client.call(style)]
    policy.fallback("spare")(lambda request, error: b"%s %s" % (request, error.code().name.encode()))
    seen.append(client.call(style))
    script.play(Act(), unavailable())
    seen += [client.call(style), client.call(style)]

    assert [each.responses for each in seen] == [[b""], [b"ab UNAVAILABLE"], [b"ab"], [b"ab"]]
    assert {each.code for each in seen} == {StatusCode.OK}
    if style.verb != "call":
        assert [step_of(each) for each in seen] == ["response", "handler", "", "cache"]


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", UNARY_STYLES, ids=str)
@pytest.mark.parametrize("extra", ["", ", collapse: true", ", hedge: {after: 1h}"])
def test_a_call_that_needs_no_fallback_is_unchanged(rig, style, attach, extra):
    metadata = {"headers": (("h", "1"),), "trailers": (("t-bin", b"\0"),)}
    script = Script()
    server = rig.server("sync", script)
    bare = rig.client(style.runtime, server)
    ours = rig.client(style.runtime, server, rig.policy(client=ALL_STEPS + extra), attach)
    for act in (Act(**metadata), Act(code=StatusCode.NOT_FOUND, details="no such book", **metadata)):
        script.play(act)
        seen, expected = ours.call(style), bare.call(style)
        assert (seen.details or "") == (expected.details or "")
        seen.details = expected.details
        assert seen == expected


@pytest.mark.parametrize("code", ["NOT_FOUND", "INVALID_ARGUMENT", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED"])
def test_a_business_error_is_never_hidden_and_may_end_the_cached_answer(rig, runtime, code):
    _, _, client = setup(rig, runtime, ALL_STEPS, Act(), Act(code=StatusCode[code]), unavailable())
    seen = [client.call() for _ in range(3)]
    assert seen[1].code is StatusCode[code]
    assert step_of(seen[2]) == ("response" if code in ("NOT_FOUND", "PERMISSION_DENIED") else "cache")


def test_a_cancelled_call_gets_no_fallback(rig, runtime):
    _, script, client = setup(rig, runtime, ALL_STEPS, Act(hold=rig.gate()))
    running = client.start(FUTURES[runtime])
    script.held()
    assert running.cancel() == (True, True)
    assert (running.observed().code, running.observed().responses) == (StatusCode.CANCELLED, [])
    assert script.visits[0].cancelled.wait(PATIENCE)


def test_timeouts_local_refusals_and_sheds_are_rescued(rig, runtime):
    policy = rig.policy(client="circuit_breaker: {consecutive_failures: 1}, fallback: {handler: spare}")
    errors = []
    policy.fallback("spare")(lambda request, error: errors.append(error) or b"spare")
    script = Script(Act(hold=rig.gate()))
    client = rig.client(
        runtime, rig.server("sync", script, rig.policy(server="min_time_remaining: 1h")), policy
    )
    assert client.call(timeout=PATIENCE).responses == [b"spare"]
    client = rig.client(runtime, rig.server("sync", script), policy)
    assert client.call(timeout=0.05).responses == [b"spare"]
    script.play(unavailable())
    assert client.call().responses == client.call().responses == [b"spare"]
    assert [error.code().name for error in errors[:2]] == ["RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"]
    assert isinstance(errors[3], Rejected) and errors[3].reason == "circuit_open"


@pytest.mark.parametrize("style", UNARY_STYLES, ids=str)
def test_an_async_handler_serves_every_caller(rig, style):
    policy, _, client = setup(rig, style.runtime, ALL_STEPS, unavailable())

    @policy.fallback("spare")
    async def spare(request, error):
        await asyncio.sleep(0)
        return b"awaited"

    assert client.call(style).responses == [b"awaited"]


@pytest.mark.parametrize(
    ("handler", "logged"),
    [
        (None, "No fallback handler"),
        (lambda *_: 1 / 0, "failed"),
        (lambda *_: None, "failed"),
        (lambda: b"", "failed"),
    ],
)
def test_with_no_step_left_the_caller_gets_the_original_error(rig, runtime, caplog, handler, logged):
    policy, _, client = setup(rig, runtime, "fallback: {handler: spare}", unavailable(trailers=(("t", "1"),)))
    if handler:
        policy.fallback("spare")(handler)
    for _ in range(3):
        seen = client.call()
        assert (seen.code, seen.details, seen.trailers) == (StatusCode.UNAVAILABLE, "down", (("t", "1"),))
    assert [logged in record.getMessage() for record in caplog.records] == [True]


def test_handlers_have_a_limit_of_their_own(rig, runtime):
    settings = "fallback: {handler: spare, response: {}, max_concurrent: 2}"
    policy, _, client = setup(rig, runtime, settings, unavailable())
    gate, entered = rig.gate(), []
    policy.fallback("spare")(lambda *_: (entered.append(1), gate.wait(), b"slow")[2])
    slow = [client.start(FUTURES[runtime]) for _ in range(2)]
    eventually(lambda: len(entered) == 2)
    assert step_of(client.call()) == "response"
    gate.set()
    assert [each.observed().responses for each in slow] == [[b"slow"]] * 2


def test_a_blocking_caller_runs_the_handler_on_its_own_thread(rig):
    policy, _, client = setup(rig, "sync", ALL_STEPS, unavailable())
    policy.fallback("spare")(lambda *_: threading.current_thread().name.encode())
    assert client.method()(b"") == threading.current_thread().name.encode()


@pytest.mark.parametrize("attach", ATTACHMENTS)
def test_a_rescued_call_is_a_full_call_object(rig, runtime, attach):
    _, _, client = setup(rig, runtime, ALL_STEPS, Act(), unavailable(), attach=attach)
    for step in (None, "cache"):
        ended = []
        running = client.start(
            FUTURES[runtime], at_once=lambda call, ended=ended: call.add_done_callback(ended.append)
        )
        assert running.observed().responses == [b"ab"]
        assert degraded(running.call) == step
        assert running.cancel() == (False, False)
        eventually(lambda ended=ended: len(ended) == 1)


def test_an_aio_call_must_be_awaited_before_it_is_asked_about(rig):
    _, _, client = setup(rig, "aio", ALL_STEPS, Act(hold=rig.gate()))
    running = client.start()
    with pytest.raises(asyncio.InvalidStateError):
        LOOP.call(degraded, running.call)
    running.cancel()


@pytest.mark.parametrize("attach", ATTACHMENTS)
def test_a_stub_is_a_new_message_of_the_methods_type(rig, runtime, attach):
    settings = "fallback: {response: {status: NOT_SERVING}, codes: [UNIMPLEMENTED]}"
    _, _, client = setup(rig, runtime, settings, attach=attach)
    stub = health_pb2_grpc.HealthStub(client.channel)

    async def check():
        return await stub.Check(health_pb2.HealthCheckRequest())

    first, second = (
        stub.Check(health_pb2.HealthCheckRequest()) if runtime == "sync" else LOOP.run(check())
        for _ in range(2)
    )
    assert first == second == health_pb2.HealthCheckResponse(status="NOT_SERVING") and first is not second


def test_a_caller_that_changes_its_response_does_not_change_the_cache(rig):
    _, _, client = setup(rig, "sync", ALL_STEPS, Act(), unavailable())
    method = client.channel.unary_unary(path("unary_unary"), None, json.loads)
    for _ in range(3):
        response = method(b"[1]")
        assert response == [1]
        response.append(2)


def test_a_response_is_cached_for_the_request_as_it_was_when_the_call_began(rig):
    _, _, client = setup(rig, "aio", ALL_STEPS, Act(), unavailable())
    method = client.method(serializer=bytes)

    async def call_and_change(message):
        call = method(message)
        message[:] = b"other"
        return await call

    answers = [LOOP.run(call_and_change(bytearray(each))) for each in (b"mine", b"mine", b"other")]
    assert answers == [b"mine", b"mine", b""]


def test_a_rescued_call_does_not_tell_callers_to_stop_retrying(rig):
    policy, _, client = setup(
        rig, "sync", "retry: {backoff: {initial: 0s}}, fallback: {response: {}}", unavailable()
    )

    def handler(request, context):
        client.method()(request)
        context.abort(StatusCode.UNAVAILABLE, "for reasons of its own")

    seen = rig.client("sync", rig.server("sync", handler, policy)).call()
    assert seen.code is StatusCode.UNAVAILABLE and "grpc-retry-pushback-ms" not in dict(seen.trailers)


def test_a_closed_channel_raises_as_a_bare_one_does(rig, runtime):
    _, _, client = setup(rig, runtime, ALL_STEPS)
    method = client.method()
    client.close()
    with pytest.raises((ValueError, grpc.aio.UsageError)):
        method.future(b"") if runtime == "sync" else LOOP.call(method, b"")
