"""Bytes that the library keeps for each method in use."""

import asyncio
import gc
import random
import time
import tracemalloc
from pathlib import Path

import resilience_grpc

from ..harness.bench import Bench
from ..harness.report import title
from ..harness.services import Slow, method_names
from ..harness.targets import Target, print_targets
from ..peers.ours import policy
from ..peers.peer import BUDGET_WINDOW, DEADLINE, LIMIT, Call, stub_method

_METHODS, _CALLERS_EACH = 10, 2
_MEDIAN_LATENCY = 0.02
_FRAMES = 4  # Enough to see the library behind what a dataclass or a container allocates for it.
_POLICY = policy(server={"defaults": {"concurrency": {"limit": LIMIT}}})


def _start_tracing() -> None:
    tracemalloc.start(_FRAMES)


def _library_bytes() -> int:
    gc.collect()
    ours = tracemalloc.Filter(True, str(Path(resilience_grpc.__file__).with_name("*")), all_frames=True)
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([ours]).traces)


async def measure(bench: Bench) -> None:
    host = bench.host()
    raw = bench.runtime.channel(host.start(Slow(policy=_POLICY)))
    channel = resilience_grpc.Resilience.from_yaml(_POLICY).intercept_channel(raw)
    first, *names = method_names(1 + _METHODS)
    await stub_method(channel, first)(b"0", timeout=DEADLINE)  # Pays for what all methods share.
    seconds = 1 if bench.options.quick else BUDGET_WINDOW + 2
    chance, calls = random.Random(1), 0

    async def keep_calling(method: Call) -> None:
        nonlocal calls
        ends = time.monotonic() + seconds
        while time.monotonic() < ends:
            # A histogram grows with the spread of its latencies.
            await method(b"%f" % (_MEDIAN_LATENCY * chance.lognormvariate(0, 1)), timeout=DEADLINE)
            calls += 1

    host.run(_start_tracing)
    _start_tracing()
    bench.cleanup.callback(tracemalloc.stop)
    methods = [stub_method(channel, name) for name in names]
    await asyncio.gather(*map(keep_calling, methods * _CALLERS_EACH))
    sides = {"Client": _library_bytes(), "Server": host.run(_library_bytes)}

    title(
        "State for each method in use",
        f"By tracemalloc, after {seconds} s in which each of {_METHODS} methods took "
        f"{calls / seconds / _METHODS:.0f} calls a second with widely spread latencies. "
        f"The windows are {BUDGET_WINDOW} s long.",
    )
    print_targets([Target(f"{side}, KiB", size / _METHODS / 1024, ".1f", 10) for side, size in sides.items()])
