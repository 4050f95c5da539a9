"""Overload of handlers that compute. The runtime is the server's. The client is aio, which costs less."""

from collections import Counter
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import grpc

from resilience_grpc import Resilience, cpu_bound_server_options, priority

from ...harness.cells import Cell, part
from ...harness.limited_server import SHEDDING, Setup
from ...harness.open_loop import Phase, Results, Send, plain_client, run
from ...harness.processes import METHOD
from ...harness.report import milliseconds
from ...harness.targets import at_least

WORK = {"5ms": 0.005, "50ms": 0.05}
TIMEOUTS = {0.005: 0.25, 0.05: 1.0}
_WORKERS = 3
_SETTLE = 3
_CRITICAL_LOAD = 0.25  # Of capacity. A fixed share of the calls would be more than capacity at 20x.
_PATIENT = 30.0


def our_client(channel: Any, timeout: float) -> Send:
    method = Resilience.from_yaml("version: 1").intercept_channel(channel).unary_unary(METHOD)

    async def critical() -> Any:
        with priority("critical"):
            return await method(b"", timeout=timeout)

    return lambda is_critical: critical() if is_critical else method(b"", timeout=timeout)


class Load(NamedTuple):
    multiple: int
    client: Any
    target: float
    options: tuple[tuple[str, int], ...] = ()


_LOADS = {
    "2x-plain": Load(2, plain_client, 0.85),
    "5x-plain": Load(5, plain_client, 0.70),
    "5x-ours": Load(5, our_client, 0.85),
    "20x-ours": Load(20, our_client, 0.85),
    "5x-options": Load(5, plain_client, 0.70, tuple(cpu_bound_server_options())),
}


def _bare(runtime: str, work: float) -> Setup:
    return Setup(runtime, _WORKERS, work, burns_cpu=True)


@cache
def _capacity(runtime: str, work: float) -> float:
    """Calls a second, of a bare server that works through one second's backlog."""
    calls = round(1 / work)
    return calls / run(_bare(runtime, work), [Phase(1, 0, burst=calls)], _PATIENT)[0].latency(1)


def _failures(results: Results) -> str:
    codes = Counter(each.code for each in results.outcomes if each.code is not grpc.StatusCode.OK)
    return ", ".join(f"{count} {code.name}" for code, count in codes.most_common()) or "none"


@part(
    {f"{cost}-{name}": (work, load) for cost, work in WORK.items() for name, load in _LOADS.items()},
    *("Capacity", "Offered", "Bare", "Ours", "Critical served", "First 3 s", "p50", "Failures"),
)
def cpu_bound(cell: Cell) -> list[list[str]]:
    """Calls served in time, as a share of capacity, 3 s after a cold start. A case names the CPU for a call,
    the load, and the clients: plain, ours, or plain against a server with `cpu_bound_server_options()`.
    Critical calls are a quarter of capacity.
    """
    work, load = cell.case
    bare, capacity = _bare(cell.runtime, work), _capacity(cell.runtime, work)
    phases = [Phase(seconds, load.multiple * capacity) for seconds in (_SETTLE, cell.length(3, 12))]
    setup = replace(bare, policy=SHEDDING, options=load.options)
    first, rest = run(setup, phases, TIMEOUTS[work], _CRITICAL_LOAD / load.multiple, load.client)
    critical = rest.critical
    figures = [
        f"{capacity:.0f}/s",
        f"{rest.offered / capacity:.1f}x",
        cell.control(lambda: f"{run(bare, phases, TIMEOUTS[work])[1].throughput / capacity:.1%}"),
        at_least(rest.throughput / capacity, load.target),
        # grpcio refuses for a server with the options, and knows nothing of priority.
        (f"{critical.share_served:.1%}" if load.options else at_least(critical.share_served, 0.99))
        + f" of {len(critical.outcomes)}",
        f"{first.throughput / capacity:.1%}",
        milliseconds(rest.latency(0.5)),
        _failures(rest),
    ]
    return [figures]


@part(WORK, "Bare", "With the options", "Ours")
def cpu_burst(cell: Cell) -> list[list[str]]:
    """The share served of 100 calls sent at once, whose deadline is 1.5 times what they need together."""
    bare = _bare(cell.runtime, cell.case)
    ours, timeout = replace(bare, policy=SHEDDING), 1.5 * 100 / _capacity(cell.runtime, cell.case)

    def served(setup: Setup) -> float:
        return run(setup, [Phase(1, 0, burst=100)], timeout)[0].share_served

    controls = (bare, replace(ours, options=tuple(cpu_bound_server_options())))
    return [
        [
            *(cell.control(lambda each=each: f"{served(each):.1%}") for each in controls),
            at_least(served(ours), 1),
        ]
    ]


@part(WORK, "Bare: served, p99", "Ours: served", "p99")
def cpu_calm(cell: Cell) -> list[list[str]]:
    """At 80% of capacity, with deadlines of 2 s, nothing needs refusing."""
    bare = _bare(cell.runtime, cell.case)
    phases = [Phase(cell.length(4, 15), 0.8 * _capacity(cell.runtime, cell.case))]

    def control() -> str:
        [results] = run(bare, phases, 2.0)
        return f"{results.share_served:.1%}, {milliseconds(results.latency(0.99))}"

    [ours] = run(replace(bare, policy=SHEDDING), phases, 2.0)
    return [[cell.control(control), at_least(ours.share_served, 0.99), milliseconds(ours.latency(0.99))]]
