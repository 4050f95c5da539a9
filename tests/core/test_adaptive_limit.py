"""Each rule of the adaptive limit alone, with no queue in front of it."""

import itertools
from collections import deque
from typing import NamedTuple

import pytest

from tests.support.core import AdaptiveLimit, Sample

METHOD = ("test.Echo/unary_unary", False)
FLOOD = 10_000
WORK = 0.1


class Change(NamedTuple):
    at: float
    state: str
    limit: float


class Server:
    """It works on `slots` calls at once, in order. Its callers keep `demand` in flight, if they may."""

    def __init__(self, allowed=1.0, slots=40, step=0.001):
        self.allowed, self.slots, self.work, self.step = allowed, slots, WORK, step
        self.limit, self.now = AdaptiveLimit(1), 0.0
        self._holders, self._queued, self._running = itertools.count(), deque(), deque()

    def run(self, seconds, demand, refused=1.0, until=None):
        """The changes of state or limit. Of the calls that find no room, a share is `refused`."""
        changes, ends_at, before = [], self.now + seconds, (self.limit.state.value, self.limit.limit)
        while self.now < ends_at and self.limit.state.value != until:
            self.now += self.step
            while self._running and self._running[0][0] <= self.now:
                self._end(*self._running.popleft()[1:])
            if len(self._queued) + len(self._running) < demand:
                self._offer(refused)
            while self._queued and len(self._running) < self.slots:
                self._running.append((self.now + self.work, *self._queued.popleft()))
            if (after := (self.limit.state.value, self.limit.limit)) != before:
                changes.append(Change(self.now, *(before := after)))
        return changes

    def _offer(self, refused):
        if self.limit.has_room(METHOD):
            self._queued.append((holder := next(self._holders), self.now))
            self.limit.start(holder, METHOD, self.now)
        else:
            self.limit.note_refusal(self.now, refused)

    def _end(self, holder, started_at):
        sample = Sample(self.allowed, self.now - started_at > self.allowed)
        self.limit.record(holder, METHOD, sample, self.now, has_ended=True)


def calm(**options):
    server = Server(**options)
    assert server.run(2, demand=server.slots) == []
    return server


def holding(**options):
    """After a second test, because the first one's floor still has some of the queue in it."""
    server = calm(**options)
    for state in ("holding", "testing", "holding"):
        server.run(20, FLOOD, until=state)
    server.run(2, FLOOD)
    assert server.limit.state.value == "holding"
    return server


def states_in(changes):
    return [state for state, _ in itertools.groupby(change.state for change in changes)]


@pytest.mark.parametrize(("allowed", "gain"), [(1.0, 1.75), (0.2, 1.4), (0.15, 1.1)])
def test_it_holds_at_a_gain_over_the_work_that_costs_calls_at_most_most_of_their_time(allowed, gain):
    assert holding(allowed=allowed).limit.limit == pytest.approx(gain * 40 + 1, abs=1)


def test_the_floor_is_tested_again_below_the_work_and_ever_more_rarely():
    server = holding()
    since, tests = server.now - 2, [change for change in server.run(60, FLOOD) if change.state == "testing"]
    assert [change.limit for change in tests] == pytest.approx([30, 30], abs=1)
    # A window takes about half a second here, and there are 32 and then 64 of them.
    assert [tests[0].at - since, tests[1].at - tests[0].at] == pytest.approx([17, 34], rel=0.15)


@pytest.mark.parametrize(("slots", "is_tested"), [(30, False), (24, True)])
def test_a_small_cut_is_made_at_once_and_a_large_one_only_after_a_test(slots, is_tested):
    server = holding()
    server.slots = slots
    assert ("testing" in states_in(server.run(3, FLOOD))) is is_tested
    assert server.limit.limit == pytest.approx(1.75 * slots + 1, abs=3)


@pytest.mark.parametrize(("work", "next_state"), [(0.7, "holding"), (0.9, "watching")])
def test_a_first_test_must_take_a_fifth_off_the_latency(work, next_state):
    server = calm(allowed=4.0)
    server.run(20, FLOOD, until="testing")
    server.work = work * server.limit.latency
    assert states_in(server.run(100, FLOOD, until=next_state)) == [next_state]


@pytest.mark.parametrize(("refused", "state"), [(0.1, "watching"), (0.25, "holding")])
def test_it_goes_once_fewer_than_a_tenth_of_calls_are_refused(refused, state):
    server = holding()
    server.run(5, FLOOD, refused, until="watching")  # Three calls in five find no room.
    assert server.limit.state.value == state


