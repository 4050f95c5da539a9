"""The library's limit beside Gradient2 and Vegas, behind the same queue, on the tests' virtual server.

The two follow the formulas of Netflix's concurrency-limits, from its initial limit of 20 but with a floor
of 1, since its floor of 20 is above some of these capacities. All three are given the same samples.
"""

import math
from collections.abc import Callable

from resilience_grpc._mechanisms.adaptive_limit import AdaptiveLimit
from resilience_grpc._mechanisms.latency_gauge import Sample
from tests.support.overload import Model, latency, served, share_served

from ..harness.report import header, row

SERVERS = ((3, 0.015), (50, 0.25))
SPREAD = 0.3


class Windowed(AdaptiveLimit):
    """Calls `update` with the mean latency of each window of at least 10 calls and one round trip."""

    def __init__(self) -> None:
        super().__init__(1, 1000)
        self._set(20)
        self._latencies: list[float] = []
        self._began = 0.0

    def record(self, sample: Sample, in_flight: int, now: float) -> None:
        self._latencies.append(latency := sample[1])
        if len(self._latencies) >= 10 and now - self._began >= latency:
            limit = self.update(sum(self._latencies) / len(self._latencies))
            if in_flight * 2 >= self.limit:
                self._set(limit)
            self._latencies, self._began = [], now

    def update(self, recent: float) -> float:
        raise NotImplementedError


class Gradient2(Windowed):
    _long = 0.0
    _windows = 0

    def update(self, recent: float) -> float:
        self._windows += 1
        self._long += (recent - self._long) * (1 / self._windows if self._windows <= 10 else 2 / 601)
        if self._long > 2 * recent:
            self._long *= 0.95
        gradient = max(0.5, min(1.0, 1.5 * self._long / recent))
        return 0.8 * self._exact + 0.2 * (gradient * self._exact + 4)


class Vegas(Windowed):
    _baseline = math.inf
    _windows = 0

    def update(self, recent: float) -> float:
        self._windows += 1
        if self._windows >= 30 * self.limit:
            self._baseline, self._windows = recent, 0
        self._baseline = min(self._baseline, recent)
        queue, step = self._exact * (1 - self._baseline / recent), max(1.0, math.log10(self._exact))
        if queue <= step:
            return self._exact + 6 * step
        return self._exact + (step if queue < 3 * step else -step if queue > 6 * step else 0)


def measure(algorithm: Callable[[], AdaptiveLimit], slots: int, work: float) -> list[str]:
    capacity = slots / work

    def server() -> Model:
        model = Model(slots, work, spread=SPREAD, cancels=True)
        model.shedder.adaptive = algorithm()
        model.shedder.limit = model.shedder.adaptive.limit
        return model

    def overloaded(model: Model, seconds: float) -> str:
        model.offer(3 * capacity, seconds)
        jobs = [job for job in served(model.jobs) if job.ended > model.clock.time - seconds]
        return f"{len(jobs) / seconds / (model.capacity / work):.0%}, {latency(jobs, 0.5) / work:.1f}x"

    model = server()
    model.offer(3 * capacity, 10)
    early = overloaded(model, 10)
    model.offer(3 * capacity, 90)
    late = overloaded(model, 10)
    model.resize(slots // 2)
    model.offer(3 * capacity, 3)
    return [early, late, overloaded(model, 3), f"{share_served(server().offer(0.6 * capacity, 10)):.1%}"]


def main() -> None:
    print("Goodput as a share of capacity, and median latency as a multiple of the work. Cold start at 3x.")
    header("Limit", "Slots", "10 to 20 s", "110 to 120 s", "3 s after capacity halves", "Served at 60%, cold")
    for name, algorithm in (
        ("Gradient2", Gradient2),
        ("Vegas", Vegas),
        ("Ours", lambda: AdaptiveLimit(1, 1000)),
    ):
        for slots, work in SERVERS:
            row(name, slots, *measure(algorithm, slots, work))


if __name__ == "__main__":
    main()
