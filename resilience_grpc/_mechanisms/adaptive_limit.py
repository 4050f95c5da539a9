"""A concurrency limit that finds itself.

    limit = 1.5 x (work + 1), where work = concurrency / slowdown

`work` is how many calls are being worked on and not waiting (Little's law). Below capacity the slowdown is 1,
so the limit grows by half each window. At capacity it settles at 1.5 times what the server can work on.

The slowdown is only as good as its baseline, and latency alone cannot tell a queue from work that has
become slower. So the limit is never cut far on latency alone. It *probes*: it halves the concurrency for
one window. If the latency falls as much, that was a queue; what does not fall is the baseline. A server that
stays at its limit probes now and then, which keeps the baseline true however long the overload lasts.

The limit starts high, and a server that keeps up is left alone however slow it is: the first cut needs a
backlog that grows, or callers who time out. The limit grows only while calls are held back by it.
"""

import math
from typing import NamedTuple

from .latency_gauge import LatencyGauge, Reading, Sample

_INITIAL_LIMIT = 1000
_GAIN = 1.5
_CLEARLY = 1.2  # A ratio that noise does not explain.
_MOSTLY = 0.5
_LARGEST_UNPROBED_CUT = 0.75
_SURGE = 3
_BACKLOG_NOISE = 8

_FEWEST_SAMPLES = 10
_MOST_SAMPLES = 100
_MOST_PROBE_SAMPLES = 40
_CALM_READING_SECONDS = 0.02  # A reading costs as much as several quick calls' bookkeeping.
_PRECISION = 0.05
_PROBE_PRECISION = 0.08

_PROBE_EVERY_SECONDS = 5.0
_PROBE_EVERY_WINDOWS = 25  # A probe costs about half a window of throughput.
_PROBE_DEPTH = 0.75  # Of the work: low enough to leave no queue, even if the baseline is somewhat high.
_QUEUE_REMAINS = 1.6  # Halving cut the latency by this factor, so there may be more to cut.
_FEW_LATE = 0.1
_LATE_RUN = 3
_SHORTEST_SILENCE = 0.5
_SILENCE_IN_LATENCIES = 4


class _Load(NamedTuple):
    in_flight: int
    is_saturated: bool  # Most calls were held back by the limit.
    now: float


class _Probe(NamedTuple):
    previous: Reading
    limit_before: float
    was_steady: bool  # The first reading was taken at the limit, and not while a backlog built.
    saw_stall: bool = False