def test_it_goes_two_to_four_seconds_after_the_last_refusal():
    for lead in (0.3, 0.9, 1.5):
        server = holding()
        server.run(lead, FLOOD)
        since = server.now
        assert 2 <= server.run(9, demand=40, until="watching")[-1].at - since <= 4.1


def test_the_limit_doubles_when_calls_that_last_keep_all_news_away():
    server = holding()
    server.work, limit, since = 3600, server.limit.limit, server.now
    doubled = next(change for change in server.run(1, FLOOD) if change.limit > 1.5 * limit)
    assert doubled.limit == pytest.approx(2 * limit, abs=2) and doubled.at - since == pytest.approx(
        0.6, abs=0.05
    )


def hung(**options):
    server = calm(**options)
    server.work, server.slots = 1.1 * server.allowed, FLOOD
    return server


def test_a_test_is_cut_to_a_quarter_while_calls_stay_late_and_then_taken_back():
    server = hung(slots=64)
    server.run(9, demand=64, until="testing")
    first = server.limit.limit
    limits = [change.limit for change in server.run(30, FLOOD, until="watching")]
    assert first > 16 and [limit for limit in limits if limit < first][:1] == [round(first / 4)]
    assert limits[-2:] == [1, float("inf")]


def test_a_method_that_no_limit_helps_is_left_alone_for_twice_as_long_each_time_up_to_ten_minutes():
    server, pauses = hung(slots=2, step=0.05), []
    for _ in range(10):
        since = server.now
        server.run(3000, demand=12, until="testing")
        pauses.append(server.now - since)
        server.run(60, demand=12, until="watching")
    assert pauses[1:] == pytest.approx([5, 10, 20, 40, 80, 160, 320, 600, 600], abs=1.5)


@pytest.mark.parametrize(("respite", "next_state"), [(3, "holding"), (12, "watching")])
def test_a_method_that_hung_is_let_go_with_its_first_answer_unless_it_hung_a_moment_ago(respite, next_state):
    server = calm()

    def hang_and_recover():
        server.work, server.slots = 1.1, FLOOD
        server.run(9, demand=40, until="testing")
        server.work = WORK
        return next(state for state in states_in(server.run(3, demand=80)) if state != "testing")

    assert hang_and_recover() == "watching"
    server.run(respite - 2, demand=40)
    assert hang_and_recover() == next_state


def test_a_hung_method_over_its_limit_is_let_in_again_once_its_newest_call_is_overdue():
    server = hung()
    server.run(9, demand=40, until="testing")
    server.run(0.1, FLOOD)
    assert not server.limit.has_room(METHOD)
    server.limit.review(server.now + 4 * WORK)
    assert server.limit.has_room(METHOD)


def test_the_pauses_start_afresh_once_the_method_has_been_calm():
    server = hung(slots=2, step=0.05)

    def next_pause():
        server.work = 1.1
        server.run(99, demand=12, until="testing")
        server.run(60, demand=12, until="watching")
        since = server.now
        server.run(99, demand=12, until="testing")
        pause = server.now - since
        server.run(60, demand=12, until="watching")
        return pause

    first = next_pause()
    server.work = WORK
    server.run(30, demand=2)
    assert next_pause() == pytest.approx(first, abs=1.5)


def test_a_method_that_a_test_has_helped_stays_limited_when_its_work_becomes_slower():
    server = calm(allowed=4.0)
    server.run(20, FLOOD, until="holding")
    while server.work < 2:  # Longer than the latency that began the first test.
        server.work *= 1.2
        assert "watching" not in states_in(server.run(10, FLOOD))
    assert "watching" not in states_in(server.run(30, FLOOD))


def test_a_call_that_outlives_its_caller_counts_once():
    limit = AdaptiveLimit(1)
    for holder in range(5):
        limit.start(holder, METHOD, 0.0)
    for has_ended, holder in itertools.product([False, True, True], range(5)):
        limit.record(holder, METHOD, Sample(1.0, True), 1.0, has_ended)
    assert not limit.trends[METHOD].is_stalled and not limit.trends[METHOD].open


def test_it_follows_at_most_ten_thousand_methods():
    limit = AdaptiveLimit(1)
    for number in range(10_001):
        limit.start(number, (f"test.Echo/m{number}", False), 0.0)
    assert len(limit.trends) == 10_000
