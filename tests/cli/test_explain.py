import itertools
import re

import pytest

from tests.support.authoring import level_values
from tests.support.plans import Reason, Route
from tests.support.virtual import Node

POLICY = r"""version: 1
mode: observe
client:
  defaults:
    timeout: 90 seconds
    retry: {max_attempts: 4}
    circuit_breaker: {open_for: 9s}
  services:
    a.Shop:
      idempotent: true
      concurrency: {limit: 40, mode: enforce}
      circuit_breaker: off
      methods:
        Get: {retry: {codes: [aborted]}}
        List: {hedge: {after: p99}, circuit_breaker: {}}
        Put: {retry: off, concurrency: {limit: 2}}
        Odd: {fallback: {response: {title: "caf\u00e9\e[2J\u009b"}}}
    a.Other:
      isolation: {}
      methods: {Get: {}}
server:
  trust_priority: true
  defaults: {concurrency: {limit: 5}}
"""


@pytest.fixture
def explain(run_in_folder):
    def lines(name):
        status, out, err = run_in_folder(f"explain p.yaml {name}", {"p.yaml": POLICY})
        assert (status, err) == (0, "")
        return [re.sub(r"  +", " | ", line.strip()) for line in out.splitlines()]

    return lines


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.Shop/Get", "timeout | 90s | line 5 | not for streams"),
        ("a.Shop/Get", "retry.max_attempts | 4 | line 6"),
        ("a.Shop/Get", "retry.codes | [ABORTED] | line 14"),
        ("a.Shop/Get", "retry.backoff.initial | 25ms | default"),
        ("a.Shop/Get", "circuit_breaker | off | line 12"),
        ("a.Shop/Get", "concurrency.mode | enforce | line 11"),
        ("a.Shop/Get", "trust_priority | true | line 22"),
        ("List", "retry | off | line 15 | replaced by hedge"),
        ("List", "hedge.after | p99 | line 15"),
        ("List", "circuit_breaker.open_for | 5s | default"),
        ("List", "circuit_breaker.mode | observe | line 2"),
        ("Odd", 'fallback.response | {"title": "caf\xe9\\u001b[2J\\x9b"} | line 17'),
        ("a.Other/Get", "isolation.threads | 10 | default | only for commands"),
        ("grpc.health.v1.Health/Check", "concurrency.limit | 5 | line 23 | does not apply to this service"),
        ("a.Shop/Get", "state of retry_budget: shared by Get, List, Odd, and the service's unnamed methods"),
        ("a.Other/Get", "state of isolation: shared by Get, and the service's unnamed methods"),
        ("List", "state of circuit_breaker: this method's own"),
        ("Put", "state of concurrency: this method's own, because its settings are not the service's"),
        ("a.Other", "state of circuit_breaker: one for each method"),
        (
            "a.Shop/Lst",
            "The file does not name Lst, so it gets the settings of its service; did you mean 'List'?",
        ),
        ("Shop/Get", "The file does not name Shop, so it gets the defaults; did you mean 'a.Shop'?"),
    ],
)
def test_a_method_shows_its_values_their_lines_and_its_state(explain, name, line):
    assert line in explain(name)


def test_a_method_that_is_never_repeated_shows_no_budget(explain):
    assert [line for line in explain("Put") if "retry" in line] == ["retry | off | line 16"]


@pytest.mark.parametrize(
    ("retry", "attempts"),
    [
        ("", "3 | default | only for streams, because of stream.resume"),
        ("retry: off", "3 | default | only for streams, because of stream.resume"),
        ("retry: {max_attempts: 5}", "5 | line 2"),
    ],
)
def test_a_resumed_stream_shows_the_retry_settings_that_it_gets(run_in_folder, retry, attempts):
    text = f"client: {{defaults: {{idempotent: true, stream: {{resume: {{handler: h}}}}, {retry}}}}}"
    out = run_in_folder("explain p.yaml a.B/Watch", {"p.yaml": f"version: 1\n{text}"}).out
    lines = [re.sub(r"  +", " | ", line.strip()) for line in out.splitlines()]
    assert attempts.startswith(f"{Node(text).registry.client_plan(Route('/a.B/Watch', True)).max_attempts} ")
    assert f"retry.max_attempts | {attempts}" in lines
    assert any(line.startswith("retry_budget.ratio | 10% | default") for line in lines)
    assert "state of retry_budget: one for each service" in lines
    assert " retry," not in out and "does not apply" not in out


