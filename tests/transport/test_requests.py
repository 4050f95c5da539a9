"""`request` blocks, and a caller's own retry loop inside a request."""

import asyncio
import contextvars

import grpc
import pytest

import resilience_grpc
from resilience_grpc import Rejected, remaining_time, testing
from tests.support.rig import QUICK
from tests.support.servers import LOOP, Act, Script, unavailable

Code = grpc.StatusCode
REPEATS = f"retry: {{max_attempts: 4, count_repeats: true, {QUICK}}}"
JOB = "test.Jobs/Run"


def fields(visit):
    return dict(each.split("=") for each in visit.metadata["x-resilience"].split(","))


def test_a_blocks_calls_share_one_deadline_priority_and_rank(rig):
    script, policy = Script(), rig.policy("server: {defaults: {timeout: 1ms, concurrency: {limit: 1}}}")
    method = rig.client("sync", rig.server("sync", script), policy).method()
    with policy.request(JOB, timeout=100, priority="sheddable"):
        method(b"")
        testing.advance_clock(60)
        method(b"")
    method(b"")
    first, second, outside = script.visits
    assert (
        95 < first.time_remaining < 105 and 35 < second.time_remaining < 45 and outside.time_remaining is None
    )
    assert fields(first)["rank"] == fields(second)["rank"] and fields(second)["priority"] == "sheddable"
    [job] = [each for each in policy.snapshot().methods if each.method == JOB]
    assert job.counts.success == 1


def test_a_block_takes_what_the_policy_says_of_it_by_name_and_is_never_retried(rig):
    policy, runs = rig.policy("server: {services: {test.Jobs: {timeout: 5s}}}"), []
    with pytest.raises(ConnectionError), policy.request(JOB, timeout=60):
        runs.append(remaining_time())
        raise ConnectionError
    assert len(runs) == 1 and 4 < runs[0] <= 5 and remaining_time() is None


def test_a_nested_block_can_only_tighten(rig):
    script, policy = Script(), rig.policy()
    method = rig.client("sync", rig.server("sync", script), policy).method()
    with policy.request(JOB, timeout=10):
        with policy.request(JOB, timeout=1000, priority="critical"):
            assert remaining_time() <= 10
            method(b"")
        with policy.request(JOB, timeout=2, priority="sheddable"):
            assert remaining_time() <= 2
            method(b"")
            outliving = contextvars.copy_context()
        assert 2 < outliving.run(remaining_time) <= 10
    assert outliving.run(remaining_time) is None
    assert [fields(visit).get("priority") for visit in script.visits] == [None, "sheddable"]
    assert len({fields(visit)["rank"] for visit in script.visits}) == 1


def test_a_nested_block_reports_to_its_handlers_caller(rig):
    leaf, policy = Script(unavailable()), rig.policy(client="idempotent: false")
    method = rig.client("sync", rig.server("sync", leaf), policy).method()

    def handle(request, context):
        with policy.request(JOB, timeout=10):
            return method(request)

    top = rig.client("sync", rig.server("sync", handle, policy), rig.policy(client=f"retry: {{{QUICK}}}"))
    assert top.call().code is Code.UNAVAILABLE and len(leaf.visits) == 1


def test_tasks_have_requests_of_their_own(rig):
    policy = rig.policy()

    async def job(timeout):
        async with policy.request(JOB, timeout):
            await asyncio.sleep(0)
            return round(remaining_time(), -2)

    async def both():
        return await asyncio.gather(job(100), job(200))

    assert LOOP.run(both()) == [100, 200]


class SdkError(Exception):
    pass


def sdk_loop(runtime, method, verb="call"):
    """As client libraries do: it retries whatever looks passing, and raises an error of its own."""

    def give_up_on(error):
        if error.code() is not Code.UNAVAILABLE:
            raise SdkError from error

    def handle(request, context=None):
        for _ in range(20):
            try:
                return method(request) if verb == "call" else method.future(request).result()
            except grpc.RpcError as error:
                give_up_on(error)
        raise AssertionError("the loop was never ended")

    async def handle_async(request, context=None):
        for _ in range(20):
            try:
                return await method(request)
            except grpc.RpcError as error:
                give_up_on(error)
        raise AssertionError("the loop was never ended")

    return handle if runtime == "sync" else handle_async


@pytest.mark.parametrize("attach", ["channel", "interceptor", "replicas"])
@pytest.mark.parametrize("extra", ["", ", idempotent: false", ", idempotent: true, collapse: true"])
def test_three_layers_of_loops_reach_the_leaf_four_times_and_pass_up_its_error(rig, runtime, attach, extra):
    leaf = Script(unavailable())
    server = rig.server("sync", leaf)
    for _ in range(3):
        policy = rig.policy(client=REPEATS + extra)
        server = rig.server(
            runtime, sdk_loop(runtime, rig.client(runtime, server, policy, attach).method()), policy
        )
    seen = rig.client("sync", server).call()
    assert (seen.code, seen.details, len(leaf.visits)) == (Code.UNAVAILABLE, "down", 4)


