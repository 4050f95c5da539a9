"""A client's own defences must let go once its dependency is well. The runtime is the client's."""

import math
import random

import grpc

from resilience_grpc import Resilience

from ...harness.bench import Bench, Options
from ...harness.cells import Cell, part
from ...harness.limited_server import Setup, serve
from ...harness.open_loop import Phase, Results, offer
from ...harness.processes import server_process
from ...harness.runner import run_here
from ...harness.services import Slow
from ...harness.targets import at_least, at_most
from ...peers.peer import Call, stub_method

_SLOTS, _RATE, _WATCHED = 20, 100, 5
_REFUSING = f"{{version: 1, server: {{defaults: {{concurrency: {{limit: {_SLOTS}}}}}}}}}"


def _client(bench: Bench, address: str, settings: str) -> Call:
    """Only the mechanism in `settings` may refuse a call."""
    defaults = f"retry: off, circuit_breaker: off, {settings}"
    resilience = Resilience.from_yaml(f"{{version: 1, client: {{defaults: {{{defaults}}}}}}}")
    return stub_method(resilience.intercept_channel(bench.runtime.channel(address)))


@part({"15s": 15, "3s": 3}, "Throttled meanwhile", "Seconds until no call fails")
def throttle(cell: Cell) -> list[list[str]]:
    """A stalled server refuses nearly every call for the time in the case's name, and then recovers."""

    async def load(bench: Bench) -> list[str]:
        setup = Setup("sync", _SLOTS, 0.015, policy=_REFUSING)
        address, server = bench.cleanup.enter_context(server_process(serve, setup))
        call = _client(bench, address, "throttle: {}")
        phases = [Phase(cell.case, _RATE, slots=0), Phase(_WATCHED, _RATE, slots=_SLOTS)]
        begun: list[int] = []
        throttled = [0, 0]

        async def send(is_critical: bool) -> None:
            try:
                await bench.runtime.start(call, b"", 1.0)
            except grpc.RpcError as error:
                throttled[begun[-1]] += getattr(error, "reason", None) == "throttled"
                raise

        def begin(number: int) -> None:
            begun.append(number)
            server.send(phases[number].slots)

        stalled, after = await offer(send, phases, begin)
        last = max(
            (each.started for each in after.outcomes if each.code is not grpc.StatusCode.OK), default=0
        )
        return [
            at_least(throttled[0] / len(stalled.outcomes), 0.5),  # Or there was nothing to recover from.
            at_most(last if last < _WATCHED - 1 else math.inf, 3, ".2f"),
        ]

    return [run_here(load, Options(), cell.runtime)]


@part({"12s": 12}, "Served before", "Served after")
def client_limit(cell: Cell) -> list[list[str]]:
    """A burst of 100 under `concurrency: {limit: adaptive}`, before a stall of 3 s and 12 s after it."""
    burst, chance = Phase(0.5, 0, burst=100), random.Random(1)
    # With the seconds that a call takes, and its timeout.
    steps = [
        (Phase(1, 60), 0.05, 1),
        (burst, 0.05, 10),
        (Phase(3, 60), 5, 1),
        (Phase(cell.case, 60), 0.05, 1),
        (burst, 0.05, 10),
    ]

    async def load(bench: Bench) -> list[Results]:
        call = _client(bench, bench.host().start(Slow()), "concurrency: {limit: adaptive}")
        begun: list[int] = []

        async def send(is_critical: bool) -> None:
            _, work, timeout = steps[begun[-1]]
            await bench.runtime.start(call, b"%f" % (work * chance.uniform(0.7, 1.3)), timeout)

        return await offer(send, [phase for phase, _, _ in steps], begun.append)

    _, before, _, _, after = run_here(load, Options(), cell.runtime)
    return [[at_least(before.share_served, 1), at_least(after.share_served, 1)]]
