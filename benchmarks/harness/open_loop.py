"""A client that sends on a Poisson schedule, however the server is doing."""

import asyncio
import gc
import random
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import grpc

from .limited_server import Setup, serve
from .processes import METHOD, server_process
from .report import percentile


class Phase(NamedTuple):
    seconds: float
    rate: float
    slots: int | None = None  # The resource's size from here on.
    burst: int = 0  # Calls sent at once, at the start.


class Outcome(NamedTuple):
    phase: int
    code: grpc.StatusCode
    latency: float
    is_critical: bool


class Results:
    def __init__(self, outcomes: list[Outcome], seconds: float) -> None:
        self.outcomes, self.seconds = outcomes, seconds
        self.served = [each.latency for each in outcomes if each.code is grpc.StatusCode.OK]
        refusals = (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.CANCELLED)
        self.refused = [each.latency for each in outcomes if each.code in refusals]

    @property
    def goodput(self) -> float:
        return len(self.served) / self.seconds

    @property
    def share_served(self) -> float:
        return len(self.served) / len(self.outcomes)

    def latency(self, fraction: float) -> float:
        return percentile(self.served, fraction)


def run(
    setup: Setup,
    phases: Sequence[Phase],
    timeout: float,
    critical_share: float = 0.0,
    wrap: Callable[[Any], Callable[..., Any]] = lambda channel: channel.unary_unary(METHOD),
) -> list[Results]:
    """Starts a fresh server, and returns the results of the calls begun in each phase."""
    outcomes: list[Outcome] = []
    chance = random.Random(1)

    async def call(method: Callable[..., Any], phase: int) -> None:
        is_critical = chance.random() < critical_share
        metadata = (("x-resilience", "priority=critical"),) if is_critical else None
        code, start = grpc.StatusCode.OK, time.perf_counter()
        try:
            await method(b"", timeout=timeout, metadata=metadata)
        except grpc.aio.AioRpcError as error:
            code = error.code()
        outcomes.append(Outcome(phase, code, time.perf_counter() - start, is_critical))

    async def send(address: str, resize: Callable[[int], None]) -> None:
        async with grpc.aio.insecure_channel(address) as channel:
            await channel.channel_ready()
            method = wrap(channel)
            async with asyncio.TaskGroup() as calls:
                began = time.perf_counter()
                for number, phase in enumerate(phases):
                    if phase.slots is not None:
                        resize(phase.slots)
                    for _ in range(phase.burst):
                        calls.create_task(call(method, number))
                    due, began = began, began + phase.seconds
                    while phase.rate and (due := due + chance.expovariate(phase.rate)) < began:
                        await asyncio.sleep(max(0.0, due - time.perf_counter()))
                        calls.create_task(call(method, number))
                    await asyncio.sleep(max(0.0, began - time.perf_counter()))

    gc.freeze()  # Or the client's own collections would show as the server's latency.
    with server_process(serve, setup) as (address, server):
        asyncio.run(send(address, server.send))
    return [
        Results([each for each in outcomes if each.phase == number], phase.seconds)
        for number, phase in enumerate(phases)
    ]