@pytest.mark.parametrize("verb", ["call", "future"])
def test_a_loop_gets_over_a_passing_failure_and_other_messages_are_counted_apart(rig, verb):
    script, policy = Script(), rig.policy(client=f"idempotent: false, {REPEATS}")
    send = sdk_loop("sync", rig.client("sync", rig.server("sync", script), policy).method(), verb)
    with policy.request(JOB):
        for message in (b"a", b"b", b"a"):
            script.play(unavailable(), unavailable(), unavailable(), Act())
            assert send(message) == message
            assert [fields(visit)["attempt"] for visit in script.visits] == list("1234")


def test_answers_other_channels_and_calls_outside_a_request_are_no_repeats(rig):
    script, policy = (
        Script(Act(code=Code.NOT_FOUND)),
        rig.policy(client="retry: {max_attempts: 1, count_repeats: true}"),
    )
    server = rig.server("sync", script)
    primary, secondary = (rig.client("sync", server, policy).method() for _ in range(2))

    def code_of(method):
        with pytest.raises(grpc.RpcError) as raised:
            method(b"a")
        return raised.value.code()

    with policy.request(JOB):
        assert [code_of(primary) for _ in range(3)] == [Code.NOT_FOUND] * 3
        script.play(unavailable())
        assert [code_of(each) for each in (primary, secondary, primary)] == [Code.UNAVAILABLE] * 2 + [
            Code.FAILED_PRECONDITION
        ]
        with resilience_grpc.detached():
            assert code_of(primary) is Code.UNAVAILABLE
        testing.advance_clock(2)
        assert code_of(primary) is Code.UNAVAILABLE
    assert [code_of(primary) for _ in range(3)] == [Code.UNAVAILABLE] * 3


@pytest.mark.parametrize(
    ("settings", "reason", "sent"),
    [
        ("circuit_breaker: {consecutive_failures: 1}", "circuit_open", 1),
        ("idempotent: false", "not_idempotent", 1),
        ("retry_budget: {ratio: 1%, min_per_second: 0}", "budget", 1),
    ],
)
def test_a_loop_is_ended_by_whatever_would_end_our_own_retries(rig, settings, reason, sent):
    script = Script(unavailable())
    policy = rig.policy(f"client: {{services: {{test.Echo: {{{REPEATS}, {settings}}}}}}}")
    send = sdk_loop("sync", rig.client("sync", rig.server("sync", script), policy).method())
    with pytest.raises(SdkError) as raised, policy.request(JOB):
        send(b"a")
    refusal = raised.value.__cause__
    assert isinstance(refusal, Rejected) and (refusal.reason, len(script.visits)) == (reason, sent)
    assert "UNAVAILABLE: down" in refusal.details()


@pytest.mark.parametrize("verb", ["call", "future"])
def test_a_loop_around_a_hedged_method_shares_its_count(rig, verb):
    script = Script(unavailable())
    policy = rig.policy(client="idempotent: true, hedge: {after: 10s, max_attempts: 3, count_repeats: true}")
    send = sdk_loop("sync", rig.client("sync", rig.server("sync", script), policy).method(), verb)
    with pytest.raises(SdkError) as raised, policy.request(JOB):
        send(b"a")
    assert (raised.value.__cause__.reason, len(script.visits)) == ("max_attempts", 3)


def test_a_long_poll_that_times_out_as_its_caller_chose_is_no_failure(rig):
    policy = rig.policy(client=f"timeout: 30s, {REPEATS}")
    poll = rig.client("sync", rig.server("sync", Script(Act(hold=rig.gate()))), policy).method()
    with policy.request(JOB):
        for _ in range(6):
            with pytest.raises(grpc.RpcError) as raised:
                poll(b"a", timeout=0.01)
            assert raised.value.code() is Code.DEADLINE_EXCEEDED


def test_a_nested_block_keeps_its_own_deadline_when_the_outer_one_ends(rig):
    policy = rig.policy()
    with policy.request(JOB, timeout=10):
        task = contextvars.copy_context()
        task.run((block := policy.request(JOB, timeout=100)).__enter__)
        assert task.run(remaining_time) <= 10
    assert 10 < task.run(remaining_time) <= 100
    block.__exit__(None, None, None)  # In another context, as when an async generator is dropped.
    assert task.run(remaining_time) is None
