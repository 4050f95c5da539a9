"""Overload of handlers that wait on a limited resource. Each target is what an earlier limit achieved."""

import time
from dataclasses import replace
from typing import Any

import grpc

from resilience_grpc import Resilience

from ...harness.cells import Cell, part
from ...harness.counting_channel import CountingChannel
from ...harness.limited_server import SHEDDING, Setup
from ...harness.open_loop import Phase, Results, Send, plain_client, run
from ...harness.processes import METHOD
from ...harness.report import milliseconds, percentile
from ...harness.targets import at_least, at_most

RATE = 200  # The capacity of both servers, in calls a second.
SMALL, LARGE = (3, 0.015), (50, 0.25)
SIZES = {"3-slots": SMALL, "50-slots": LARGE}
TIMEOUTS = {3: 0.25, 4: 0.25, 50: 2.0}
SETTLE, MEASURE, LATER = 4, 8, 20

# By runtime, slots and load.
_EARLIER_GOODPUT = {
    ("sync", 3): {2: 0.96, 5: 0.95},
    ("sync", 50): {2: 0.91, 5: 0.84},
    ("aio", 3): {2: 1.0, 5: 0.97},
    ("aio", 50): {2: 0.96, 5: 0.94},
}
# After capacity halves, and after it returns.
_EARLIER_FOLLOWING = {
    ("sync", 4): (0.96, 0.94),
    ("sync", 50): (1, 1),
    ("aio", 4): (0.98, 0.98),
    ("aio", 50): (1, 1),
}

ATTEMPTS, ATTEMPT_TIMEOUT, RETRYING_TIMEOUT = 4, 0.25, 1.0
RETRYING = f"""
version: 1
client:
  defaults: {{idempotent: true, retry: {{max_attempts: {ATTEMPTS}, attempt_timeout: {ATTEMPT_TIMEOUT}s}}}}
"""
STORM = [
    Phase(4, 0.8 * RATE),
    Phase(3, 0.8 * RATE, slots=0),
    Phase(2, 0.8 * RATE, slots=SMALL[0]),
    Phase(10, 0.8 * RATE),
]


def ours(runtime: str, size: tuple[int, float]) -> Setup:
    return Setup(runtime, *size, policy=SHEDDING)


def steady_phases(load: float, seconds: float = MEASURE) -> list[Phase]:
    return [Phase(SETTLE, load * RATE), Phase(seconds, load * RATE)]


def steady(setup: Setup, load: float, seconds: float = MEASURE, **options: Any) -> Results:
    """From a cold start into the full load, leaving out the first seconds."""
    return run(setup, steady_phases(load, seconds), TIMEOUTS[setup.slots], **options)[1]


def _no_worse(share: float, earlier: float) -> str:
    return at_least(round(share, 2), earlier, ".0%")  # The earlier figures were rounded too.


