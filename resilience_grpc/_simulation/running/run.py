import gc
import math
from collections.abc import Callable
from contextvars import Context

from ..scenario.model import Scenario
from .arrivals import Arrivals
from .results import Comparison, Run
from .world import World

# How long the last requests have to end. One that has not ended by then counts as failed.
GRACE_SECONDS = 60
_PROGRESS_STEPS_A_SECOND = 10
# A run leaves few cycles. At the default threshold, a large one spends a third of its time looking for them.
_OBJECTS_BETWEEN_COLLECTIONS = 500_000

Progress = Callable[[float], object]  # With the share done.


def compare(scenario: Scenario, seed: int, progress: Progress = lambda _: None) -> Comparison:
    plain = simulate(scenario, False, seed, lambda share: progress(share / 2))
    policies = simulate(scenario, True, seed, lambda share: progress((1 + share) / 2))
    return Comparison(scenario, seed, plain, policies)


def simulate(scenario: Scenario, with_policies: bool, seed: int, progress: Progress = lambda _: None) -> Run:
    """Raises `TooLarge`."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        # An empty context, so that nothing is inherited from a real request.
        return Context().run(_simulate, scenario, with_policies, seed, progress)
    finally:
        gc.set_threshold(*thresholds)


def _simulate(scenario: Scenario, with_policies: bool, seed: int, progress: Progress) -> Run:
    world = World(scenario, with_policies, seed)
    sources = {traffic: Arrivals(traffic, scenario.duration, world) for traffic in scenario.traffic}
    offered: dict[str, list[int]] = {name: [] for name in world.clusters}
    for second in range(scenario.duration):
        for step in range(1, _PROGRESS_STEPS_A_SECOND + 1):
            # The instant at which a second ends belongs to the next.
            world.clock.run_until(math.nextafter(second + step / _PROGRESS_STEPS_A_SECOND, 0))
            progress(world.clock.time / scenario.duration)
        for name, cluster in world.clusters.items():
            offered[name].append(cluster.attempts)
            cluster.attempts = 0
    decisions = world.decisions()
    while (
        any(each.unfinished for each in sources.values())
        and world.clock.time < scenario.duration + GRACE_SECONDS
    ):
        world.clock.run(1 / _PROGRESS_STEPS_A_SECOND)
    return Run(scenario, {traffic: source.seconds for traffic, source in sources.items()}, offered, decisions)
