"""Overload on real sockets. Name the experiments to run, or none for all; they take about 25 minutes."""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import grpc

from resilience_grpc import Resilience, cpu_bound_server_options

from ..harness.limited_server import SHEDDING, Setup
from ..harness.open_loop import Phase, Results, run
from ..harness.processes import METHOD
from ..harness.report import header, percentile, row

RATE = 200  # The capacity of both servers, in calls a second.
SMALL, LARGE = (3, 0.015), (50, 0.25)
TIMEOUTS = {3: 0.25, 50: 2.0}
SETTLE, MEASURE, LATER = 4, 8, 20  # The last is long enough to hold several of the limit's probes.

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


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"


def steady_phases(load: float) -> list[Phase]:
    return [Phase(SETTLE, load * RATE), Phase(MEASURE, load * RATE)]


def steady(setup: Setup, load: float, **options: Any) -> tuple[Results, Results]:
    """From a cold start into the full load: the first seconds, and then the steady state."""
    first, rest = run(setup, steady_phases(load), TIMEOUTS[setup.slots], **options)
    return first, rest


def goodput(runtimes: list[str]) -> None:
    header(
        "Server",
        "Load",
        "Bare",
        "Tuned (limit)",
        "Ours",
        "Of tuned",
        "Ours, first 4 s",
        "Of tuned, next 20 s",
        "p99 / unloaded",
        "Refusal",
    )
    for runtime in runtimes:
        for size in (SMALL, LARGE):
            bare, slots = Setup(runtime, *size), size[0]
            unloaded = run(bare, [Phase(2, 20)], TIMEOUTS[slots])[0].latency(0.5)
            for load in (2, 5):
                # The peer gets the best of several limits, each of which keeps calls within their deadline.
                tuned, limit = max(
                    (steady(replace(bare, maximum_concurrent_rpcs=limit), load)[1].goodput, limit)
                    for limit in (slots * 3 // 2 + 2, slots * 5 // 2 + 4)
                )
                phases = [*steady_phases(load), Phase(LATER, load * RATE)]
                first, rest, later = run(ours(runtime, size), phases, TIMEOUTS[slots])
                row(
                    f"{runtime}, {slots} slots",
                    f"{load}x",
                    f"{steady(bare, load)[1].goodput:.0f}/s",
                    f"{tuned:.0f}/s ({limit})",
                    f"{rest.goodput:.0f}/s",
                    f"{rest.goodput / tuned:.1%}",
                    f"{first.goodput:.0f}/s",
                    f"{later.goodput / tuned:.1%}",
                    f"{rest.latency(0.99) / unloaded:.1f}x",
                    milliseconds(percentile(rest.refused, 0.5)),
                )


def priority(runtimes: list[str]) -> None:
    header("Server at 5x, 5% critical", "Critical served, tuned", "Critical served, ours")
    for runtime in runtimes:
        shares = []
        for setup in (Setup(runtime, *SMALL, maximum_concurrent_rpcs=11), ours(runtime, SMALL)):
            results = steady(setup, 5, critical_share=0.05)[1]
            shares.append(Results([each for each in results.outcomes if each.is_critical], 1).share_served)
        row(runtime, *(f"{share:.1%}" for share in shares))


def calm(runtimes: list[str]) -> None:
    header("Server", "Served at 60% load", "Burst of 100, cold", "60% after overload", "Burst after overload")
    for runtime in runtimes:
        for size in (SMALL, LARGE):
            burst, load, pause = Phase(2, 0, burst=100), Phase(MEASURE, 0.6 * RATE), Phase(2, 0)
            setup = ours(runtime, size)
            [cold] = run(setup, [load], TIMEOUTS[size[0]])
            # The small server needs half a second for the burst, so that run has a longer deadline.
            cold_burst, _, _, after, _, late_burst = run(
                setup, [burst, Phase(5, 3 * RATE), pause, load, pause, burst], 2.0
            )
            row(
                f"{runtime}, {size[0]} slots",
                *(f"{each.share_served:.1%}" for each in (cold, cold_burst, after, late_burst)),
            )


def capacity_change(runtimes: list[str]) -> None:
    header("Server at 3x", "3 to 5 s after halving", "3 to 5 s after its return")
    for runtime in runtimes:
        for slots, seconds in ((4, 0.02), LARGE):
            wait, measure = Phase(3, 3 * RATE), Phase(2, 3 * RATE)
            phases = [
                Phase(8, 3 * RATE),
                wait._replace(slots=slots // 2),
                measure,
                wait._replace(slots=slots),
                measure,
            ]
            _, _, halved, _, back = run(ours(runtime, (slots, seconds)), phases, TIMEOUTS.get(slots, 0.25))
            row(
                f"{runtime}, {slots} slots",
                f"{halved.goodput / (RATE / 2):.0%}",
                f"{back.goodput / RATE:.0%}",
            )


def creep(runtimes: list[str]) -> None:
    header("Median latency at 3x", "10 to 20 s", "110 to 120 s")
    for runtime in runtimes:
        phases = [Phase(seconds, 3 * RATE) for seconds in (10, 10, 90, 10)]
        _, early, _, late = run(ours(runtime, SMALL), phases, TIMEOUTS[3])
        row(runtime, milliseconds(early.latency(0.5)), milliseconds(late.latency(0.5)))


def cpu_bound(runtimes: list[str]) -> None:
    header(
        "5 ms of CPU a call",
        "Capacity",
        "Bare at 5x",
        "Shedding alone",
        "With the options",
        "Their burst of 100",
    )
    for runtime in runtimes:
        bare = Setup(runtime, 3, 0.005, burns_cpu=True)
        capacity = 200 / run(bare, [Phase(1, 0, burst=200)], 10)[0].latency(1)
        protected = replace(bare, policy=SHEDDING, options=tuple(cpu_bound_server_options()))
        shares = [
            steady(setup, 5 * capacity / RATE)[1].goodput / capacity
            for setup in (bare, replace(bare, policy=SHEDDING), protected)
        ]
        shares.append(run(protected, [Phase(1, 0, burst=100)], 10)[0].share_served)
        row(runtime, f"{capacity:.0f}/s", *(f"{share:.0%}" for share in shares))


def storm(runtimes: list[str]) -> None:
    header("From 2 s after a 3 s stall", "Attempts for each call", "Served")
    for runtime in runtimes:
        for name, setup in (("plain", Setup(runtime, *SMALL)), ("ours", ours(runtime, SMALL))):
            after, amplification = with_retries(setup, STORM)
            row(f"{runtime}, {name}", f"{amplification:.2f}", f"{after.share_served:.1%}")


def with_retries(setup: Setup, phases: list[Phase]) -> tuple[Results, float]:
    """The last phase's results and attempts for each call. The client has a policy if the server has."""
    attempts = _CountingChannel()

    def wrap(channel: Any) -> Callable[..., Any]:
        attempts.inner = channel
        if setup.policy is None:
            return _plain_retries(attempts.unary_unary(METHOD))
        return Resilience.from_yaml(RETRYING).intercept_channel(attempts).unary_unary(METHOD)

    last = run(setup, phases, RETRYING_TIMEOUT, wrap=wrap)[-1]
    start = attempts.sent_at[0] + sum(phase.seconds for phase in phases[:-1])
    return last, sum(start <= at < start + last.seconds for at in attempts.sent_at) / len(last.outcomes)


@grpc.aio.Channel.register
class _CountingChannel:
    def __init__(self) -> None:
        self.inner: Any = None
        self.sent_at: list[float] = []

    def unary_unary(self, name: str) -> Callable[..., Any]:
        method = self.inner.unary_unary(name)

        def send(request: bytes, **options: Any) -> Any:
            self.sent_at.append(time.perf_counter())
            return method(request, **options)

        return send


def _plain_retries(method: Callable[..., Any]) -> Callable[..., Any]:
    async def call(request: bytes, **_: Any) -> Any:
        for _attempt in range(ATTEMPTS - 1):
            try:
                return await method(request, timeout=ATTEMPT_TIMEOUT)
            except grpc.aio.AioRpcError:
                continue
        return await method(request, timeout=ATTEMPT_TIMEOUT)

    return call


EXPERIMENTS = {
    each.__name__: each for each in (goodput, priority, calm, capacity_change, cpu_bound, storm, creep)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help=", ".join(EXPERIMENTS))
    parser.add_argument("--runtime", choices=["sync", "aio"])
    arguments = parser.parse_args()
    if unknown := set(arguments.experiments) - set(EXPERIMENTS):
        parser.error(f"unknown experiment: {', '.join(sorted(unknown))}")
    for name in arguments.experiments or EXPERIMENTS:
        EXPERIMENTS[name]([arguments.runtime] if arguments.runtime else ["sync", "aio"])


if __name__ == "__main__":
    main()
