"""The simulator's speed, and its figures beside those of real sockets."""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from resilience_grpc._simulation.running.run import compare, simulate
from resilience_grpc._simulation.scenario.loader import load_scenario
from resilience_grpc._simulation.scenario.model import Scenario

from ..harness.limited_server import WORKERS, Setup
from ..harness.open_loop import Phase
from ..harness.processes import METHOD
from ..harness.report import header, row
from .overload import waiting
from .overload.computing import our_client
from .overload.fan_out import CALLS, LOAD, POSSIBLE, TIMEOUT, through_frontend
from .overload.waiting import SMALL, STORM, ours, steady_phases

STORM_FILE = Path(__file__).parents[2] / "examples" / "scenarios" / "retry-storm.yaml"
SERVICE, METHOD_NAME = METHOD.strip("/").split("/")
NO_POLICY = "version: 1"
NETWORK_DELAY = "0.5ms"
SEED = 1
TOLERANCE = 0.1


class Figures(NamedTuple):
    goodput: float
    amplification: float | None  # None where the run on sockets does not count attempts.


def scaled(scenario: Scenario, factor: int) -> Scenario:
    """The same story, with the traffic and the capacity both multiplied."""
    services = {
        name: replace(each, normally=each.normally._replace(slots=each.normally.slots * factor))
        for name, each in scenario.services.items()
    }
    traffic = tuple(replace(each, per_second=each.per_second * factor) for each in scenario.traffic)
    return replace(scenario, services=services, traffic=traffic)


def cost(scenario: Scenario) -> tuple[float, int]:
    """The CPU time of both runs, and their attempts."""
    began = time.process_time()
    runs = compare(scenario, SEED).runs.values()
    return time.process_time() - began, sum(sum(series) for run in runs for series in run.offered.values())


def speed() -> None:
    storm = load_scenario(STORM_FILE)
    # The short run is timed on both sides of the long one, in case the machine's pace drifts.
    before, attempts = cost(storm)
    tenfold, more_attempts = cost(scaled(storm, 10))
    usual = (before + cost(storm)[0]) / 2
    header("The storm, both runs", "Attempts", "CPU time", "Cost")
    row("As written", f"{attempts:,}", f"{usual:.1f} s", "1x")
    row("10x traffic and capacity", f"{more_attempts:,}", f"{tenfold:.1f} s", f"{tenfold / usual:.1f}x")


def simulated(
    setup: Setup, phases: list[Phase], client_policy: str, timeout: float | None, at_once: bool | None = None
) -> Figures:
    """The last phase, in a scenario written from what the run on sockets is given.

    With `at_once`, the traffic goes through a frontend that fans out.
    """
    faults, end = [], 0
    for phase in phases:
        if phase.slots is not None:
            faults.append({"service": SERVICE, "start": f"{end}s", "slots": phase.slots})
        end += int(phase.seconds)
    [rate] = {phase.rate for phase in phases}
    traffic = {
        "method": METHOD,
        "per_second": rate,
        "duration": f"{end}s",
        "timeout": f"{timeout}s" if timeout else "off",
        "policy": "client.yaml",
    }
    service: dict[str, Any] = {
        "policy": "server.yaml",
        "threads": WORKERS if setup.runtime == "sync" else "off",
        "slots": setup.slots,
        "methods": {METHOD_NAME: {"latency": f"{setup.seconds}s"}},
    }
    services = {SERVICE: service}
    if at_once is not None:
        calls = {"calls": [METHOD] * CALLS, "parallel": at_once}
        services["bench.Frontend"] = {"methods": {"Page": calls}}
        traffic["method"] = "bench.Frontend/Page"
    scenario = {"version": 1, "duration": f"{end}s", "network_delay": NETWORK_DELAY, "services": services}
    files = {
        "scenario.yaml": yaml.safe_dump({**scenario, "traffic": traffic, "faults": faults}),
        "client.yaml": client_policy,
        "server.yaml": setup.policy or NO_POLICY,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        run = simulate(load_scenario(Path(folder, "scenario.yaml")), setup.policy is not None, SEED)
    last = range(end - int(phases[-1].seconds), end)
    return Figures(run.served(last).goodput, run.load(last, SERVICE).amplification or 0.0)


def retrying(setup: Setup, phases: list[Phase]) -> tuple[Figures, Figures]:
    results, amplification = waiting.with_retries(setup, phases)
    real = Figures(results.goodput, amplification)
    if setup.policy is not None:
        return real, simulated(setup, phases, waiting.RETRYING, waiting.RETRYING_TIMEOUT)
    # The benchmark's plain loop has no backoff, and no deadline but each attempt's.
    policy = yaml.safe_load(waiting.RETRYING)
    policy["client"]["defaults"]["retry"]["backoff"] = {"initial": "0s"}
    return real, simulated(setup, phases, yaml.safe_dump(policy), None)


def overloaded(setup: Setup) -> tuple[Figures, Figures]:
    # A scenario's clients have the library, so the real one has it too.
    real = Figures(waiting.steady(setup, 5, client=our_client).goodput, None)
    return real, simulated(setup, steady_phases(5), NO_POLICY, waiting.TIMEOUTS[setup.slots])


def fanned_out(setup: Setup, at_once: bool) -> tuple[Figures, Figures]:
    phases = steady_phases(LOAD * POSSIBLE / waiting.RATE)
    real = Figures(through_frontend(setup, at_once, phases)[1].goodput, None)
    return real, simulated(setup, phases, NO_POLICY, TIMEOUT, at_once)


def show(name: str, real: Figures, simulation: Figures) -> None:
    agrees = all(
        actual is None or abs(theirs - actual) <= TOLERANCE * actual
        for actual, theirs in zip(real, simulation, strict=True)
    )
    row(
        name,
        *(f"{each.goodput:.1f}/s" for each in (real, simulation)),
        *("" if each.amplification is None else f"{each.amplification:.2f}" for each in (real, simulation)),
        "yes" if agrees else "no",
    )


def reality() -> None:
    header("Run", "Goodput, sockets", "Simulated", "Amplification, sockets", "Simulated", "Within 10%")
    for runtime in ("sync", "aio"):
        show(f"Storm, {runtime}, plain retries", *retrying(Setup(runtime, *SMALL), STORM))
        show(f"Storm, {runtime}, policies", *retrying(ours(runtime, SMALL), STORM))
        show(f"5x, {runtime}, shedding", *overloaded(ours(runtime, SMALL)))
    show("5x, aio, shedding and retries", *retrying(ours("aio", SMALL), steady_phases(5)))
    for name, at_once in (("at once", True), ("in turn", False)):
        show(f"3x, aio, four calls {name}", *fanned_out(ours("aio", SMALL), at_once))


def main(argv: Sequence[str] = ()) -> None:
    experiments = {"speed": speed, "reality": reality}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=experiments)
    only = parser.parse_args(argv).only
    for name in [only] if only else experiments:
        experiments[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
