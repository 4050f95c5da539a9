import asyncio
import json

import grpc
import pytest
from grpc import StatusCode
from opentelemetry import baggage, context
from opentelemetry.instrumentation import grpc as instrumentation
from opentelemetry.instrumentation.grpc import grpcext

from resilience_grpc import testing
from tests.support.clients import ATTACHMENTS, UNARY_STYLES, Style, in_background
from tests.support.plans import registry_of
from tests.support.rig import QUICK, mechanism, members_of_groups
from tests.support.servers import LOOP, PATIENCE, Act, Script, eventually, path, unavailable

COLLAPSE = "idempotent: true, collapse: true"
FUTURES = {"sync": Style("sync", "unary_unary", "future"), "aio": Style("aio", "unary_unary", "iterate")}


def setup(rig, runtime, settings, *acts, attach="channel"):
    policy, script = rig.policy(client=settings), Script(*acts)
    return policy, script, rig.client(runtime, rig.server("sync", script), policy, attach)


def await_waiters(policy, count, kind="collapse"):
    eventually(lambda: sum(members_of_groups(policy, kind)) == count)


def batching(rig, runtime, window="1h", max_size=100, attach="channel"):
    """Batches go to the same server, through a channel of their own, as a JSON list."""
    settings = f"idempotent: true, batch: {{handler: many, window: {window}, max_size: {max_size}}}"
    policy, script = rig.policy(client=settings), Script()
    server = rig.server("sync", script)
    send = rig.client(runtime, server, rig.policy()).method()

    def many(requests, metadata):
        return [each.encode().upper() for each in json.loads(send(encode(requests), metadata=metadata))]

    async def many_async(requests, metadata):
        return [each.encode().upper() for each in json.loads(await send(encode(requests), metadata=metadata))]

    def encode(requests):
        return json.dumps([request.decode() for request in requests]).encode()

    policy.batcher("many")(many if runtime == "sync" else many_async)
    return policy, script, rig.client(runtime, server, policy, attach)


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", UNARY_STYLES, ids=str)
def test_200_identical_calls_make_one_rpc(rig, style, attach):
    gate = rig.gate()
    policy, script, client = setup(rig, style.runtime, COLLAPSE, Act(hold=gate), attach=attach)
    calls = [client.start(style) for _ in range(200)]
    await_waiters(policy, 200)
    gate.set()
    assert [call.observed().responses for call in calls] == [[b"ab"]] * 200
    assert len(script.visits) == 1
    client.call(style)
    assert len(script.visits) == 2


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", UNARY_STYLES, ids=str)
def test_200_different_calls_make_two_batches_of_100(rig, style, attach):
    _, script, client = batching(rig, style.runtime, attach=attach)
    calls = [client.start(style, [b"book%d" % number]) for number in range(200)]
    assert [call.observed().responses for call in calls] == [[b"BOOK%d" % number] for number in range(200)]
    assert [len(json.loads(visit.requests[0])) for visit in script.visits] == [100, 100]


def test_a_batch_that_does_not_fill_goes_when_its_window_ends(rig, runtime):
    _, _, client = batching(rig, runtime, window="5ms")
    assert client.call().responses == [b"AB"]


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", UNARY_STYLES, ids=str)
def test_the_first_callers_short_deadline_does_not_fail_the_others(rig, style, attach):
    gate = rig.gate()
    _, script, client = setup(rig, style.runtime, COLLAPSE, Act(hold=gate), attach=attach)
    hasty = client.start(style, timeout=0.5)
    script.held()
    patient = client.start(style)
    assert hasty.observed().code is StatusCode.DEADLINE_EXCEEDED
    gate.set()
    assert patient.observed().responses == [b"ab"]
    assert script.visits[0].time_remaining is None


