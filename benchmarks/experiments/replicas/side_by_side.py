"""Gives each balancer a fleet of its own, and loads them all at once, so that they share the noise."""

import asyncio
import itertools
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ...harness.bench import Bench, Options
from ...harness.cells import Cell
from ...harness.open_loop import Phase, Results, offer
from ...harness.replica import Condition, Replica, arrivals, change
from ...harness.report import milliseconds, percentile
from ...harness.runner import run_here
from ...peers.balancers import ENVOY, OUTLIER_DETECTION, ROUND_ROBIN, Balancer, Fleet

_WARM_UP = 1
_NAP, _TOLERATED_DELAY = 0.02, 0.015


class Stage(NamedTuple):
    seconds: float
    conditions: Sequence[Condition]  # One for each replica.


class Story(NamedTuple):
    """It follows a second in which all is well."""

    stages: Sequence[Stage]
    rate: float
    slots: Sequence[int] | None = None


class Record(NamedTuple):
    results: Sequence[Results]  # For each stage.
    arrivals: Sequence[Sequence[float]]  # For each replica, in seconds from the start of the first stage.

    def shares(self, start: float, end: float) -> list[float]:
        """Of the attempts made meanwhile, for each replica."""
        counts = [sum(start <= at < end for at in each) for each in self.arrivals]
        return [count / max(1, sum(counts)) for count in counts]


def peers(cell: Cell) -> list[Balancer]:
    return [
        each for each in (ROUND_ROBIN, OUTLIER_DETECTION, ENVOY) if cell.has_controls and each.is_installed
    ]


async def _note_delays(delays: list[float]) -> None:
    await asyncio.sleep(_WARM_UP)
    while True:
        due = time.monotonic() + _NAP
        await asyncio.sleep(_NAP)
        delays.append(time.monotonic() - due)


def run(runtime: str, entrants: Sequence[tuple[Balancer, Story]]) -> list[Record]:
    async def run_all(bench: Bench) -> list[Record]:
        host, counter = bench.host(), itertools.count()

        async def enter(seed: int, balancer: Balancer, story: Story) -> Record:
            numbers = [next(counter) for _ in story.stages[0].conditions]
            slots = story.slots or [None] * len(numbers)
            addresses = [
                host.start(Replica(number=number, slots=each))
                for number, each in zip(numbers, slots, strict=True)
            ]
            request = balancer.connect(runtime, Fleet(addresses), bench.cleanup)
            await asyncio.sleep(0)  # The others' setting up blocks, and must be over before the load begins.
            starts = []

            def begin(phase: int) -> None:
                if phase:
                    host.run(partial(change, numbers, story.stages[phase - 1].conditions))
                    starts.append(time.monotonic())

            phases = [
                Phase(_WARM_UP, story.rate / 2),
                *(Phase(each.seconds, story.rate) for each in story.stages),
            ]
            # With one seed, they would all send at the same instants, and the first would always be quickest.
            _, *results = await offer(lambda _: request(), phases, begin, seed=seed)
            times = host.run(partial(arrivals, numbers))
            return Record(results, [[at - starts[0] for at in each] for each in times])

        entered = asyncio.gather(*(enter(seed, *each) for seed, each in enumerate(entrants, 1)))
        delays: list[float] = []
        bench.cleanup.callback(asyncio.create_task(_note_delays(delays)).cancel)
        records = await entered
        if (delay := percentile(delays, 0.99)) > _TOLERATED_DELAY:
            print(
                f"Too busy to trust the next rows: timers were {milliseconds(delay)} late.", file=sys.stderr
            )
        return records

    return run_here(run_all, Options(), "aio")
