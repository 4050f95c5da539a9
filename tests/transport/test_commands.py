import asyncio
import contextlib
import contextvars
import dataclasses
import io
import subprocess
import sys
import textwrap
import threading

import grpc
import pytest
from grpc import StatusCode

from resilience_grpc import Rejected, remaining_time
from tests.support.clients import in_background
from tests.support.core import runners
from tests.support.rig import QUICK, in_flight, mechanism, members_of_groups
from tests.support.servers import LOOP, PATIENCE, Script, eventually, unavailable

POST = "legacy.Ledger/Post"


@pytest.fixture(params=["inline", "isolated", "async"])
def commanding(request, rig):
    """Makes a blocking callable of a function, by each of the three ways that a command runs."""

    def make(function, settings, **options):
        isolation = "isolation: {}, " if request.param == "isolated" else ""
        policy = rig.policy(client=isolation + settings)
        decorate = policy.command(POST, **options)
        if request.param != "async":
            return policy, decorate(function)

        @decorate
        async def awaited(entry):
            return function(entry)

        return policy, lambda entry: LOOP.run(awaited(entry))

    return make


def failing(*errors):
    seen, pending = [], list(errors)

    def function(entry):
        seen.append(entry)
        if pending:
            raise pending.pop(0)
        return entry

    return function, seen


def test_a_connection_error_is_retried_and_the_last_is_raised_unchanged(commanding):
    errors = [ConnectionResetError(number) for number in range(4)]
    function, seen = failing(*errors)
    _, post = commanding(function, f"retry: {{{QUICK}}}")
    with pytest.raises(ConnectionResetError) as caught:
        post("a")
    assert caught.value is errors[2]
    assert post("b") == "b" and seen == ["a", "a", "a", "b", "b"]


def test_failures_open_the_breaker_and_business_errors_do_not(commanding):
    function, seen = failing(KeyError(), KeyError(), ValueError())
    _, post = commanding(function, "circuit_breaker: {consecutive_failures: 1}", business_errors=(KeyError,))
    for expected in (KeyError, KeyError, ValueError, Rejected):
        with pytest.raises(expected):
            post("a")
    assert len(seen) == 3


def test_a_fallback_is_given_the_argument_and_the_exception(commanding):
    function, _ = failing(OSError("disk"), KeyError(), OSError())
    policy, post = commanding(
        function, "fallback: {handler: later, response: {n: 1}}", business_errors=(KeyError,)
    )
    policy.fallback("later")(lambda entry, error: f"{entry}: {error.args[0]}")
    assert post("a") == "a: disk"
    with pytest.raises(KeyError):
        post("a")
    assert post("a") == {"n": 1}


def test_a_command_inherits_the_deadline_and_passes_it_on(rig, commanding):
    policy, post = commanding(lambda _: remaining_time(), "timeout: 1h")
    assert 3000 < post(None) <= 3600
    server = rig.server("sync", lambda request, _: str(post(None)).encode(), policy)
    assert 0 < float(rig.client("sync", server).call(timeout=60).responses[0]) < 60


@pytest.mark.parametrize("isolation", ["off", "{}"])
def test_calls_inside_a_command_share_its_attempt_count(rig, isolation):
    policy, script = rig.policy(client=f"isolation: {isolation}, retry: {{{QUICK}}}"), Script(unavailable())
    post = policy.command(POST)(rig.client("sync", rig.server("sync", script), policy).method().with_call)
    with pytest.raises(grpc.RpcError):
        post(b"")
    assert len(script.visits) == 3


def test_a_stuck_thread_keeps_its_permit_and_fills_only_its_own_pool(rig):
    policy, gate = rig.policy(client="timeout: 200ms, isolation: {threads: 2}"), rig.gate()
    post = policy.command(POST)(gate.wait)
    for call in [in_background(post) for _ in range(2)]:
        error = call.exception(PATIENCE)
        assert isinstance(error, TimeoutError) and error.code() is StatusCode.DEADLINE_EXCEEDED
    with pytest.raises(Rejected) as caught:
        post()
    assert caught.value.reason == "concurrency_limit" and in_flight(policy) == 2
    assert policy.command("legacy.Mail/Send")(lambda: "sent")() == "sent"
    gate.set()
    eventually(lambda: in_flight(policy) == 0)