def test_a_shared_call_lives_until_its_last_waiter_leaves(rig, runtime):
    policy, script, client = setup(rig, runtime, COLLAPSE + ", concurrency: {limit: 1}", Act(hold=rig.gate()))
    first, second = (client.start(FUTURES[runtime]) for _ in range(2))
    script.held()
    assert first.cancel() == (True, True)
    assert mechanism(policy, "concurrency").in_flight == 1 and not second.call.done()
    assert second.cancel() == (True, True)
    assert script.visits[0].cancelled.wait(PATIENCE)


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", UNARY_STYLES, ids=str)
def test_when_a_shared_call_fails_every_waiter_gets_its_real_status(rig, style, attach):
    gate = rig.gate()
    acts = unavailable(hold=gate), Act(code=StatusCode.NOT_FOUND, details="gone", trailers=(("t", "1"),))
    policy, script, client = setup(
        rig, style.runtime, f"{COLLAPSE}, retry: {{{QUICK}}}", *acts, attach=attach
    )
    calls = [client.start(style) for _ in range(3)]
    await_waiters(policy, 3)
    gate.set()
    seen = [call.observed() for call in calls]
    assert {(each.code, each.details, each.trailers) for each in seen} == {
        (StatusCode.NOT_FOUND, "gone", (("t", "1"),))
    }
    assert len({id(each.error) for each in seen}) == 3 and len(script.visits) == 2


def test_each_waiter_gets_its_own_copy(rig):
    gate = rig.gate()
    _, _, client = setup(rig, "sync", COLLAPSE, Act(hold=gate))
    method = client.channel.unary_unary(path("unary_unary"), None, json.loads)
    first, second = method.future(b"[1]"), method.future(b"[1]")
    gate.set()
    first.result().append(2)
    assert second.result() == [1]


def users(*names):
    return [(("authorization", name), ("traceparent", f"{number}")) for number, name in enumerate(names)]


def test_callers_with_different_authorization_never_share_a_call(rig, runtime):
    gate = rig.gate()
    policy, script, client = setup(rig, runtime, COLLAPSE, Act(hold=gate))
    calls = [client.start(metadata=metadata) for metadata in users("ann", "bob", "ann")]
    await_waiters(policy, 3)
    gate.set()
    assert all(call.observed().responses for call in calls)
    assert sorted(visit.metadata["authorization"] for visit in script.visits) == ["ann", "bob"]


def test_callers_with_different_authorization_never_share_a_batch(rig, runtime):
    _, script, client = batching(rig, runtime, max_size=2)
    callers = users("ann", "bob", "ann", "bob")
    calls = [client.start(None, [metadata[0][1].encode()], metadata=metadata) for metadata in callers]
    assert all(call.observed().responses for call in calls)
    batches = {visit.metadata["authorization"]: json.loads(visit.requests[0]) for visit in script.visits}
    assert batches == {"ann": ["ann", "ann"], "bob": ["bob", "bob"]}


def test_a_cached_response_goes_only_to_whoever_could_have_had_it(rig, runtime):
    policy = rig.policy(client="idempotent: true, fallback: {cache_for: 1h}, ignore_metadata: [X-Request-Id]")
    server = rig.server("sync", Script(Act(), unavailable()))
    client, ann = rig.client(runtime, server, policy), (("authorization", "ann"),)
    client.call(metadata=(*ann, ("x-request-id", "1")))
    assert client.call(metadata=(("x-request-id", "2"), *ann)).responses == [b"ab"]
    strangers = [
        client.call(metadata=(("authorization", "bob"),)),
        client.call(),
        client.call(metadata=(*ann, ("baggage", "tenant=2"))),
        client.call(None, [b"other"], metadata=ann),
        rig.client(runtime, server, policy).call(metadata=ann),
    ]
    if runtime == "sync":  # An insecure aio channel takes no call credentials.
        strangers.append(client.call(metadata=ann, credentials=grpc.access_token_call_credentials("bob")))
    assert not any(each.responses for each in strangers)


def test_each_caller_gets_its_own_result_or_error_from_a_batch(rig, runtime):
    policy, _, client = batching(rig, runtime, max_size=3)
    answers = {b"a": b"A", b"b": StatusCode.NOT_FOUND, b"c": 7}
    policy.batcher("many")(lambda requests: [answers[request] for request in requests])
    seen = [call.observed() for call in [client.start(None, [request]) for request in answers]]
    assert [each.code.name for each in seen] == ["OK", "NOT_FOUND", "INTERNAL"] and seen[0].responses == [
        b"A"
    ]


