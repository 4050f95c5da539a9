"""The benchmarks' statistics are right, and their harness still runs. No timing is judged here."""

import asyncio
import math
from dataclasses import replace
from functools import partial

import pytest

from benchmarks.__main__ import main
from benchmarks.experiments import amplification, overhead
from benchmarks.harness.bench import Options
from benchmarks.harness.paired import Estimate, differences, estimate, interleave, ratios
from benchmarks.harness.runner import run_here
from benchmarks.harness.targets import Target
from benchmarks.peers import PEERS


def rows(output):
    lines = (line.strip("|").split("|") for line in output.splitlines() if line.startswith("| "))
    return {label.strip(): [cell.strip() for cell in cells] for label, *cells in lines}


@pytest.mark.parametrize(("count", "low", "high"), [(6, 1, 6), (10, 2, 9), (20, 6, 15), (100, 40, 61)])
def test_the_interval_has_the_ranks_of_the_sign_test(count, low, high):
    assert estimate(range(count, 0, -1)) == ((count + 1) / 2, low, high)


def test_five_rounds_give_no_interval():
    assert estimate([1, 2, 3, 4, 5]) == (3, -math.inf, math.inf)


def test_pairing_sees_a_small_cost_through_drift_and_a_stall():
    bare = [200 + 50 * number for number in range(20)]
    wrapped = [each + 7 for each in bare]
    wrapped[3] += 10_000
    assert estimate(differences(wrapped, bare)) == (7, 7, 7)
    assert estimate(ratios([2 * each for each in bare], bare)) == (2, 2, 2)


def test_each_round_runs_every_variant_once_in_a_changing_order():
    order = []

    async def take(name):
        order.append(name)
        return (len(order) - 1) // 3

    samples = asyncio.run(interleave({name: partial(take, name) for name in "abc"}, 0, min_rounds=8))
    assert samples == {name: list(range(1, 9)) for name in "abc"}  # Round 0 only warms up.
    assert set(order[::3]) == set("abc")


@pytest.mark.parametrize(
    ("figure", "is_floor", "verdict"),
    [
        (Estimate(8, 7, 10), False, "met"),
        (Estimate(9, 8, 11), False, "within noise of the target"),
        (Estimate(12, 11, 13), False, "MISSED"),
        (Estimate(12, 11, 13), True, "met"),
        (9, True, "MISSED"),
    ],
)
def test_a_verdict_needs_the_whole_interval(figure, is_floor, verdict):
    assert Target("", figure, "d", 10, is_floor).verdict == verdict


def test_a_missing_peer_gets_a_row_that_says_so(runtime, monkeypatch, capsys):
    monkeypatch.setitem(PEERS, "tenacity", replace(PEERS["tenacity"], packages=("absent_package",)))
    run_here(overhead.measure, Options(quick=True, variants=("ours", "ours-sdk", "tenacity")), runtime)
    table = rows(capsys.readouterr().out)
    assert table["tenacity with pybreaker"] == ["not installed"]
    assert float(table["resilience_grpc"][0].split()[0]) > 0


def test_a_chain_of_real_services_is_counted(capsys):
    run_here(amplification.measure, Options(quick=True, variants=("ours", "pushback")), "sync")
    table = rows(capsys.readouterr().out)
    assert table["resilience_grpc"][:3] == table["grpcio retries, pushback by hand"][:3] == ["4", "4", "4"]


@pytest.mark.parametrize("arguments", [["costs"], ["cost", "--variants", "ours,theirs"]])
def test_an_unknown_name_is_refused_before_anything_runs(arguments, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    printed = capsys.readouterr()
    assert "choose from" in printed.err
    assert not printed.out
