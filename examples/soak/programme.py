"""Runs the bookstore under mixed load and every kind of fault, and exits with 1 if a check fails."""

import argparse
import math
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ..bookstore.services import FRONT_DOOR, SERVICES
from ..launcher.settings import silence_logs
from ..launcher.store import Store, open_store
from ..launcher.variant import Variant
from ..launcher.vitals import read_vitals
from ..launcher.witness import read_record
from . import checks
from .callers import Callers
from .checks import CALLERS, Finding, Readings
from .control import run_control
from .havoc import Havoc
from .policy_file import MAX_ATTEMPTS, PolicyFile
from .tally import Tally

# Killing a process would hide its leaks, so these are killed only in the first quarter.
_WATCHED = (FRONT_DOOR, "storefront", "checkout", "inventory-1")
_EXPENDABLE = [name for each in SERVICES.values() for name in each.process_names if name not in _WATCHED]
_CALLS_BETWEEN_CALMS = 25_000
_RECOVERY_SECONDS = 4.0  # For the usual policy to be loaded, connections made again and breakers closed.
_CALM_SECONDS = 2.0
_MINUTES, _CALLS = 90, 200_000
_SETTLING_SECONDS = 10.0
_PAUSE_SECONDS = 0.25


def main() -> None:
    arguments = _parse_arguments()
    silence_logs()
    print(f"Seed {arguments.seed}, at least {arguments.calls:,} calls", flush=True)
    findings = soak(arguments.seed, arguments.calls, arguments.slack, arguments.minutes)
    for finding in findings:
        print(f"{'ok' if finding.holds else 'BREACH':<7}{finding.subject:<15}{finding.figures}".rstrip())
    sys.exit(0 if all(finding.holds for finding in findings) else 1)


def soak(seed: int, calls: int, slack: float, minutes: float) -> list[Finding]:
    started_at, tally = time.monotonic(), Tally(seed)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="soak-")))
        policy, record = PolicyFile(folder / "policy.yaml"), str(folder / "record")
        store = stack.enter_context(
            open_store(Variant(str(policy.path), allow_faults=True), quiet=True, proxied=True, witness=record)
        )
        # A short run has the same faults as a long one, closer together.
        havoc = Havoc(store, policy, seed, longest_calm=min(4.0, 0.4 + calls / 50_000))
        callers, calms = Callers(store, tally, lambda: havoc.replicas, stack), []

        def run(more_calls: float, victims: Sequence[str], kills_a_round: int) -> None:
            goal, give_up_at = tally.ended + more_calls, started_at + 60 * minutes
            havoc.wreak(victims, kills_a_round, lambda: tally.ended >= goal or time.monotonic() > give_up_at)
            print(f"{time.monotonic() - started_at:5.0f} s {tally.ended:9,} calls", flush=True)

        def run_with_calms(more_calls: float) -> Readings:
            stretches = math.ceil(more_calls / _CALLS_BETWEEN_CALMS)
            for _ in range(stretches):
                with callers.calling():
                    run(more_calls / stretches, _EXPENDABLE, kills_a_round=1)
                callers.call_gently(_RECOVERY_SECONDS)
                calms.append(callers.call_gently(_CALM_SECONDS))
            return _at_rest(store)

        with callers.calling():
            run(calls / 4, _WATCHED, kills_a_round=len(_WATCHED))
        middle, cut_short_by_middle = run_with_calms(calls / 4), tally.cut_short.copy()
        end, recovery = run_with_calms(calls / 2), _recovery(store)
        bare = run_control(tally.cut_short - cut_short_by_middle)

        for title, counts in (("Made", tally.styles), ("Ended", tally.outcomes), ("Faults", havoc.done)):
            print(f"{title}: {_listed(counts)}")
        return [
            checks.calls_end(tally, calls),
            checks.deadlines(tally, slack),
            checks.attempts(read_record(record), MAX_ATTEMPTS),
            checks.charges(read_record(record)),
            checks.streams(tally.streams),
            checks.calm(calms),
            checks.scripts(havoc.script_report),
            *checks.patterns(havoc.pattern_figures, havoc.pattern_failure),
            checks.permits(middle, end),
            *checks.flatness(middle, end, (CALLERS, *_WATCHED), bare),
            checks.reloads(end),
            recovery,
        ]


def _at_rest(store: Store) -> Readings:
    """Handlers run on after their callers, and the outbox has its points to replay, so this waits a while."""
    give_up_at = time.monotonic() + _SETTLING_SECONDS
    while True:
        time.sleep(_PAUSE_SECONDS)
        readings = {name: process.vitals() for name, process in store.processes.items()}
        readings[CALLERS] = read_vitals(store.resilience)
        if not any(each.permits_out for each in readings.values()) or time.monotonic() > give_up_at:
            return readings


def _recovery(store: Store) -> Finding:
    """A breaker that had lost its probe would never close."""
    try:
        return Finding(
            "Recovery", True, f"an order was served after {store.order_until_served() * 1000:,.0f} ms"
        )
    except TimeoutError as error:
        return Finding("Recovery", False, str(error))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples.soak", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="chooses the calls and the faults; default %(default)s")
    add("--calls", type=int, default=_CALLS, help="the least that the callers make; default %(default)s")
    add(
        "--slack",
        type=float,
        default=0.5,
        help="seconds that a call may outlive its deadline; default %(default)s",
    )
    add(
        "--minutes",
        type=float,
        help=f"stop, and fail, if the calls take longer; default {_MINUTES}, "
        f"or as many for each {_CALLS:,} calls if that is more",
    )
    arguments = parser.parse_args()
    if arguments.minutes is None:
        arguments.minutes = _MINUTES * max(1, arguments.calls / _CALLS)
    if not all(0 < value < math.inf for value in (arguments.calls, arguments.slack, arguments.minutes)):
        parser.error("--calls, --slack and --minutes must be above zero")
    return arguments