def test_a_pool_queues_in_its_bounds_and_never_has_more_threads(rig):
    policy, gate = rig.policy(client="isolation: {threads: 2, queue: 20}"), rig.gate()
    post = policy.command(POST)(lambda: gate.wait() and threading.current_thread())
    calls = [in_background(post) for _ in range(22)]
    eventually(lambda: in_flight(policy) == 2 and mechanism(policy, "isolation").waiting == 20)
    with pytest.raises(Rejected):
        post()
    gate.set()
    assert len({call.result(PATIENCE) for call in calls}) == 2


def test_an_async_command_is_cancelled_at_its_deadline_and_with_its_caller(rig):
    policy, ends = rig.policy(client="timeout: 50ms, concurrency: {limit: 1}"), []

    @policy.command(POST)
    async def post():
        try:
            await asyncio.Event().wait()
        finally:
            ends.append(1)

    async def give_up():
        task = asyncio.create_task(post())
        for _ in range(3):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    with pytest.raises(TimeoutError, match="DEADLINE_EXCEEDED"):
        LOOP.run(post())
    assert LOOP.run(give_up())
    eventually(lambda: len(ends) == 2)


@pytest.mark.parametrize("ending", [asyncio.CancelledError(), KeyError(), None], ids=repr)
@pytest.mark.parametrize("timeout", ["1h", "off"])
def test_a_cancelled_caller_waits_for_the_clean_up_as_without_the_decorator(rig, ending, timeout):
    async def story(decorate):
        seen, begun = [], asyncio.Event()

        @decorate
        async def post():
            try:
                begun.set()
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                await asyncio.sleep(0.01)
                seen.append("rolled back")
                if ending is not None:
                    raise ending from None
            return "part"

        task = asyncio.create_task(post())
        await begun.wait()
        task.cancel()
        await asyncio.wait([task])
        return [*seen, task.cancelled() or task.exception() or task.result()]

    policy = rig.policy(client=f"timeout: {timeout}, concurrency: {{limit: 1}}")
    assert LOOP.run(story(policy.command(POST))) == LOOP.run(story(lambda function: function))
    assert in_flight(policy) == 0


def test_with_no_deadline_every_run_is_in_the_callers_own_task(rig):
    function, tasks = failing(ConnectionError())

    @rig.policy(client=f"retry: {{{QUICK}}}").command(POST)
    async def post():
        return function(asyncio.current_task())

    async def call():
        return await post(), asyncio.current_task()

    assert list(LOOP.run(call())) == tasks


@pytest.mark.parametrize("turns", range(6))
@pytest.mark.parametrize("timeout", ["1h", "off"])
def test_a_cancellation_that_races_the_result_loses_neither(rig, timeout, turns):
    queue, received = asyncio.Queue(), []
    take = rig.policy(client=f"timeout: {timeout}").command(POST)(queue.get)

    async def consume():
        received.append(await take())
        await asyncio.Event().wait()

    async def race():
        task = asyncio.create_task(consume())
        await asyncio.sleep(0.002)
        queue.put_nowait("entry")
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert LOOP.run(race()) and len(received) + queue.qsize() == 1


@pytest.mark.parametrize("timeout", ["1h", "off"])
def test_a_cancelled_command_whose_clean_up_fails_is_neither_retried_nor_rescued(rig, timeout):
    policy, runs = rig.policy(client=f"timeout: {timeout}, retry: {{}}, fallback: {{response: {{}}}}"), []

    @policy.command(POST)
    async def post():
        runs.append(True)
        try:
            await asyncio.Event().wait()
        finally:
            raise ConnectionError

    async def give_up():
        async with asyncio.timeout(0.01):
            await post()

    with pytest.raises(ConnectionError):
        LOOP.run(give_up())
    assert len(runs) == 1


def test_a_command_that_has_outlived_one_cancellation_still_ends_at_its_deadline(rig):
    ended = rig.gate()

    @rig.policy(client="timeout: 50ms").command(POST)
    async def post():
        asyncio.current_task().cancel()
        for _ in range(2):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        ended.set()

    with pytest.raises(TimeoutError):
        LOOP.run(post())
    assert ended.wait(5)  # Well before a clean-up would be cut short.


def test_a_loop_that_shuts_down_lets_every_clean_up_finish(rig):
    cleaned, tasks = [], []

    @rig.policy(client="timeout: 1h").command(POST)
    async def post():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async def main():
        tasks.extend(asyncio.create_task(post()) for _ in range(20))
        await asyncio.sleep(0.01)

    asyncio.run(main())
    assert len(cleaned) == 20


