"""The circuit breaker.

    closed     ->  open       the failure rate or a run of failures reaches its threshold
    open       ->  half-open  a call arrives after the pause
    half-open  ->  closed     every probe succeeded
    half-open  ->  open       a probe failed

An operator may force it open or closed, and it then counts nothing until it is released, closed.
Each change starts a new generation, and only permits of the present one count.
"""

import math
import threading
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from .._policy.schema import CircuitBreaker
from .rolling_window import RollingWindow

_RAMP_START = 0.1
_SHORTEST_PROBE_LEASE = 1.0


class State(Enum):
    CLOSED = "closed"
    OPEN = "opened"
    HALF_OPEN = "half_opened"


class Verdict(Enum):
    SUCCESS = "success"
    FAILURE = "failure"
    IGNORED = "ignored"


class Transition(NamedTuple):
    state: State
    cause: str
    open_for: float | None = None
    is_observed: bool = False


class Permit:
    __slots__ = ("generation", "is_probe", "transition")

    def __init__(self, generation: int, is_probe: bool = False, transition: Transition | None = None) -> None:
        self.generation = generation
        self.is_probe = is_probe
        self.transition = transition  # The change that admitting this call caused.


class Breaker:
    def __init__(self, settings: CircuitBreaker, random: Callable[[], float]) -> None:
        self.settings = settings
        self.state = State.CLOSED
        self.is_forced = False
        self._random = random
        self._lock = threading.Lock()
        self._generation = 0
        # Shared by all calls while fully closed, so that admitting a healthy call takes no lock.
        self.free_pass: Permit | None = Permit(0)
        self._window = RollingWindow(settings.window)
        self._failures_in_a_row = 0
        self._changed_at = 0.0
        self._open_until = 0.0
        self._longest_pause = 0.0
        self._probe_leases: dict[Permit, float] = {}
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

    def admit(self, now: float) -> Permit | None:
        if (permit := self.free_pass) is not None:
            return permit
        with self._lock:
            if self.state is State.CLOSED:
                return self._admit_on_ramp(now)
            transition = None
            if self.state is State.OPEN:
                if now < self._open_until:
                    return None
                transition = self._change(State.HALF_OPEN, "pause_over", now)
            return self._admit_probe(now, transition)

    def is_current(self, permit: Permit) -> bool:
        return permit.generation == self._generation

    def will_refuse_at(self, when: float) -> bool:
        return self.state is State.OPEN and when < self._open_until

    def settle_if_calm(self, permit: Permit, now: float) -> bool:
        """Counts a success with no lock, unless there are failures about that make it matter."""
        window = self._window
        if permit is not self.free_pass or window.marked or self._failures_in_a_row:
            return False
        window.add(now, 1, 0)
        return True

    def settle(self, permit: Permit, verdict: Verdict, now: float) -> Transition | None:
        with self._lock:
            if permit.generation != self._generation or self.is_forced:
                return None
            if permit.is_probe:
                return self._settle_probe(permit, verdict, now)
            if verdict is Verdict.SUCCESS:
                self._window.add(now, 1, 0)
                self._failures_in_a_row = 0
                # A success can be the call that brings the window up to `min_calls`.
                return self._open_if_due(now) if self._window.marked else None
            if verdict is Verdict.FAILURE:
                self._window.add(now, 1, 1)
                self._failures_in_a_row += 1
                return self._open_if_due(now)
            return None

    def _admit_on_ramp(self, now: float) -> Permit | None:
        ramp_for = self.settings.ramp_for
        if ramp_for is None or now >= self._changed_at + ramp_for:
            self._recover_fully()
            return self.free_pass
        share = _RAMP_START + (1 - _RAMP_START) * (now - self._changed_at) / ramp_for
        return Permit(self._generation) if self._random() < share else None

    def _admit_probe(self, now: float, transition: Transition | None) -> Permit | None:
        # A probe that hangs gives up its slot, though its answer still counts if it comes first.
        self._probe_leases = {probe: ends for probe, ends in self._probe_leases.items() if now < ends}
        if len(self._probe_leases) + self._probes_passed >= self.settings.probes:
            return None
        permit = Permit(self._generation, True, transition)
        self._probe_leases[permit] = now + max(self.settings.open_for, _SHORTEST_PROBE_LEASE)
        return permit

    def _settle_probe(self, permit: Permit, verdict: Verdict, now: float) -> Transition | None:
        self._probe_leases.pop(permit, None)
        if verdict is Verdict.FAILURE:
            return self._open("probe_failed", now)
        if verdict is Verdict.SUCCESS:
            self._probes_passed += 1
            if self._probes_passed >= self.settings.probes:
                return self._change(State.CLOSED, "probes_succeeded", now)
        return None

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
        self._probe_leases = {}
        return Transition(state, cause)

    def _recover_fully(self) -> None:
        self._longest_pause = 0.0
        self.free_pass = Permit(self._generation)
