"""The circuit breaker.

    closed     ->  open       the failure rate or a run of failures reaches its threshold
    open       ->  half-open  a call arrives after the pause
    half-open  ->  closed     every probe succeeded
    half-open  ->  open       a probe failed

An operator may force it open or closed, and it then counts nothing until it is released, closed.
Each change starts a new generation, and only attempts let through in the present one count.
An attempt that is still running past `slow_call` counts as failed from that moment, once.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from enum import Enum
from typing import NamedTuple

from .._policy.schema import CircuitBreaker
from .dependency import Dependency
from .rolling_window import RollingWindow

_RAMP_START = 0.1
_SHORTEST_PROBE_LEASE = 1.0


class State(Enum):
    CLOSED = "closed"
    OPEN = "opened"
    HALF_OPEN = "half_opened"


class Transition(NamedTuple):
    state: State
    cause: str
    open_for: float | None = None
    is_observed: bool = False
    is_for_one_tenant: bool = False


OnChange = Callable[[Transition, float], object]  # Called under the breaker's lock, with the time.


class Breaker:
    def __init__(self, settings: CircuitBreaker, random: Callable[[], float]) -> None:
        self.settings = settings
        self.state = State.CLOSED
        self.is_forced = False
        self._random = random
        self._lock = threading.RLock()
        self._generation = 0
        # The generation while fully closed, so that admitting a healthy call takes no lock.
        self.free_pass: int | None = 0
        self._window = RollingWindow(settings.window)
        self._failures_in_a_row = 0
        self._changed_at = 0.0
        self._open_until = self._asked_at = 0.0
        self._longest_pause = 0.0
        self._probes: dict[Hashable, float] = {}  # With the time at which each loses its slot.
        self._slow_at: OrderedDict[Hashable, float] = OrderedDict()
        self._probes_passed = 0

    def configure(self, settings: CircuitBreaker) -> None:
        with self._lock:
            self.settings = settings
            self._window = self._window.resized(settings.window)
            self._probes_passed = min(self._probes_passed, settings.probes - 1)
            if not self.is_forced:
                longest_pause = settings.max_open_for or settings.open_for
                self._open_until = min(self._open_until, self._changed_at + longest_pause)

    def force(self, state: State | None, now: float) -> Transition | None:
        """None releases it."""
        with self._lock:
            if state is None and not self.is_forced:
                return None
            self.is_forced = state is not None
            self._open_until = math.inf if state is State.OPEN else now
            transition = self._change(state or State.CLOSED, "forced" if state else "released", now)
            if state is not State.OPEN:
                self._recover_fully()
            return transition

    def admit(self, holder: Hashable, now: float, on_change: OnChange) -> int | None:
        """The generation in which the attempt is let through, or None."""
        self.count_overdue(now, on_change)
        if (generation := self.free_pass) is not None:
            return generation
        with self._lock:
            if self.state is State.CLOSED:
                return self._admit_on_ramp(now)
            self._asked_at = now
            if self.state is State.OPEN:
                if now < self._open_until:
                    return None
                on_change(self._change(State.HALF_OPEN, "pause_over", now), now)
            return self._admit_probe(holder, now)

    def is_at_rest(self, now: float) -> bool:
        return self.state is State.CLOSED or self.deserted_for(now) > self.settings.window

    def deserted_for(self, now: float) -> float:
        """How long it has been ready for a probe, with no call coming to make one."""
        if self.state is State.CLOSED or self._probes:
            return 0.0
        return now - max(self._open_until, self._asked_at)

    def is_current(self, generation: int | None) -> bool:
        return generation == self._generation

    def is_probe(self, generation: int | None) -> bool:
        return self.state is State.HALF_OPEN and generation == self._generation

    def will_refuse_at(self, when: float) -> bool:
        return self.state is State.OPEN and when < self._open_until

    def pause_left(self, now: float) -> float | None:
        return self._open_until - now if self.will_refuse_at(now) and not self.is_forced else None

    def has_overdue(self, now: float) -> bool:
        if not self._slow_at:
            return False
        with self._lock:
            return next(iter(self._slow_at.values()), math.inf) <= now

    def time(self, holder: Hashable, generation: int, slow_at: float) -> None:
        with self._lock:
            if generation == self._generation:
                self._slow_at[holder] = slow_at

    def count_overdue(self, now: float, on_change: OnChange) -> None:
        """Whoever asks the breaker anything does this first, so it needs no timer."""
        if not self._slow_at:
            return
        with self._lock:
            while self.has_overdue(now):
                holder, slow_at = self._slow_at.popitem(last=False)
                self._probes.pop(holder, None)
                if (transition := self._count(Dependency.AT_FAULT, slow_at)) is not None:
                    on_change(transition, now)

    def settle_if_calm(self, holder: Hashable, generation: int | None, now: float) -> bool:
        """Counts a success that was not slow, unless there are failures about that make it matter."""
        window = self._window
        if generation != self.free_pass or window.marked or self._failures_in_a_row:
            return False
        if self._slow_at:
            with self._lock:
                self._slow_at.pop(holder, None)
        window.add(now)
        return True

    def settle(
        self,
        holder: Hashable,
        generation: int | None,
        dependency: Dependency,
        now: float,
        on_change: OnChange,
        was_timed: bool = False,
    ) -> None:
        self.count_overdue(now, on_change)
        with self._lock:
            self._probes.pop(holder, None)
            was_counted = self._slow_at.pop(holder, None) is None and was_timed
            if (
                generation == self._generation
                and not was_counted
                and (change := self._count(dependency, now))
            ):
                on_change(change, now)

    def _admit_on_ramp(self, now: float) -> int | None:
        ramp_for = self.settings.ramp_for
        if ramp_for is None or now >= self._changed_at + ramp_for:
            self._recover_fully()
            return self._generation
        share = _RAMP_START + (1 - _RAMP_START) * (now - self._changed_at) / ramp_for
        return self._generation if self._random() < share else None

    def _admit_probe(self, holder: Hashable, now: float) -> int | None:
        # A probe that hangs gives up its slot, though its answer still counts if it comes first.
        self._probes = {probe: ends for probe, ends in self._probes.items() if now < ends}
        if len(self._probes) + self._probes_passed >= self.settings.probes:
            return None
        self._probes[holder] = now + max(self.settings.open_for, _SHORTEST_PROBE_LEASE)
        return self._generation

    def _count(self, dependency: Dependency, now: float) -> Transition | None:
        if self.is_forced or dependency is Dependency.NOT_JUDGED:
            return None
        # A server that refuses is alive and protects itself. Opening would drop what it can still serve.
        failed = dependency is Dependency.AT_FAULT
        if self.state is State.HALF_OPEN:
            if dependency is Dependency.OVERLOADED:
                return None
            if failed:
                return self._open("probe_failed", now)
            self._probes_passed += 1
            has_recovered = self._probes_passed >= self.settings.probes
            return self._change(State.CLOSED, "probes_succeeded", now) if has_recovered else None
        self._window.add(now, 1, failed)
        self._failures_in_a_row = self._failures_in_a_row + 1 if failed else 0
        # A success too can be the call that brings the window up to `min_calls`.
        return self._open_if_due(now) if self._window.marked else None

    def _open_if_due(self, now: float) -> Transition | None:
        settings, window = self.settings, self._window
        if settings.consecutive_failures and self._failures_in_a_row >= settings.consecutive_failures:
            return self._open("consecutive_failures", now)
        rate = settings.failure_rate
        if rate and window.total >= settings.min_calls and window.marked / window.total >= rate:
            return self._open("failure_rate", now)
        return None

    def _open(self, cause: str, now: float) -> Transition:
        pause, ceiling = self.settings.open_for, self.settings.max_open_for
        if ceiling is not None and self._longest_pause:
            self._longest_pause = min(ceiling, 2 * self._longest_pause)
            shortest = max(pause, self._longest_pause / 2)
            pause = shortest + self._random() * (self._longest_pause - shortest)
        else:
            self._longest_pause = pause
        self._open_until = now + pause
        return self._change(State.OPEN, cause, now)._replace(open_for=pause)

    def _change(self, state: State, cause: str, now: float) -> Transition:
        self.free_pass = None
        self.state = state
        self._generation += 1
        self._changed_at = now
        self._window = RollingWindow(self.settings.window)
        self._failures_in_a_row = self._probes_passed = 0
        self._probes, self._slow_at = {}, OrderedDict()
        return Transition(state, cause)

    def _recover_fully(self) -> None:
        self._longest_pause = 0.0
        self.free_pass = self._generation