@pytest.mark.parametrize("name", ["/a.Shop/List", "a.Shop.List", "List"])
def test_a_method_may_be_named_as_other_tools_write_it(explain, name):
    assert explain(name) == explain("a.Shop/List")


def test_without_a_method_every_level_is_shown(explain):
    titles = [line for line in explain("") if line.startswith(("client: ", "server: "))]
    assert titles[:4] == [
        "client: the whole process",
        "client: defaults",
        "client: a.Shop",
        "client: a.Shop/Get",
    ]
    assert len(titles) == 11


@pytest.mark.parametrize(
    ("name", "cause"),
    [("Get", "a method of a.Shop, a.Other"), ("Lst", "did you mean 'List'"), ("a/b/c", "not a name")],
)
def test_an_unclear_name_says_why(run_in_folder, name, cause):
    status, out, err = run_in_folder(f"explain p.yaml {name}", {"p.yaml": POLICY})
    assert (status, out) == (2, "") and cause in err


def test_a_broken_file_gives_its_errors(run_in_folder):
    status, _, err = run_in_folder("explain p.yaml", {"p.yaml": "version: 2"})
    assert status == 1 and err.startswith("p.yaml:1:10: ")


def test_the_mode_shown_is_the_one_that_the_compiler_uses():
    for modes in itertools.product(["", "mode: observe,", "mode: enforce,"], repeat=4):
        file, side, level, breaker = modes
        text = f"{file.rstrip(',')}\nclient: {{{side} defaults: {{{level} circuit_breaker: {{{breaker}}}}}}}"
        registry = Node(text).registry
        shown = {
            value.key: value.text for value in level_values(registry.policy, registry.policy.client.defaults)
        }
        is_observed = Reason.CIRCUIT_OPEN in registry.client_plan(Route("/a.B/C", False)).observed
        assert shown["circuit_breaker.mode"] == ("observe" if is_observed else "enforce"), modes


DEPLOYMENT = {
    "base.yaml": """version: 1
client:
  defaults: {timeout: 1s}
  services:
    a.*: {detached: true, circuit_breaker: {by: x-tenant}}
  targets:
    orders:443: {defaults: {timeout: 4s}, replicas: {slow_start: 1s}}
server:
  routes: {"GET /books/*": {timeout: 500ms, concurrency: {limit: 1, by: who}}}
""",
    "prod.yaml": "client:\n  defaults: {timeout: 2s}\n  replicas: {balance: round_robin}",
}


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        ("a.B/C", "timeout | 2s | prod.yaml:2 | not for streams"),
        ("a.B/C", "detached | true | base.yaml:5"),
        ("a.B/C", "state of circuit_breaker: this method's own; separate for each value of x-tenant"),
        ("a.B/C", "Use --target to see what it gets at these targets: orders:443."),
        ("a.*", "client: a.*"),
        ("a.B/C --target orders:443", "timeout | 4s | base.yaml:7 | not for streams"),
        ("a.B/C --target orders:443", "replicas.slow_start | 1s | base.yaml:7"),
        ("a.B/C --target orders:443", "replicas.balance | round_robin | prod.yaml:3"),
        (
            "a.B/C --target orders",
            "The file does not name the target 'orders', so nothing changes for it; "
            "did you mean 'orders:443'?",
        ),
        ("--target orders:443", "client: a.* at target orders:443"),
        ("/books/7", "timeout | 500ms | base.yaml:9"),
        ("/books/7", "state of concurrency: this route's own; separate for each value of who"),
        ("/films/7", "No route matches GET /films/7, so it gets the server's defaults."),
        ("/a.B/C", "client: a.B/C"),
        ("", "client: defaults at target orders:443"),
        ("", "client: the replicas of target orders:443"),
        ("", "server: GET /books/*"),
    ],
)
def test_wildcards_targets_routes_and_overlays_are_explained(run_in_folder, arguments, line):
    status, out, _ = run_in_folder(f"explain base.yaml {arguments} --overlay prod.yaml", DEPLOYMENT)
    assert status == 0 and line in [re.sub(r"  +", " | ", each.strip()) for each in out.splitlines()]
