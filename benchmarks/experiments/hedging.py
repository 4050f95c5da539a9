"""2% of replies take 20 times the median. What does `hedge: {after: p95}` buy, and at what cost?"""

import asyncio
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import grpc

from resilience_grpc import Resilience

from ..harness.processes import METHOD, listen, server_process
from ..harness.report import header, percentile, row

MEDIAN = 0.010
CALLS = 5000
CALLERS = 8
POLICY = "{version: 1, client: {defaults: {idempotent: true, hedge: {after: p95}}}}"


def serve(parent: Connection) -> None:
    counts: Counter[str] = Counter()
    chance = random.Random(1)

    async def work(request: bytes, context: Any) -> bytes:
        counts["calls"] += 1
        is_slow = chance.random() < 0.02
        try:
            await asyncio.sleep(20 * MEDIAN if is_slow else MEDIAN * chance.lognormvariate(0, 0.2))
        except asyncio.CancelledError:
            counts["cancelled"] += 1
            raise
        counts["finished slow" if is_slow else "finished"] += 1
        return request

    async def main() -> None:
        server = grpc.aio.server()
        listen(server, grpc.unary_unary_rpc_method_handler(work), parent)
        await server.start()
        while await asyncio.to_thread(parent.recv):
            await asyncio.sleep(25 * MEDIAN)  # Long enough for an uncancelled loser to finish.
            parent.send(counts.copy())
            counts.clear()

    asyncio.run(main())


def sync_latencies(address: str, resilience: Resilience | None, calls: int) -> list[float]:
    with grpc.insecure_channel(address) as channel, ThreadPoolExecutor(CALLERS) as pool:
        method = (resilience.intercept_channel(channel) if resilience else channel).unary_unary(METHOD)

        def timed(_: int) -> float:
            start = time.perf_counter()
            method(b"", timeout=5, wait_for_ready=True)
            return time.perf_counter() - start

        return list(pool.map(timed, range(calls)))


def aio_latencies(address: str, resilience: Resilience | None, calls: int) -> list[float]:
    latencies = []

    async def caller(method: Any) -> None:
        for _ in range(calls // CALLERS):
            start = time.perf_counter()
            await method(b"", timeout=5, wait_for_ready=True)
            latencies.append(time.perf_counter() - start)

    async def main() -> None:
        async with grpc.aio.insecure_channel(address) as channel:
            method = (resilience.intercept_channel(channel) if resilience else channel).unary_unary(METHOD)
            await asyncio.gather(*(caller(method) for _ in range(CALLERS)))

    asyncio.run(main())
    return latencies


def main() -> None:
    header(
        "Client",
        "p50",
        "p99",
        "p99 cut",
        "Extra calls",
        "Seen cancelled",
        "Slow replies finished",
        "Slow calls",
    )
    with server_process(serve) as (address, server):

        def take_counts() -> Counter[str]:
            server.send(True)
            return server.recv()

        for runtime, measure in (("sync", sync_latencies), ("aio", aio_latencies)):
            bare_p99 = None
            for name, resilience in (("bare", None), ("hedged", Resilience.from_yaml(POLICY))):
                measure(address, resilience, 400)  # The percentile needs samples.
                take_counts()
                latencies, counts = measure(address, resilience, CALLS), take_counts()
                p99 = percentile(latencies, 0.99)
                bare_p99 = bare_p99 or p99
                row(
                    f"{runtime}, {name}",
                    f"{percentile(latencies, 0.5) * 1000:.1f} ms",
                    f"{p99 * 1000:.1f} ms",
                    f"{bare_p99 / p99:.1f}x",
                    f"{counts['calls'] - CALLS} ({counts['calls'] / CALLS - 1:.1%})",
                    counts["cancelled"],
                    counts["finished slow"],
                    sum(latency >= 20 * MEDIAN for latency in latencies),
                )


if __name__ == "__main__":
    main()