@part(
    {f"{name}-{load}x": (size, load) for name, size in SIZES.items() for load in (2, 5)},
    *("Offered", "Bare", "Tuned (limit)", "Ours", "Of tuned", "First 4 s", "Of tuned, next 20 s"),
    *("p50, p99 / work", "Refusal"),
)
def goodput(cell: Cell) -> list[list[str]]:
    """From a cold start, after 4 s. Without the controls, the nominal 200 a second stands in for tuned."""
    (slots, work), load = cell.case
    bare, seconds, tuned, limit = Setup(cell.runtime, slots, work), cell.length(3, MEASURE), RATE, None
    if cell.has_controls:
        # The peer gets the best of several limits, each of which keeps calls within their deadline.
        tuned, limit = max(
            (steady(replace(bare, maximum_concurrent_rpcs=limit), load, seconds).goodput, limit)
            for limit in (slots * 3 // 2 + 2, slots * 5 // 2 + 4)
        )
    phases = steady_phases(load, seconds) + [Phase(LATER, load * RATE)] * cell.is_long
    first, rest, *later = run(ours(cell.runtime, (slots, work)), phases, TIMEOUTS[slots])
    figures = [
        f"{rest.offered / RATE:.1f}x",
        cell.control(lambda: f"{steady(bare, load, seconds).goodput:.0f}/s"),
        cell.control(lambda: f"{tuned:.0f}/s ({limit})"),
        f"{rest.goodput:.0f}/s",
        _no_worse(rest.goodput / tuned, _EARLIER_GOODPUT[cell.runtime, slots][load]),
        f"{first.goodput:.0f}/s",
        f"{later[0].goodput / tuned:.1%}" if later else "needs --long",
        f"{rest.latency(0.5) / work:.1f}x, {rest.latency(0.99) / work:.1f}x",
        milliseconds(percentile(rest.refused, 0.5)),
    ]
    return [figures]


@part({"5x": 5}, "Tuned", "Ours")
def priority(cell: Cell) -> list[list[str]]:
    """The share served of the critical calls, which are 5% of all."""

    def served(setup: Setup) -> float:
        return steady(setup, cell.case, cell.length(3, MEASURE), critical_share=0.05).critical.share_served

    tuned = Setup(cell.runtime, *SMALL, maximum_concurrent_rpcs=11)
    return [[cell.control(lambda: f"{served(tuned):.1%}"), _no_worse(served(ours(cell.runtime, SMALL)), 1)]]


@part(
    {
        f"{name}-{start}": (size, start == "cold")
        for name, size in SIZES.items()
        for start in ("cold", "after")
    },
    *("Served at 60% load", "Of a burst of 100"),
)
def calm(cell: Cell) -> list[list[str]]:
    """Traffic that needs no shedding, from a cold start or 2 s after an overload."""
    size, is_cold = cell.case
    setup, load = ours(cell.runtime, size), Phase(cell.length(2, MEASURE), 0.6 * RATE)
    # The small server needs half a second for the burst, so that has a longer deadline.
    burst, pause = Phase(2, 0, burst=100), Phase(2, 0)
    if is_cold:
        results = run(setup, [load], TIMEOUTS[size[0]]) + run(setup, [burst], 2.0)
    else:
        results = run(setup, [Phase(cell.length(3, 5), 3 * RATE), pause, load, pause, burst], 2.0)[2::2]
    return [[_no_worse(each.share_served, 1) for each in results]]


@part({"4-slots": (4, 0.02), "50-slots": LARGE}, "3 to 5 s after it halves", "3 to 5 s after its return")
def capacity_change(cell: Cell) -> list[list[str]]:
    """Goodput at 3x, as a share of the new capacity."""
    slots, wait, measure = cell.case[0], Phase(3, 3 * RATE), Phase(2, 3 * RATE)
    phases = [
        Phase(cell.length(3, 8), 3 * RATE),
        wait._replace(slots=slots // 2),
        measure,
        wait._replace(slots=slots),
        measure,
    ]
    _, _, halved, _, back = run(ours(cell.runtime, cell.case), phases, TIMEOUTS[slots])
    shares = (halved.goodput / (RATE / 2), back.goodput / RATE)
    return [list(map(_no_worse, shares, _EARLIER_FOLLOWING[cell.runtime, slots]))]


@part({"3x": 3}, "Early", "Late")
def creep(cell: Cell) -> list[list[str]]:
    """Median latency after 3 s and 13 s of overload, or with --long after 10 s and 110 s."""
    window = cell.length(3, 10)
    phases = [Phase(seconds, cell.case * RATE) for seconds in (window, window, cell.length(7, 90), window)]
    _, early, _, late = run(ours(cell.runtime, SMALL), phases, TIMEOUTS[3])
    return [[milliseconds(early.latency(0.5)), milliseconds(late.latency(0.5))]]


@part({"stall": None}, "Plain: served, attempts a call", "Ours: served", "Attempts a call")
def storm(cell: Cell) -> list[list[str]]:
    """Retrying clients at 80% load, from 2 s after a stall of 3 s."""
    before, *stall, after = STORM
    phases = STORM if cell.is_long else [before._replace(seconds=1), *stall, after._replace(seconds=2)]

    def plain() -> str:
        results, amplification = with_retries(Setup(cell.runtime, *SMALL), phases)
        return f"{results.share_served:.1%}, {amplification:.2f}"

    results, amplification = with_retries(ours(cell.runtime, SMALL), phases)
    return [
        [cell.control(plain), _no_worse(results.share_served, 1), at_most(round(amplification, 2), 1, ".2f")]
    ]


def with_retries(setup: Setup, phases: list[Phase]) -> tuple[Results, float]:
    """The last phase's results and attempts for each call. The client has a policy if the server has."""
    sent_at: list[float] = []
    began = 0.0

    def client(channel: Any, timeout: float) -> Send:
        nonlocal began
        counted = CountingChannel(channel, sent_at)
        if setup.policy is None:
            send = _plain_retries(counted.unary_unary(METHOD))
        else:
            send = plain_client(Resilience.from_yaml(RETRYING).intercept_channel(counted), timeout)
        began = time.perf_counter()
        return send

    last = run(setup, phases, RETRYING_TIMEOUT, client=client)[-1]
    start = began + sum(phase.seconds for phase in phases[:-1])
    return last, sum(start <= at < start + last.seconds for at in sent_at) / len(last.outcomes)


def _plain_retries(method: Any) -> Send:
    async def call(is_critical: bool) -> Any:
        for _attempt in range(ATTEMPTS - 1):
            try:
                return await method(b"", timeout=ATTEMPT_TIMEOUT)
            except grpc.aio.AioRpcError:
                continue
        return await method(b"", timeout=ATTEMPT_TIMEOUT)

    return call
