"""A concurrency limit that waits for harm.

    watching  There is no limit. A method that is late, or whose backlog is growing (see `trend`), starts a
              test. It is then limited, together with any other that has been delayed as much.
    testing   The limit is below what the server can work on, so that latency shows its floor. While calls are
              still late, it is cut further. A method that this does not help is let go, and its next test
              comes twice as late. One that was late all at once has probably hung, so it is let go as soon as
              a call is in time, unless it is soon late again.
    holding   The limit is a little more than the calls being worked on, which is those in flight divided by
              their slowdown from the floor (Little's law). Before any large cut, and ever more rarely
              otherwise, the floor is tested again: latency alone cannot tell a queue from slower work.

Once few calls have been refused for a while, the limit goes.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from enum import Enum

from .trend import OpenCall, Sample, Trend
from .window import Window

_GAIN = 1.75  # Calls in flight for each one being worked on: enough that the server never runs dry.
_LEAST_GAIN = 1.1
_SHARE_OF_DEADLINE = 0.7  # The most that the gain may cost a call.
_TEST_DEPTH = 0.75  # Of the calls being worked on.
_DEEPER = 4
_LARGE_CUT = 0.7
_HELPED = 0.8
_WINDOWS_BETWEEN_TESTS = 8
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 600.0
_FEW_REFUSED = 0.1
_SHORTEST_CALM = 2.0
_SOON = 10  # Deadlines, or seconds if that is longer.
_SHORTEST_SILENCE = 0.5
_MAX_METHODS = 10_000


class State(Enum):
    WATCHING = "watching"
    TESTING = "testing"
    HOLDING = "holding"


class AdaptiveLimit:
    """Not thread-safe. A method is named by a pair of its name and whether it streams."""

    def __init__(self, lowest: int) -> None:
        self.lowest = lowest
        self.state = State.WATCHING
        self.limit = math.inf
        self.latency = 0.0  # Of the limited methods, lately.
        self.limited: dict[tuple[str, bool], Trend] = {}
        self.trends: dict[tuple[str, bool], Trend] = {}
        # The latency that each method on trial must get under, if the limit is to keep it.
        self._on_trial: dict[Trend, float] = {}
        self._left_alone_until: defaultdict[Trend, float] = defaultdict(float)
        self._presumed_hung: set[Trend] = set()
        self._distrusted_until: defaultdict[Trend, float] = defaultdict(float)
        self._window = Window(0.0)
        self._delay = self._floor = self._rate = self._heard_at = self._counting_since = 0.0
        self._offered = self._refused = self._refused_at = self._reviewed_at = 0.0
        self._is_far_off = False
        self._windows_to_test = self._test_interval = _WINDOWS_BETWEEN_TESTS

    @property
    def is_busy(self) -> bool:
        """There are enough calls in flight that the server does not stand idle."""
        return self.state is State.HOLDING and self._in_flight() >= self.limit / _GAIN

    def has_room(self, method: tuple[str, bool] | None) -> bool:
        if method is None or (trend := self.limited.get(method)) is None or self._in_flight() < self.limit:
            return True
        if trend in self._presumed_hung and trend.is_newest_overdue(self._reviewed_at):
            return True
        # Calls whose callers have gone may never end, so a few more always go in to see how things stand.
        watched = [trend] if self.state is State.TESTING else self.limited.values()
        return sum(len(each.open) - len(each.given_up) for each in watched) < self.lowest

    def start(self, holder: Hashable, method: tuple[str, bool], now: float) -> None:
        trend = self.trends.get(method)
        if trend is None:
            if len(self.trends) >= _MAX_METHODS:
                return
            trend = self.trends[method] = Trend(method[1], now)
        is_limited = method in self.limited
        trend.start(holder, self._in_flight() + 1 if is_limited else 0, now)
        self._offered += is_limited

    def note_refusal(self, now: float, weight: float = 1.0) -> None:
        self._offered += 1
        self._refused, self._refused_at = self._refused + weight, now
        # If calls that last hold every permit, no news will come to raise the limit.
        if self.limited and now - self._heard_at > max(_SHORTEST_SILENCE, 2 * self.latency):
            self._heard_at = now
            if not any(each.given_up for each in self.limited.values()):
                self._move(2 * self._in_flight(), now)

    def record(
        self, holder: Hashable, method: tuple[str, bool], sample: Sample | None, now: float, has_ended: bool
    ) -> None:
        """A call is heard of when its caller gives up, if that comes first, and when it ends."""
        trend = self.trends.get(method)
        if trend is None or (call := trend.open.get(holder)) is None:
            return
        is_news = holder not in trend.given_up
        if has_ended:
            trend.given_up.discard(holder)
            del trend.open[holder]
        else:
            trend.given_up.add(holder)
        if has_ended and (sample is not None or not is_news) and call[0] >= self._window.since:
            self._window.cleared_at.setdefault(trend, now)
        if not is_news:
            return
        trend.record(call, sample, now)
        if method in self.limited:
            self._heard_at = now
            if sample is not None and not sample.was_late and trend in self._presumed_hung:
                self._distrusted_until[trend] = now + _SOON * max(1.0, min(sample.allowed, _SOON))
                self._let_go([method], now)
            elif sample is not None:
                self._measure(trend, call, sample, now)
        elif trend.is_calm and trend.pause:
            trend.pause = self._left_alone_until[trend] = 0.0
        elif trend.is_late or trend.is_growing or (self.limited and self._shares_delay(trend)):
            self._start_trial(method, trend, now)
        if self.limited:
            self.review(now)

    def review(self, now: float) -> None:
        self._reviewed_at = now
        period = max(_SHORTEST_CALM, 2 * self.latency)
        if self.limited and now - self._counting_since >= period:
            if self._refused < _FEW_REFUSED * self._offered or now - self._refused_at >= period:
                self._let_go(list(self.limited), now)
            self._counting_since, self._offered, self._refused = now, 0, 0

    def _in_flight(self) -> int:
        return sum(len(trend.open) for trend in self.limited.values())

    def _shares_delay(self, trend: Trend) -> bool:
        """A queue delays all who wait in it alike, so a method that is delayed much less is in another."""
        return trend.is_late or trend.is_stalled or (trend.is_queueing and trend.delay >= self._delay / 2)

    def _start_trial(self, method: tuple[str, bool], trend: Trend, now: float) -> None:
        if now < self._left_alone_until[trend]:
            return
        if not self.limited:
            self._rate, self._floor, self._delay = 0.0, 0.0, trend.delay
            self._counting_since, self._offered, self._refused = now, 0, 0
            self._test_interval, self.latency = _WINDOWS_BETWEEN_TESTS, trend.quick
        work = self._rate * self._floor
        for name, each in self.trends.items():
            shows_it = name == method or (self._shares_delay(each) and now >= self._left_alone_until[each])
            if shows_it and name not in self.limited:
                self.limited[name] = each
                is_late = each.is_late or each.is_stalled
                self._on_trial[each] = math.inf if is_late else _HELPED * each.quick
                if is_late and not each.has_risen and now >= self._distrusted_until[each]:
                    self._presumed_hung.add(each)
                self._rate += each.rate
                work += each.rate * each.calm if each.rate else len(each.open) / _DEEPER
        self._heard_at = now
        self._test(min(work, self.limit), now)

    def _test(self, limit: float, now: float) -> None:
        self.state, self._is_far_off = State.TESTING, False
        self._move(limit, now)

    def _move(self, limit: float, now: float) -> None:
        self.limit, self._window = max(self.lowest, round(limit)), Window(now)

    def _measure(self, trend: Trend, call: OpenCall, sample: Sample, now: float) -> None:
        started_at, concurrency, _ = call
        window, latency = self._window, now - started_at
        # A call that went in over the limit tells of the old backlog, unless it was quick all the same, or
        # an earlier one had already got through.
        is_behind_backlog = (
            concurrency > self.limit
            and (sample.was_late or latency > 2 * trend.calm)
            and started_at < window.cleared_at.get(trend, math.inf)
        )
        if started_at < window.since or not concurrency or is_behind_backlog:
            return
        window.add(trend, latency, int(min(concurrency, self.limit)), sample)
        if window.is_conclusive(self.limit):
            self.latency = window.latency
            if self.state is State.TESTING:
                self._conclude(window, now)
            else:
                self._steer(window, now)

    def _conclude(self, window: Window, now: float) -> None:
        unhelped = [
            name
            for name, trend in self.limited.items()
            # One that is still not heard from, when others are, would only keep their permits.
            if (window.latency_of(trend) or (math.inf if trend.given_up and not window.is_late else 0.0))
            >= self._on_trial.get(trend, math.inf)
            and (trend in self._on_trial or window.latency_of(trend))
        ]
        if window.is_late and len(unhelped) == window.methods and self.limit > self.lowest:
            self._test(self.limit / _DEEPER, now)
            return
        for name, trend in self.limited.items():
            if name in unhelped:
                trend.is_work = not name[1]
                trend.pause = min(_LONGEST_PAUSE, 2 * trend.pause or _FIRST_PAUSE)
                self._left_alone_until[trend] = now + max(trend.pause, trend.quick)
            elif window.latency_of(trend):
                self._on_trial.pop(trend, None)
        if unhelped:
            self._let_go(unhelped, now)
            self._window = Window(now)  # They were in this reading, so the rest are measured again.
            return
        for trend in self.limited.values():
            trend.write_off_given_up()  # Newer calls have got past them, so they are in nobody's way.
        if window.latency > _HELPED * self._floor:
            self._test_interval *= 2
        self.state, self._floor, self._windows_to_test = State.HOLDING, window.latency, self._test_interval
        work = max(window.concurrency, self._rate * self._floor)
        self._rate = window.concurrency / window.latency
        self._move(self._limit_for(work, window), now)

    def _steer(self, window: Window, now: float) -> None:
        self._floor = min(self._floor, (self._floor + window.latency) / 2)
        self._rate = window.concurrency / window.latency
        work = min(window.concurrency, self._rate * self._floor)
        target = self._limit_for(work, window)
        self._windows_to_test -= 1
        was_far_off, self._is_far_off = self._is_far_off, target < _LARGE_CUT * window.concurrency
        if window.is_late or (was_far_off and self._is_far_off) or not self._windows_to_test:
            self._test(_TEST_DEPTH * work, now)
        elif self._is_far_off:
            self._move(self.limit, now)  # One window may be chance, and a test costs calls.
        elif target < window.concurrency:
            self._move((target + self.limit) / 2, now)
        else:
            self._move(max(target, self.limit), now)

    def _limit_for(self, work: float, window: Window) -> float:
        return max(_LEAST_GAIN, min(_GAIN, _SHARE_OF_DEADLINE * window.allowed / self._floor)) * work + 1

    def _let_go(self, methods: list[tuple[str, bool]], now: float) -> None:
        for method in methods:
            trend = self.limited.pop(method)
            self._on_trial.pop(trend, None)
            self._presumed_hung.discard(trend)
            trend.forget(now)
        if not self.limited:
            self.state, self.limit = State.WATCHING, math.inf