@pytest.mark.parametrize("batcher", [lambda requests: requests[1:], lambda requests: 1 / 0])
def test_a_broken_batcher_fails_its_callers_and_hands_out_nothing(rig, runtime, batcher, caplog):
    policy, _, client = batching(rig, runtime, max_size=2)
    policy.batcher("many")(batcher)
    calls = [client.start(None, [request]) for request in (b"a", b"b")]
    assert [call.observed().code for call in calls] == [StatusCode.INTERNAL] * 2
    assert "batcher" in caplog.text


def test_a_failed_batch_rpc_gives_every_caller_its_status(rig, runtime):
    _, script, client = batching(rig, runtime, max_size=2)
    script.play(unavailable())
    calls = [client.start(None, [request]) for request in (b"a", b"b")]
    assert {(call.observed().code, call.observed().details) for call in calls} == {
        (StatusCode.UNAVAILABLE, "down")
    }


def test_a_batch_has_the_longest_deadline_and_each_caller_its_own(rig, runtime):
    _, script, client = batching(rig, runtime, max_size=2)
    script.play(Act(hold=(gate := rig.gate())))
    patient, hasty = client.start(None, [b"a"], timeout=60), client.start(None, [b"b"], timeout=0.3)
    assert hasty.observed().code is StatusCode.DEADLINE_EXCEEDED
    script.held()
    gate.set()
    assert patient.observed().responses == [b"A"] and script.visits[0].time_remaining > 30


def test_without_its_batcher_a_call_goes_alone(rig, runtime, caplog):
    _, _, client = setup(rig, runtime, "idempotent: true, batch: {handler: many}")
    assert client.call().responses == [b"ab"] and "No batcher" in caplog.text


def test_a_blocking_call_in_a_done_callback_does_not_wait_for_itself(rig):
    gate = rig.gate()
    _, _, client = setup(rig, "sync", COLLAPSE, Act(hold=gate))
    method, responses = client.method(), []
    method.future(b"a").add_done_callback(lambda _: responses.append(method(b"b")))
    gate.set()
    eventually(lambda: responses == [b"b"])


def test_a_cancelled_request_leaves_the_call_that_it_shared(rig):
    gate = rig.gate()
    policy, script, inner = setup(rig, "sync", COLLAPSE, Act(hold=gate))
    outer = rig.client("sync", rig.server("sync", lambda request, _: inner.method()(request), policy))
    first = outer.start(FUTURES["sync"])
    script.held()
    second = in_background(outer.method(), b"ab")
    await_waiters(policy, 2)
    first.cancel()
    await_waiters(policy, 1)
    gate.set()
    assert second.result(PATIENCE) == b"ab" and len(script.visits) == 1


def test_statistics_count_each_caller_once(rig):
    gate = rig.gate()
    policy, _, client = setup(rig, "aio", COLLAPSE, Act(hold=gate))
    calls = [client.start() for _ in range(5)]
    LOOP.call(gate.set)
    assert all(call.observed().responses for call in calls)
    [totals] = registry_of(policy).totals().values()
    assert (sum(totals.calls), totals.attempts) == (5, 1)


class SyncPassThrough(grpc.UnaryUnaryClientInterceptor):
    def intercept_unary_unary(self, continuation, details, request):
        return continuation(details, request)


class AioPassThrough(grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation, details, request):
        return await continuation(details, request)


@pytest.mark.parametrize("is_trusted", [False, True])
def test_nothing_is_shared_above_an_interceptor_that_might_add_an_identity(rig, runtime, is_trusted, caplog):
    policy = rig.policy(client="idempotent: true, fallback: {cache_for: 1h}")
    inner = [SyncPassThrough() if runtime == "sync" else AioPassThrough()]
    server = rig.server("sync", Script(Act(), unavailable()))
    client = rig.client(runtime, server, policy, inner=inner, trust_interceptors=is_trusted)
    client.call()
    assert bool(client.call().responses) == is_trusted == ("trust_interceptors" not in caplog.text)


