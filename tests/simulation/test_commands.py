import json

import pytest

from tests.simulation.scenarios import EXAMPLES, chain, every_call, pair, single
from tests.support.cli import main, show_progress_at_once

SHORT = single(fault="start: 1s, duration: 1s, replicas: 0", duration="4s")


@pytest.fixture
def command(capsys):
    def command(*arguments):
        return main([str(each) for each in arguments]), *capsys.readouterr()

    return command


@pytest.mark.parametrize("name", ["checkout", "retry-storm", "slow-dependency"])
def test_the_examples_have_nothing_to_warn_of(command, name):
    status, out, _ = command("plan", "--strict", EXAMPLES / f"{name}.yaml")
    assert (status, out.splitlines()[-1]) == (0, "Contradictions: 0. Warnings: 0.")


def test_the_plan_prints_its_figures(command):
    out = " ".join(command("plan", EXAMPLES / "checkout.yaml")[1].split())
    for words in ("PlaceOrder 99.75% 108 min 21.9 h", "64 4 10", "500 100 refuses 80%", "50/s 2 s 100"):
        assert words in out
    assert "only if failures are independent" in out


def test_a_contradiction_fails_the_plan_and_says_where(command, write):
    path = write(pair(latency="2s"), every_call("timeout: 1s"))
    status, out, _ = command("plan", path)
    assert status == 1
    assert f"{path}:5:40: contradiction: " in out


def test_a_warning_fails_only_a_strict_plan(command, write):
    path = write(single())
    assert [command("plan", path)[0], command("plan", path, "--strict")[0]] == [0, 1]


@pytest.mark.parametrize("name", ["plan", "simulate"])
def test_a_faulty_scenario_is_reported_on_standard_error(command, write, name):
    status, out, err = command(name, write(single(method="calls: A/Get")))
    assert (status, out) == (1, "")
    assert "cycle" in err


@pytest.mark.parametrize("scenario", [single(traffic="per_second: 1e6"), chain(32, calls=2)])
def test_too_much_traffic_is_refused_before_the_run_but_can_be_planned(command, write, scenario):
    path = write(scenario)
    status, _, err = command("simulate", path)
    assert status == 2
    assert "calls before any retry, and the limit is 2,000,000" in err
    assert command("plan", path)[0] == 0


def test_the_runs_are_side_by_side(command, write):
    status, out, _ = command("simulate", write(SHORT, every_call("retry: {}")))
    assert status == 0
    for words in ("plain retries policies", "time to recover 0 s", "retry_suppressed (budget)"):
        assert words in " ".join(out.split())


def test_json_has_a_value_for_each_second_and_progress_stays_out_of_it(command, write, monkeypatch):
    show_progress_at_once(monkeypatch)
    _, out, err = command("simulate", write(SHORT), "--json", "--seed", 7)
    data = json.loads(out, parse_constant=pytest.fail)
    assert data["seed"] == 7
    for run in (data["plain_retries"], data["policies"]):
        assert [p99 is None for p99 in run["requests"]["series"]["p99"]] == [False, True, False, False]
        assert run["services"]["A"]["series"]["amplification"] == [1, 1, 1, 1]
    assert err.startswith("simulating: ")


def test_a_run_with_no_requests_is_reported_and_drawn(command, write, tmp_path):
    path = write(single(traffic="per_second: 0.0001", duration="1s"))
    assert command("simulate", path, "--plot", tmp_path / "plot.png")[0] == 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "words"), [("plot.txt", "must end in"), ("absent/plot.png", "no folder")])
def test_a_plot_that_cannot_be_written_is_refused_before_the_run(write, tmp_path, capsys, name, words):
    with pytest.raises(SystemExit):
        main(["simulate", str(write(SHORT)), "--plot", str(tmp_path / name)])
    assert words in capsys.readouterr().err
