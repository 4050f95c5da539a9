"""Streams that are the work, as when a model generates tokens."""

from ...harness.bench import Bench, Options
from ...harness.cells import Cell, part
from ...harness.limited_server import SHEDDING, WORKERS
from ...harness.open_loop import Phase, offer
from ...harness.processes import METHOD
from ...harness.runner import run_here
from ...harness.services import Generating
from ...harness.targets import at_least

_SLOTS, _MESSAGES, _PAUSE, _TIMEOUT = 4, 4, 0.05, 1.0
_CAPACITY = _SLOTS / (_MESSAGES * _PAUSE)
_FIXED = f"{{version: 1, server: {{defaults: {{concurrency: {{limit: {_SLOTS}}}}}}}}}"


@part({"2x": 2}, "Bare", "A fixed limit of 4", "Ours")
def streams(cell: Cell) -> list[list[str]]:
    """Streams completed, as a share of the 20 a second that 4 slots allow, 4 s after a cold start."""

    def share(policy: str | None) -> float:
        async def load(bench: Bench) -> float:
            service = Generating(
                cell.runtime, policy, workers=WORKERS, slots=_SLOTS, messages=_MESSAGES, pause=_PAUSE
            )
            method = bench.runtime.channel(bench.host().start(service)).unary_stream(METHOD)

            async def read(is_critical: bool) -> None:
                async for _ in method(b"", timeout=_TIMEOUT):
                    pass

            phases = [Phase(seconds, cell.case * _CAPACITY) for seconds in (4, cell.length(3, 8))]
            return (await offer(read, phases))[1].throughput / _CAPACITY

        return run_here(load, Options(), "aio")

    bare, fixed = cell.control(lambda: f"{share(None):.1%}"), cell.control(lambda: f"{share(_FIXED):.1%}")
    return [[bare, fixed, at_least(share(SHEDDING), 0.85)]]