def test_baggage_that_tracing_would_add_keeps_callers_apart(rig):
    policy = rig.policy(client="idempotent: true, fallback: {cache_for: 1h, response: {}}")
    raw = rig.client("sync", rig.server("sync", Script(Act(), unavailable()))).channel
    traced = grpcext.intercept_channel(raw, instrumentation.client_interceptor())
    method = policy.intercept_channel(traced).unary_unary(path("unary_unary"))

    def call_as(tenant):
        token = context.attach(baggage.set_baggage("tenant", tenant))
        try:
            return method(b"ab")
        finally:
            context.detach(token)

    assert [call_as(tenant) for tenant in "aab"] == [b"ab", b"ab", b""]


def test_a_batcher_may_call_the_method_that_it_batches(rig):
    policy, _, client = setup(rig, "sync", COLLAPSE + ", batch: {handler: many, window: 1ms}")
    method = client.method()
    policy.batcher("many")(lambda requests: [method(request) for request in requests])
    assert method(b"a", timeout=PATIENCE) == b"a"


def test_a_batcher_that_is_cancelled_ends_its_callers(rig):
    policy, _, client = batching(rig, "aio", max_size=1)

    @policy.batcher("many")
    async def many(requests):
        raise asyncio.CancelledError

    assert client.call().code is StatusCode.CANCELLED


def test_a_shared_call_that_cannot_be_cancelled_keeps_its_permit(rig):
    settings = COLLAPSE + ", concurrency: {limit: 1}"
    _, script, client = setup(rig, "sync", settings, Act(hold=rig.gate()), attach="interceptor")
    assert client.call(timeout=0.2).code is StatusCode.DEADLINE_EXCEEDED
    script.held()
    eventually(lambda: client.call(None, [b"other"]).code is StatusCode.RESOURCE_EXHAUSTED)
    assert len(script.visits) == 1


def test_a_request_with_no_attempts_left_does_not_ride_in_a_fresh_requests_batch(rig):
    policy, script, inner = batching(rig, "sync", max_size=2)
    outer = rig.client("sync", rig.server("sync", lambda request, _: inner.method()(request), policy))
    headers = {b"fresh": "attempt=1", b"spent": "attempt=4,sealed=1"}
    calls = [outer.start(None, [name], metadata=[("x-resilience", headers[name])]) for name in [*headers] * 2]
    assert all(call.observed().responses for call in calls)
    assert sorted(json.loads(visit.requests[0]) for visit in script.visits) == [["fresh"] * 2, ["spent"] * 2]


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", UNARY_STYLES, ids=str)
@pytest.mark.parametrize("limit", ["timeout: 1h", "retry: {max_attempts: 1, attempt_timeout: 1h}"])
def test_callers_who_joined_late_outlive_the_shared_calls_timeout(rig, style, attach, limit):
    acts = Act(hold=(gate := rig.gate()), code=StatusCode.DEADLINE_EXCEEDED), Act()
    policy, script, client = setup(rig, style.runtime, f"{COLLAPSE}, {limit}", *acts, attach=attach)
    first = client.start(style)
    script.held()
    testing.advance_clock(3000)
    late = [client.start(style) for _ in range(3)]
    await_waiters(policy, 4)
    gate.set()
    assert first.observed().code is StatusCode.DEADLINE_EXCEEDED
    assert [call.observed().responses for call in late] == [[b"ab"]] * 3
    assert len(script.visits) == 2


def test_a_caller_who_waits_for_ready_shares_with_none_who_does_not(rig, runtime):
    policy, script, client = setup(rig, runtime, COLLAPSE, Act(hold=(gate := rig.gate())))
    calls = [client.start(wait_for_ready=waits) for waits in (None, True, False)]
    await_waiters(policy, 3)
    gate.set()
    assert [call.observed().responses for call in calls] == [[b"ab"]] * 3 and len(script.visits) == 2
