import asyncio

import pytest

from tests.support.clients import ATTACHMENTS, STYLES
from tests.support.servers import LOOP, Act, Script, eventually, unavailable

HEDGE = "idempotent: true, hedge: {after: 20ms}, concurrency: {limit: 4}"


def first_attempt_hangs(rig):
    script = Script(Act(hold=rig.gate()))
    hang = script.behaviours("sync")["unary_unary"]

    def handle(request, context):
        if "sealed=1" not in dict(context.invocation_metadata()).get("x-resilience", ""):
            return hang(request, context)
        script.held()
        return b"hedge"

    return script, rig.server("sync", handle)


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", [style for style in STYLES if style.shape == "unary_unary"], ids=str)
def test_a_hedge_wins_and_the_server_sees_the_loser_cancelled(rig, style, attach):
    if style.blocks and attach == "interceptor":
        pytest.skip("a standard interceptor does not hedge blocking calls")
    script, server = first_attempt_hangs(rig)
    assert rig.client(style.runtime, server, rig.policy(client=HEDGE), attach).call(style).responses == [
        b"hedge"
    ]
    eventually(script.visits[0].cancelled.is_set)


@pytest.mark.parametrize("attach", ATTACHMENTS)
def test_the_task_of_an_aio_loser_ends_by_itself_so_that_grpcio_frees_its_memory(rig, attach):
    script, server = first_attempt_hangs(rig)
    method = rig.client("aio", server, rig.policy(client=HEDGE), attach).method()

    async def race():
        others, call, attempts = asyncio.all_tasks(), method(b"a"), set()
        while not attempts:
            await asyncio.sleep(0)
            attempts = {
                task for task in asyncio.all_tasks() - others if task.get_coro().__name__ == "_invoke"
            }
        assert await call == b"hedge"
        await asyncio.wait(attempts)
        return {task.cancelling() for task in attempts}

    assert LOOP.run(race()) == {0}
    eventually(script.visits[0].cancelled.is_set)


def test_a_standard_interceptor_makes_blocking_attempts_in_turn_and_warns_once(rig, caplog):
    script = Script(unavailable(), Act())
    client = rig.client("sync", rig.server("sync", script), rig.policy(client=HEDGE), "interceptor")
    assert client.call().responses == client.call().responses == [b"ab"]
    assert len(script.visits) == 3
    assert ["not hedged" in message for message in caplog.messages] == [True]


def test_a_blocking_call_inside_a_done_callback_does_not_deadlock(rig):
    gate, results = rig.gate(), []
    method = rig.client("sync", rig.server("sync", Script(Act(hold=gate))), rig.policy(client=HEDGE)).method()
    method.future(b"a").add_done_callback(lambda _: results.append(method(b"b")))
    gate.set()
    eventually(lambda: results == [b"b"])
