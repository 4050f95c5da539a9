"""Calls a second from one client process, with 1, 16 and 256 in flight."""

import time
from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import median

import grpc

from ..harness.bench import Bench
from ..harness.paired import estimate, ratios
from ..harness.report import header, row, title
from ..harness.services import Service
from ..harness.targets import Target, print_targets
from ..peers.grpcio import BARE, CONTROL
from ..peers.ours import OURS, policy
from ..peers.peer import Peer
from .cost import differs_at_the_client

# Callers, the calls that each makes in a round, and the effort: longer rounds need more time.
_LOADS = ((1, 100, 0.5), (16, 20, 1.5), (256, 4, 3))
_BOTH_ENDS = replace(OURS, name="both-ends", label="resilience_grpc, on the server too")


async def measure(bench: Bench) -> None:
    host = bench.host()
    address = host.start(Service())
    calls = {
        peer: bench.connect(peer, address).call
        for peer in (BARE, CONTROL, *bench.peers(differs_at_the_client))
    }
    if OURS in calls:
        calls[_BOTH_ENDS] = bench.connect(OURS, host.start(Service(policy=policy()))).call
    failures: Counter[Peer] = Counter()

    async def rate(peer: Peer, callers: int, times: int) -> float:
        start = time.perf_counter()
        failed = await bench.runtime.repeat_together(callers, calls[peer], times, (grpc.RpcError,))
        failures[peer] += failed
        return (callers * times - failed) / (time.perf_counter() - start)

    cells: dict[Peer, list[str]] = {peer: [] for peer in calls}
    columns, targets = [], []
    for callers, times, effort in _LOADS:
        times = 1 if bench.options.quick else times
        rates = await bench.rounds({peer: partial(rate, peer, callers, times) for peer in calls}, effort)
        columns.append(f"{callers} in flight, {len(rates[BARE])} rounds")
        for peer, samples in rates.items():
            share = estimate(ratios(samples, rates[BARE]))
            cells[peer].append(f"{median(samples):,.0f}" + ("" if peer is BARE else f": {share:.0%}"))
            if callers > 1 and peer in (OURS, _BOTH_ENDS):
                targets.append(Target(f"{peer.label}, {callers} in flight", share, ".1%", 0.92, True))

    title(
        f"Throughput, {bench.runtime.name}",
        "Successful calls a second to an aio server, and their share of bare. Callers are threads or tasks.",
    )
    header("Client", *columns, "Failed calls")
    for peer in calls:
        row(peer.label, *cells[peer], failures[peer])
    bench.print_absent(differs_at_the_client, columns=len(columns) + 2)
    print_targets(targets)