class AdaptiveLimit:
    """Not thread-safe. The owner adds to `held_back` for each call that has to wait or is refused."""

    def __init__(self, lowest: int, highest: int) -> None:
        self.gauge = LatencyGauge()
        self.held_back = 0
        self._lowest, self._highest = lowest, highest
        self._probe: _Probe | None = None
        self._samples_to_skip = self._late_in_a_row = 0
        self._cut_at = self._read_at = -math.inf
        self._heard_at, self._last_latency = math.inf, 0.0
        self._next_reading_at = _FEWEST_SAMPLES // 2
        self._probed_at = -math.inf
        self._windows_since_probe = _PROBE_EVERY_WINDOWS
        self._peak_since_probe = 0.0
        self._last_healthy_limit = 0.0
        self._onset: tuple[int, float] | None = None  # Calls in flight and work, when latency became high.
        self._set(_INITIAL_LIMIT)

    @property
    def may_be_causing_a_queue(self) -> bool:
        """A probe makes a queue of its own. But once callers keep timing out, the overload is real."""
        return self._probe is not None and self._late_in_a_row < _LATE_RUN

    def set_bounds(self, lowest: int, highest: int) -> None:
        self._lowest, self._highest = lowest, highest
        self._set(self._exact)

    def widen_if_stuck(self, in_flight: int, now: float) -> None:
        """If calls that last hold every permit, no sample will come to raise the limit."""
        if now >= self._heard_at + max(_SHORTEST_SILENCE, _SILENCE_IN_LATENCIES * self._last_latency):
            self._heard_at, self._samples_to_skip = now, 0
            self._probe = self._onset = None
            self._set(_target(in_flight))

    def record(self, sample: Sample, in_flight: int, now: float) -> None:
        _, latency, _, _, was_late = sample
        self._heard_at, self._last_latency = now, latency
        if was_late:
            self._late_in_a_row += 1
        elif self._probe is None or self._late_in_a_row < _LATE_RUN:  # A full run stands for the whole probe.
            self._late_in_a_row = 0
        if self._samples_to_skip:
            self._samples_to_skip -= 1
            self.held_back = 0
            return
        gauge = self.gauge
        if self._probe is not None and now - latency < self._cut_at:
            return
        if not gauge.add(sample) or gauge.count < self._next_reading_at:
            return
        if now < self._read_at + _CALM_READING_SECONDS and not (self.held_back or was_late):
            return
        reading, self._read_at = gauge.read(), now
        if not self._is_conclusive(reading):
            self._next_reading_at = gauge.count + max(_FEWEST_SAMPLES, gauge.count // 4)
            return
        load = _Load(in_flight, self.held_back > _MOSTLY * gauge.count, now)
        gauge.end_window(reading)
        if self._probe is None:
            self._steer(reading, load)
        else:
            self._conclude(self._probe, reading, load)
        self.held_back = 0
        # At a very low limit samples come slowly, and waiting for many would prolong it.
        self._next_reading_at = min(_FEWEST_SAMPLES, 3 * self.limit)

    def _is_conclusive(self, reading: Reading) -> bool:
        count = self.gauge.count
        is_unchecked = self._probe is None and not self.held_back
        if reading.late_share > _MOSTLY or (is_unchecked and reading.is_slower_than(_GAIN * _CLEARLY)):
            return True  # Waiting for precision would let a backlog build.
        if count < reading.concurrency:
            return False  # Until every call in flight is replaced, the effect of the last change is not in.
        if self._probe is not None:
            return reading.error <= _PROBE_PRECISION * reading.slowdown or count >= _MOST_PROBE_SAMPLES
        is_climbing = self.held_back > 0 and reading.slowdown + reading.error < _CLEARLY
        return is_climbing or reading.error <= _PRECISION * reading.slowdown or count >= _MOST_SAMPLES

    def _steer(self, reading: Reading, load: _Load) -> None:
        self._windows_since_probe += 1
        if reading.slowdown + 2 * reading.error < 1:
            self.gauge.rebase(reading.slowdown + 2 * reading.error)
        target = _target(reading.work)
        probe = _Probe(reading, self._exact, load.is_saturated)
        if self._is_falling_behind(reading, load):
            self._cut(reading.concurrency / 2, probe, load)
        elif load.is_saturated and self._baseline_is_in_doubt(reading, load.now):
            self._cut(min(reading.concurrency / 2, _PROBE_DEPTH * reading.work), probe, load)
        else:
            if reading.slowdown < _GAIN and reading.late_share < _FEW_LATE:
                self._last_healthy_limit = target
            if self.held_back and reading.slowdown < _CLEARLY:
                self._set(max(_target(reading.peak_concurrency / max(1.0, reading.slowdown)), self._exact))
            elif load.is_saturated or (self.held_back and target > self._exact):
                self._set((target + self._exact) / 2)
            if load.is_saturated:
                self._peak_since_probe = max(self._peak_since_probe, min(target, self._exact))

    def _is_falling_behind(self, reading: Reading, load: _Load) -> bool:
        backlog = min(self.limit, max(reading.concurrency, load.in_flight))
        if _target(reading.work) >= _LARGEST_UNPROBED_CUT * backlog:
            self._onset = None
            return False
        if reading.late_share > _MOSTLY:
            return True
        if not reading.is_slower_than(_GAIN):
            return False
        # Work that has only become slower raises the calls in flight by its slowdown, and no more.
        surge = max(_SURGE, _GAIN * reading.slowdown) * reading.concurrency + _BACKLOG_NOISE
        if load.is_saturated or load.in_flight > surge:
            return True
        # While more calls in flight still get more done, their number is no backlog.
        if self._onset is None or load.in_flight < self._onset[0] or reading.work > _CLEARLY * self._onset[1]:
            self._onset = (load.in_flight, reading.work)
        return load.in_flight > _GAIN * self._onset[0] + _BACKLOG_NOISE

    def _baseline_is_in_doubt(self, reading: Reading, now: float) -> bool:
        if _target(reading.work) < _LARGEST_UNPROBED_CUT * self._peak_since_probe:
            return True
        is_old = (
            now >= self._probed_at + _PROBE_EVERY_SECONDS
            and self._windows_since_probe >= _PROBE_EVERY_WINDOWS
        )
        # While the limit is still climbing there is no queue to measure.
        return is_old and reading.slowdown >= _CLEARLY

    def _cut(self, limit: float, probe: _Probe, load: _Load) -> None:
        self._probe = probe._replace(saw_stall=probe.saw_stall or probe.previous.late_share == 1)
        self._set(min(limit, self._exact / 2))
        self._cut_at = load.now
        # Those admitted before tell of the old limit, and the first to finish after are the quickest.
        self._samples_to_skip = load.in_flight + self.limit // 2

    def _conclude(self, probe: _Probe, reading: Reading, load: _Load) -> None:
        relief = max(1.0, probe.previous.slowdown / reading.slowdown)
        # Deadlines cap the latencies that can be seen, and with them the relief.
        found_floor = relief < _QUEUE_REMAINS and probe.previous.late_share < _FEW_LATE
        beats_baseline = (reading.slowdown + reading.error) * _CLEARLY < 1
        target = _target(reading.work)
        may_go_on = not found_floor and load.is_saturated and self.limit > self._lowest
        if reading.late_share > _MOSTLY or (may_go_on and (beats_baseline or target < self.limit)):
            self._cut(reading.concurrency / 2, probe._replace(previous=reading), load)
            return

        if found_floor or reading.slowdown < 1 or self.limit == self._lowest:
            self.gauge.rebase(reading.slowdown)
            target = _target(max(reading.concurrency, probe.previous.concurrency / relief))
        if not self.held_back:
            target = max(target, probe.limit_before)  # The backlog went by itself.
        elif probe.saw_stall:
            target = max(target, self._last_healthy_limit)  # A stall says nothing of capacity.
        self._set(target)
        self._probe = self._onset = None
        self._peak_since_probe = 0.0
        if probe.was_steady:
            self._probed_at, self._windows_since_probe = load.now, 0

    def _set(self, limit: float) -> None:
        self._exact = min(self._highest, max(self._lowest, limit))
        self.limit = round(self._exact)


def _target(work: float) -> float:
    return _GAIN * (work + 1)
