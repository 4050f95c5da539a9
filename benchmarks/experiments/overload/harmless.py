"""Trouble that refusing calls would not help. A bare server gets the same calls at the same time."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ...harness.bench import Bench, Options
from ...harness.cells import Cell, part
from ...harness.limited_server import SHEDDING
from ...harness.open_loop import Phase, offer
from ...harness.report import milliseconds
from ...harness.runner import run_here
from ...harness.services import Slow, SlowWithHealth
from ...harness.targets import at_least, at_most
from ...peers.peer import stub_method

_PLENTY = 1000  # Workers, so that a sync server's pool is never what is short.
_WELL, _SICK = "/bench.Service/Well", "/bench.Service/Sick"


def _beside_bare(cell: Cell, share_served: Callable[[Any], Awaitable[float]]) -> list[list[str]]:
    async def load(bench: Bench) -> list[float]:
        host = bench.host()
        addresses = [host.start(Slow(cell.runtime, policy, workers=_PLENTY)) for policy in (None, SHEDDING)]
        return await asyncio.gather(*(share_served(bench.runtime.channel(each)) for each in addresses))

    bare, ours = run_here(load, Options(), "aio")
    return [[f"{bare:.1%}", at_least(ours, 0.99 * bare)]]


async def _two_speeds(
    method: Any, phases: list[Phase], work: tuple[Callable[[], float], Callable[[], float]], timeout: float
) -> float:
    """The share served in the second phase, when each phase has `work` of its own."""
    begun: list[int] = []
    results = await offer(lambda _: method(b"%f" % work[begun[-1]](), timeout=timeout), phases, begun.append)
    return results[1].share_served


@part({"hangs": None}, "Bare", "Ours")
def hanging_method(cell: Cell) -> list[list[str]]:
    """The share served of a healthy method, once every call to another method runs past its deadline."""
    phases = [Phase(2, 40), Phase(cell.length(4, 18), 40)]

    async def share_served(channel: Any) -> float:
        chance = random.Random(1)

        def usual() -> float:
            return chance.uniform(0.01, 0.03)

        well, _ = await asyncio.gather(
            _two_speeds(stub_method(channel, _WELL), phases, (usual, usual), 1.0),
            _two_speeds(stub_method(channel, _SICK), phases, (usual, lambda: 10), 1.0),
        )
        return well

    return _beside_bare(cell, share_served)


@part({"10x": 10}, "Bare", "Ours")
def slower_dependency(cell: Cell) -> list[list[str]]:
    """The share served once 0.2 s of work takes ten times as long, with room for all and 30 s deadlines."""
    phases = [Phase(cell.length(2, 4), 70), Phase(cell.length(3, 16), 70)]

    async def share_served(channel: Any) -> float:
        chance = random.Random(1)

        def usual() -> float:
            return min(0.6, 0.2 * chance.lognormvariate(-0.125, 0.5))

        return await _two_speeds(stub_method(channel), phases, (usual, lambda: cell.case * usual()), 30.0)

    return _beside_bare(cell, share_served)


@part({"adaptive": "adaptive", "limit-4": 4, "limit-3": 3}, "Bare", "Ours, seconds")
def health(cell: Cell) -> list[list[str]]:
    """The time to answer a health check, while four slow calls are sent to a server with four workers."""

    def answer_time(policy: str | None) -> float:
        async def check(bench: Bench) -> float:
            channel = bench.runtime.channel(
                bench.host().start(SlowWithHealth(cell.runtime, policy, workers=4))
            )
            await channel.channel_ready()
            calls = [stub_method(channel)(b"2", timeout=5) for _ in range(4)]
            await asyncio.sleep(0.3)
            began = time.perf_counter()
            try:
                await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
            except grpc.RpcError:
                return float("inf")
            finally:
                for call in calls:
                    call.cancel()
            return time.perf_counter() - began

        return run_here(check, Options(), "aio")

    ours = answer_time(f"{{version: 1, server: {{load_shedding: {{limit: {cell.case}}}}}}}")
    return [[cell.control(lambda: milliseconds(answer_time(None))), at_most(ours, 1, ".3f")]]
