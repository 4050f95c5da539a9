"""Requests that each need several calls to an overloaded service."""

from dataclasses import replace

import grpc

from ...harness.bench import Bench, Options
from ...harness.cells import Cell, part
from ...harness.limited_server import Setup, serve
from ...harness.open_loop import Phase, Results, offer, plain_client
from ...harness.processes import server_process
from ...harness.report import milliseconds
from ...harness.runner import run_here
from ...harness.services import FanOut
from ...harness.targets import at_least
from .waiting import RATE, SMALL, ours

CALLS, LOAD, TIMEOUT = 4, 3, 1.0
POSSIBLE = RATE / CALLS  # Requests a second.
_WORKERS = 256  # More than the requests that can be within their deadline.


def through_frontend(backend: Setup, at_once: bool, phases: list[Phase]) -> list[Results]:
    """The frontend has the library, with no settings, if the backend has it."""

    async def load(bench: Bench) -> list[Results]:
        address, _ = bench.cleanup.enter_context(server_process(serve, backend))
        policy = "version: 1" if backend.policy else None
        frontend = FanOut(
            backend.runtime, policy, workers=_WORKERS, downstream=address, calls=CALLS, at_once=at_once
        )
        async with grpc.aio.insecure_channel(bench.host().start(frontend)) as channel:
            await channel.channel_ready()
            return await offer(plain_client(channel, TIMEOUT), phases)

    return run_here(load, Options(), "aio")


@part({"at-once": True, "in-turn": False}, "Offered", "Bare", "Tuned", "Ours", "First 3 s", "p50")
def fan_out(cell: Cell) -> list[list[str]]:
    """Requests completed at 3x, of the 50 a second that four calls each allow, 3 s after a cold start.
    Tuned is `maximum_concurrent_rpcs`, which refuses calls without regard to their request.
    """
    phases = [Phase(seconds, LOAD * POSSIBLE) for seconds in (3, cell.length(3, 12))]
    bare = Setup(cell.runtime, *SMALL)

    def control(setup: Setup) -> str:
        return cell.control(
            lambda: f"{through_frontend(setup, cell.case, phases)[1].throughput / POSSIBLE:.1%}"
        )

    first, rest = through_frontend(ours(cell.runtime, SMALL), cell.case, phases)
    figures = [
        f"{rest.offered / POSSIBLE:.1f}x",
        control(bare),
        control(replace(bare, maximum_concurrent_rpcs=11)),
        at_least(rest.throughput / POSSIBLE, 0.85),
        f"{first.throughput / POSSIBLE:.1%}",
        milliseconds(rest.latency(0.5)),
    ]
    return [figures]
