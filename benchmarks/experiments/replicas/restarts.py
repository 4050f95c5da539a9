"""Rolling restarts under calls that may not run twice. The runtime is that of the client and the replicas."""

import asyncio
import itertools
import sys
from collections import Counter
from contextlib import closing

import grpc

from ...harness.bench import Bench, Options
from ...harness.cells import Cell, part
from ...harness.open_loop import Outcome, Phase, offer
from ...harness.report import milliseconds
from ...harness.restarting_server import RestartingServer
from ...harness.runner import run_here
from ...harness.targets import at_most
from ...peers.balancers import ENVOY, OURS, ROUND_ROBIN, Balancer, Fleet

_REPLICAS, _FLEETS, _RATE = 5, 4, 100


def roll(runtime: str, balancer: Balancer, drains: bool, fleets: int, each: int) -> list[Outcome]:
    """Every call made while each fleet goes through `each` restarts, one replica at a time."""

    def restart_in_turn(servers: list[RestartingServer]) -> None:
        for server in itertools.islice(itertools.cycle(servers), each):
            server.restart()

    async def roll_one(bench: Bench, seed: int) -> list[Outcome]:
        servers = [
            bench.cleanup.enter_context(closing(RestartingServer(runtime, drains))) for _ in range(_REPLICAS)
        ]
        fleet = Fleet([server.address for server in servers], is_idempotent=False)
        request = balancer.connect(runtime, fleet, bench.cleanup)
        await asyncio.sleep(0)  # The others' setting up blocks, and must be over before the load begins.
        await offer(lambda _: request(), [Phase(1, _RATE)], seed=seed)
        rollout = asyncio.ensure_future(asyncio.to_thread(restart_in_turn, servers))
        [results] = await offer(lambda _: request(), [Phase(60 * each, _RATE)], seed=seed, until=rollout.done)
        await rollout
        return results.outcomes

    async def roll_all(bench: Bench) -> list[list[Outcome]]:
        return await asyncio.gather(*(roll_one(bench, seed) for seed in range(fleets)))

    return [outcome for outcomes in run_here(roll_all, Options(), "aio") for outcome in outcomes]


@part(
    {
        "ours": (OURS, True),
        "round-robin": (ROUND_ROBIN, True),
        "envoy": (ENVOY, True),
        "no-drain": (ROUND_ROBIN, False),
    },
    *("Client", "Replicas stop by", "Calls", "Failed"),
)
def restarts(cell: Cell) -> list[list[str]]:
    """100 restarts: 25 in each of four fleets of five, which get 100 calls a second each."""
    balancer, drains = cell.case
    if balancer is not OURS and not (cell.has_controls and balancer.is_installed):
        return []
    outcomes = roll(cell.runtime, balancer, drains, _FLEETS, 100 // _FLEETS)
    failures = [each for each in outcomes if each.code is not grpc.StatusCode.OK]
    for each in failures if balancer is OURS else ():
        print(f"{each.code.name} after {milliseconds(each.latency)}: {each.details}", file=sys.stderr)
    codes = Counter(each.code.name for each in failures)
    failed = at_most(codes.total(), 0, "d") if balancer is OURS else str(codes.total())
    stop = "`wait_for_termination`" if drains else "`stop(grace)` alone"
    return [[balancer.label, stop, f"{len(outcomes):,}", ", ".join([failed, *codes])]]
