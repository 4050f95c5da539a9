"""Addresses that come and go. The runtime is the client's. Linux only."""

import gc
import os
from functools import partial

from resilience_grpc import Resilience

from ...harness.bench import Bench, Options
from ...harness.cells import Cell, part
from ...harness.open_loop import Phase, offer
from ...harness.processes import resident_megabytes
from ...harness.runner import run_apart
from ...harness.services import ManyPorts
from ...peers.peer import stub_method

_REPLICAS, _RATE, _STAGES = 5, 100, 3
_ADDRESSES = 600  # The server needs a file descriptor for each, and 1,024 is a common limit.
_POLICY = "{version: 1, client: {replicas: {resolve_every: 50ms}, defaults: {retry: {}}}}"


async def _follow(seconds: float, bench: Bench) -> list[list[str]]:
    addresses, answers = bench.host().start(ManyPorts(ports=_ADDRESSES)).split(","), 0

    def resolve() -> list[str]:
        nonlocal answers
        answers += 1
        return [addresses[(2 * answers + offset) % _ADDRESSES] for offset in range(_REPLICAS)]

    call = stub_method(bench.runtime.balanced_channel(Resilience.from_yaml(_POLICY), resolve))
    rows = []
    for _ in range(_STAGES):
        [results] = await offer(lambda _: bench.runtime.start(call, b"", 1.0), [Phase(seconds, _RATE)])
        gc.collect()
        counts = (len(os.listdir(f"/proc/self/{each}")) for each in ("task", "fd"))
        rows.append(
            [f"{2 * answers:,}", *map(str, counts), f"{resident_megabytes():.1f}", str(results.failed)]
        )
    return rows


@part({"5-replicas": None}, "Addresses replaced", "Threads", "Open files", "Resident MB", "Failed calls")
def churn(cell: Cell) -> list[list[str]]:
    """Two of five addresses are replaced every 50 ms. A row follows each 4 s, or with --long each 20 s."""
    return run_apart(partial(_follow, cell.length(4, 20)), Options(), cell.runtime, on_one_core=False)