def test_a_clean_up_that_hangs_is_cancelled_in_its_turn(rig, monkeypatch):
    monkeypatch.setattr(runners, "_LONGEST_CLEAN_UP", 0.01)
    policy = rig.policy(client="timeout: 20ms, concurrency: {limit: 1}")

    @policy.command(POST)
    async def post():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        LOOP.run(post())
    eventually(lambda: in_flight(policy) == 0)


@pytest.mark.parametrize("timeout", ["1h", "off"])
def test_a_loop_that_was_closed_under_a_command_costs_later_calls_nothing(rig, timeout):
    sleep = rig.policy(client=f"timeout: {timeout}, concurrency: {{limit: 1}}").command(POST)(asyncio.sleep)
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(sleep(3600))
    loop.run_until_complete(asyncio.sleep(0.01))
    loop.close()
    assert asyncio.run(sleep(0, "done")) == "done" and not task.done()


def test_an_async_command_keeps_its_permit_while_it_cleans_up(rig):
    policy, gate = rig.policy(client="timeout: 200ms, concurrency: {limit: 1}"), rig.gate()

    @policy.command(POST)
    async def post():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.to_thread(gate.wait)

    for expected in (TimeoutError, Rejected):
        with pytest.raises(expected):
            LOOP.run(post())
    gate.set()
    eventually(lambda: in_flight(policy) == 0)


def test_a_command_is_not_run_again_on_a_file_that_it_has_read(commanding):
    seen = []

    def upload(file):
        seen.append(file.read())
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        commanding(upload, f"retry: {{{QUICK}}}")[1](io.BytesIO(b"all"))
    assert seen == [b"all"]


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    pass


class EmptyError(Exception):
    def __len__(self):
        return 0


@pytest.mark.parametrize("error", [FrozenError, EmptyError])
def test_the_caller_gets_even_an_unusual_exception(rig, error):
    with pytest.raises(error):
        rig.policy().command(POST)(failing(error())[0])("a")


def test_a_function_on_the_callers_thread_shares_its_context_variables(rig):
    user = contextvars.ContextVar("user")
    rig.policy(client="timeout: 1h").command(POST)(user.set)("ada")
    assert user.get() == "ada" and remaining_time() is None


def test_an_async_callable_object_is_an_async_command(rig):
    class Ledger:
        async def __call__(self, entry):
            return entry

    assert LOOP.run(rig.policy().command(POST)(Ledger())("a")) == "a"


def test_a_fallback_may_return_a_sentinel(commanding):
    missing, (policy, post) = object(), commanding(failing(OSError())[0], "fallback: {handler: none}")
    policy.fallback("none")(lambda entry, error: missing)
    assert post("a") is missing


def test_identical_commands_collapse(rig):
    policy, gate, runs = rig.policy(client="idempotent: true, collapse: true"), rig.gate(), []

    @policy.command(POST)
    def balance(account, currency="EUR"):
        runs.append(gate.wait())
        return [account, currency]

    calls = [in_background(balance, 1), in_background(lambda: balance(currency="EUR", account=1))]
    eventually(lambda: members_of_groups(policy, "collapse") == [2])
    gate.set()
    assert [call.result(PATIENCE) for call in calls] == [[1, "EUR"]] * 2 and len(runs) == 1


def test_the_process_exits_though_a_command_hangs_for_ever():
    program = """
        import threading
        from resilience_grpc import Resilience
        resilience = Resilience.from_yaml("{version: 1, client: {defaults: {timeout: 50ms, isolation: {}}}}")
        try:
            resilience.command("legacy.Ledger/Post")(threading.Event().wait)()
        except TimeoutError:
            print("walked away")
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert (
        subprocess.run(command, capture_output=True, timeout=PATIENCE, check=True).stdout == b"walked away\n"
    )


def test_mistakes_in_decorating_are_named(rig):
    policy = rig.policy()
    with pytest.raises(ValueError, match="Ledger/Post"):
        policy.command("Post")
    with pytest.raises(TypeError, match="generator"):
        policy.command(POST)(lambda: (yield))
    with pytest.raises(TypeError, match="name"):
        policy.fallback(print)


def test_a_coroutine_hidden_behind_a_plain_function_is_not_taken_for_a_result(rig):
    with pytest.raises(TypeError, match="async def"):
        rig.policy().command(POST)(lambda: asyncio.sleep(0))()
