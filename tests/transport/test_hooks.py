"""Classifiers and listeners."""

import queue

import grpc
import pytest

from resilience_grpc import BreakerChanged, PolicyReloaded, Resilience, SheddingChanged, testing
from tests.support.clients import STYLES
from tests.support.rig import QUICK
from tests.support.servers import PATIENCE, Act, Script, eventually, unavailable

Code = grpc.StatusCode
CLASSIFIED = (
    f"classifier: quota, retry: {{max_attempts: 2, {QUICK}}}, circuit_breaker: {{consecutive_failures: 1}}"
)
QUOTA = Act(code=Code.FAILED_PRECONDITION, details="quota", trailers=(("why", "quota"),))


def broken(error):
    raise RuntimeError


@pytest.mark.parametrize("style", STYLES, ids=str)
def test_a_classifier_sees_the_error_and_can_have_it_retried(rig, style):
    script, policy = Script(QUOTA, Act()), rig.policy(client=f"classifier: quota, retry: {{{QUICK}}}")

    @policy.classifier("quota")
    def quota(error):
        return (
            "retry"
            if (error.details(), dict(iter(error.trailing_metadata()))["why"]) == ("quota", "quota")
            else None
        )

    assert rig.client(style.runtime, rig.server("sync", script), policy).call(style).responses


@pytest.mark.parametrize(
    ("act", "classifier", "state"),
    [
        (QUOTA, lambda error: "failure", "open"),
        (unavailable(), lambda error: "answer", "closed"),
        (QUOTA, lambda error: None, "closed"),
        (QUOTA, lambda error: "nonsense", "closed"),
        (QUOTA, broken, "closed"),
        (unavailable(), broken, "open"),
    ],
)
def test_its_ruling_or_else_the_usual_verdict_reaches_the_breaker(rig, runtime, act, classifier, state):
    script, policy = Script(act), rig.policy(client=CLASSIFIED)
    policy.classifier("quota")(classifier)
    assert rig.client(runtime, rig.server("sync", script), policy).call().code is act.code
    assert (policy.snapshot().methods[0].breaker.state, len(script.visits)) == (state, 1)


def test_it_cannot_make_a_call_run_twice_that_must_not(rig, runtime):
    script, policy = (
        Script(QUOTA),
        rig.policy(client=f"idempotent: false, classifier: quota, retry: {{{QUICK}}}"),
    )
    policy.classifier("quota")(lambda error: "retry")
    rig.client(runtime, rig.server("sync", script), policy).call()
    assert len(script.visits) == 1


def test_it_sees_a_commands_exception_and_an_injected_fault(rig):
    policy, seen = rig.policy(client=f"classifier: quota, retry: {{max_attempts: 2, {QUICK}}}"), []
    policy.classifier("quota")(lambda error: seen.append(error) or "retry")
    look_up = policy.command("test.Ledger/Get")(lambda: {}["key"])
    with pytest.raises(KeyError), testing.inject(policy, "test.Ledger", Code.ABORTED, times=1):
        look_up()
    assert seen[0].code() is Code.ABORTED and isinstance(seen[1], KeyError)


def test_listeners_hear_of_a_breaker_in_order_though_others_hang_or_raise(rig):
    policy = rig.policy(client="circuit_breaker: {consecutive_failures: 1, probes: 1}")
    gate, events, awaited = rig.gate(), queue.SimpleQueue(), queue.SimpleQueue()
    for listener in (lambda event: gate.wait(), broken, events.put):
        policy.listener(listener)

    @policy.listener
    async def on_event(event):
        awaited.put(event)

    client = rig.client("sync", rig.server("sync", Script(unavailable(), Act())), policy, target="eu")
    client.call()
    testing.advance_clock(60)
    assert client.call().responses
    heard = [events.get(timeout=PATIENCE) for _ in range(3)]
    assert [each.state for each in heard] == ["open", "half_open", "closed"]
    assert isinstance(heard[0], BreakerChanged) and (heard[0].name, heard[0].target) == (
        "test.Echo/unary_unary",
        "eu",
    )
    assert awaited.get(timeout=PATIENCE) == heard[0]


def test_shedding_is_announced_once_when_it_starts_and_once_when_it_stops(rig):
    script, events = Script(Act(hold=rig.gate())), []
    policy = rig.policy("server: {load_shedding: {limit: 1, max_wait: 1ms}}")
    policy.listener(events.append)
    client = rig.client("sync", rig.server("sync", script, policy))
    client.start()
    script.held()
    assert {client.call().code for _ in range(3)} == {Code.RESOURCE_EXHAUSTED}
    eventually(lambda: len(events) == 2)
    assert events == [SheddingChanged(is_shedding=True), SheddingChanged(is_shedding=False)]


def test_reloads_are_announced(tmp_path, monkeypatch):
    path, events = tmp_path / "policy.yaml", queue.SimpleQueue()
    path.write_text("version: 1")
    with Resilience.from_file(path, watch=True) as resilience:
        resilience.listener(events.put)
        path.write_text("version: 1\nclient: {defaults: {timeout: soon}}")
        assert "timeout" in events.get(timeout=PATIENCE).error
        path.write_text("version: 1\nclient: {defaults: {timeout: 1s}}")
        assert events.get(timeout=PATIENCE) == PolicyReloaded(error=None)
