import logging
import pickle
import time

import grpc
import pytest

from resilience_grpc import Rejected
from tests.support.clients import ATTACHMENTS, STYLES
from tests.support.servers import Act, Script, eventually, unavailable

FIVE_IN_A_ROW = "circuit_breaker: {consecutive_failures: 5, open_for: 1h}"


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", STYLES, ids=str)
def test_five_failures_open_it_and_calls_then_fail_without_being_sent(rig, style, attach):
    script = Script(unavailable())
    client = rig.client(style.runtime, rig.server("sync", script), rig.policy(client=FIVE_IN_A_ROW), attach)
    errors = [client.call(style).error for _ in range(7)]
    assert [isinstance(error, Rejected) for error in errors] == [False] * 5 + [True] * 2
    assert len(script.visits) == 5

    refusal = pickle.loads(pickle.dumps(errors[-1]))
    assert (refusal.reason, refusal.code()) == ("circuit_open", grpc.StatusCode.UNAVAILABLE)
    assert f"test.Echo/{style.shape}" in str(refusal)
    kinds = (grpc.aio.AioRpcError,) if style.runtime == "aio" else (grpc.RpcError, grpc.Call, grpc.Future)
    assert all(isinstance(refusal, kind) for kind in kinds)


def test_one_trial_goes_through_after_the_cooldown_and_closes_it(rig, runtime, caplog):
    caplog.set_level(logging.INFO, "resilience_grpc")
    gate = rig.gate()
    script = Script(*[unavailable()] * 5, Act(hold=gate), Act())
    policy = rig.policy(client="circuit_breaker: {consecutive_failures: 5, open_for: 50ms}")
    client = rig.client(runtime, rig.server("sync", script), policy)
    for _ in range(5):
        client.call()
    time.sleep(0.06)
    trial = client.start()
    script.held()
    assert client.call().error.reason == "circuit_open"
    gate.set()
    assert trial.observed().responses == client.call().responses == [b"ab"]
    eventually(lambda: len(caplog.records) == 3)
    assert [(record.levelname, record.getMessage().split("' ")[1]) for record in caplog.records] == [
        ("WARNING", "opened for 0.05s (consecutive_failures)"),
        ("INFO", "is half-open"),
        ("INFO", "closed (probes_succeeded)"),
    ]


@pytest.mark.parametrize("by", ["abort", "set_code"])
def test_not_found_never_opens_it(rig, runtime, by):
    script = Script(Act(code=grpc.StatusCode.NOT_FOUND, by=by))
    policy = rig.policy(client=FIVE_IN_A_ROW)
    client = rig.client(runtime, rig.server(runtime, script, policy), policy)
    assert {client.call().code for _ in range(100)} == {grpc.StatusCode.NOT_FOUND}


def test_impatient_callers_do_not_open_it(rig, runtime):
    gate = rig.gate()
    policy = rig.policy(client=f"timeout: 15s, {FIVE_IN_A_ROW}")
    client = rig.client(runtime, rig.server("sync", Script(Act(hold=gate))), policy)
    assert {client.call(timeout=0.005).code for _ in range(25)} == {grpc.StatusCode.DEADLINE_EXCEEDED}
    gate.set()
    assert client.call().responses == [b"ab"]


def test_calls_through_one_breaker_overlap(rig, runtime):
    gate = rig.gate()
    script = Script(Act(hold=gate))
    client = rig.client(runtime, rig.server("sync", script), rig.policy(client=FIVE_IN_A_ROW))
    calls = [client.start() for _ in range(16)]
    script.held(16)
    gate.set()
    assert all(call.observed().responses for call in calls)


def test_short_lived_channels_share_it_and_the_wall_clock_does_not_move_it(rig, runtime, monkeypatch):
    server, policy = rig.server("sync", Script(unavailable())), rig.policy(client=FIVE_IN_A_ROW)
    for _ in range(5):
        rig.client(runtime, server, policy).call()
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert rig.client(runtime, server, policy).call().error.reason == "circuit_open"


@pytest.mark.parametrize("style", [style for style in STYLES if style.runtime == "sync"], ids=str)
def test_the_callers_own_faults_do_not_open_it(rig, style):
    def broken():
        yield b"a"
        raise RuntimeError

    policy = rig.policy(
        client="circuit_breaker: {consecutive_failures: 1}, retry: {codes: [UNKNOWN, INTERNAL]}"
    )
    client = rig.client("sync", rig.server("sync", Script()), policy)
    if style.uploads:
        assert client.call(style, broken()).code is grpc.StatusCode.UNKNOWN
    try:
        error = client.call(style, serializer=lambda _: 1 / 0).error
    except grpc.RpcError as raised_at_once:
        error = raised_at_once
    assert error.code() is grpc.StatusCode.INTERNAL
    assert client.call(style).responses
