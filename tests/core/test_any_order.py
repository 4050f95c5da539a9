"""What must hold of a mechanism under any order of events."""

import math

from hypothesis import given
from hypothesis import strategies as st

from resilience_grpc._mechanisms.breaker import Breaker, State, Verdict
from resilience_grpc._mechanisms.budget import Budget
from resilience_grpc._mechanisms.health import Health
from resilience_grpc._mechanisms.shedder import Shedder
from resilience_grpc._policy.schema import CircuitBreaker, HealthCheck, LoadShedding, RetryBudget
from resilience_grpc._policy.values import Priority

PAUSES = st.sampled_from([0, 0, 0.01, 0.3, 2, 7])
LEGAL = {
    (State.CLOSED, State.OPEN),
    (State.OPEN, State.HALF_OPEN),
    (State.HALF_OPEN, State.OPEN),
    (State.HALF_OPEN, State.CLOSED),
}


def steps(*actions):
    return st.lists(
        st.tuples(PAUSES, st.sampled_from(actions), st.integers(0, 50)), min_size=30, max_size=120
    )


@given(st.integers(1, 3), steps("admit", "admit", *Verdict))
def test_a_breaker_moves_only_as_it_may_and_can_always_recover(probes, events):
    breaker = Breaker(CircuitBreaker.model_construct(consecutive_failures=2, probes=probes), lambda: 0.5)
    now, opened_at, permits = 0.0, -math.inf, []
    for pause, action, choice in events:
        now, before = now + pause, breaker.state
        if action == "admit":
            if (permit := breaker.admit(now)) is not None:
                assert now >= opened_at + 5 - 1e-9
                permits.append((permit, now))
            fresh = [
                each for each, at in permits if each.is_probe and breaker.is_current(each) and now < at + 5
            ]
            assert len(fresh) <= probes
        elif permits:
            permit, _ = permits.pop(choice % len(permits))
            is_stale = not breaker.is_current(permit)
            assert breaker.settle(permit, action, now) is None or not is_stale
        if breaker.state is not before:
            assert (before, breaker.state) in LEGAL
            opened_at = now if breaker.state is State.OPEN else opened_at
    for _ in range(probes):
        breaker.settle(breaker.admit(now + 20), Verdict.SUCCESS, now + 20)
    assert breaker.state is State.CLOSED


@given(st.sampled_from([0, 0.1, 0.5]), steps("call", "retry"))
def test_retries_never_outrun_their_budget(ratio, events):
    budget = Budget(RetryBudget.model_construct(ratio=ratio, min_per_second=0.2))
    now, calls, retries = 0.0, [], []
    for pause, action, repeats in events:
        now += pause
        for _ in range(repeats % 8):
            if action == "call":
                budget.deposit(now)
                calls.append(now)
            elif budget.withdraw(now):
                retries.append(now)
                # The window rolls a second at a time, so it holds between nine and ten of them.
                assert sum(at > now - 9 for at in retries) <= ratio * sum(at > now - 10 for at in calls) + 2
    assert budget.withdraw(now + 11)


@given(steps(*Priority, "finish", "finish", "give_up", "resize"))
def test_a_shedder_accounts_for_every_permit_and_keeps_to_its_bounds(events):
    def settings(limit):
        return LoadShedding.model_construct(limit=limit, min_limit=2, max_limit=4, max_queue=3)

    shedder, now, held, tickets = Shedder(settings("adaptive")), 0.0, 0, []
    for pause, action, choice in events:
        now += pause
        if isinstance(action, Priority):
            answer = shedder.acquire(action, 1.0, now)
            held += answer is True
            assert answer is not True or shedder.in_flight <= shedder.limit
            tickets += [] if isinstance(answer, bool) else [answer]
        elif action == "finish" and held:
            held -= 1
            shedder.release(now, ("m", choice / 10, held + 1, choice % 5 > 0, choice % 7 == 0))
        elif action == "give_up" and tickets:
            held += shedder.redeem(tickets.pop(choice % len(tickets)), now)
        elif action == "resize":
            shedder.configure(settings((2, 4, "adaptive")[choice % 3]))
        assert shedder.in_flight == held + sum(ticket.granted is True for ticket in tickets)
        assert shedder.waiting == sum(ticket.granted is None for ticket in tickets) <= 3
        assert 2 <= shedder.limit <= 4 and (not shedder.waiting or shedder.in_flight >= shedder.limit)


@given(st.lists(st.booleans(), max_size=40))
def test_health_changes_only_after_a_run_of_probes(answers):
    health, is_down = Health(HealthCheck.model_construct()), False
    for count, answer in enumerate(answers, 1):
        health.record(answer, now := 10.0 * count)
        recent = answers[:count]
        is_down = recent[-2:] != [True] * 2 if is_down else recent[-3:] == [False] * 3
        assert (now < health.down_until) == is_down
    assert health.down_until <= 10 * len(answers) + 30
