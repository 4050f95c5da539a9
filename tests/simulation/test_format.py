import re

import pytest

from resilience_grpc import PolicyError
from tests.simulation.scenarios import ROOT, chain, every_call, pair, single
from tests.support.simulation import as_text, load_scenario, make_plan, schema

PAGE = (ROOT / "docs" / "scenarios.md").read_text(encoding="utf-8")


@pytest.fixture
def mistakes(load):
    def mistakes(*texts):
        with pytest.raises(PolicyError) as caught:
            load(*texts)
        return caught.value.problems

    return mistakes


def test_every_mistake_in_the_scenario_and_its_policy_is_reported_at_once(mistakes):
    scenario = """\
services:
  shop.Cart:
    availabilty: 99%
    methods:
      Get: {latency: 20, calls: [shop.Stok/Get]}
  shop.Stock: {methods: {Get: {}}}
traffic:
  - {method: shop.Cart/Get, per_secnd: 5}
  - {method: shop.Cart/Get, per_second: many}
faults:
  - {service: shop.stock, slots: 0}
"""
    found = mistakes(scenario, "client: {default: {}}")
    assert [(each.line, each.column) for each in found] == [
        (5, 5),
        (7, 22),
        (7, 34),
        (10, 29),
        (11, 41),
        (13, 15),
        (2, 10),
    ]
    assert found[-1].file.endswith("policy.yaml")
    meant = re.findall(r"did you mean '(.*)'", "\n".join(map(str, found)))
    assert meant == ["availability", "shop.Stock/Get", "per_second", "shop.Stock", "defaults"]


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (single("availability: 99.9"), "ambiguous as a ratio"),
        (single("slots: 0"), "slots: expected a whole number from 1"),
        (single("policy: absent.yaml"), "policy 'absent.yaml': cannot read the file"),
        (single("policy: [a]"), "policy: expected a name, not a list"),
        (single(method="latency: {p99: 1s}"), "'p50' is missing"),
        (single(method="latency: {p50: 1s, p99: 10ms}"), "p99: expected from 1 to 1,000 times p50"),
        (single(method="latency: {p50: 1, p99: 1s}"), "needs a unit"),
        (single(method="latency: {p50: 1s, p95: 2s}"), "unknown key 'p95'"),
        (single(method="calls: [A]"), "unknown method 'A'"),
        (single(method="calls: [[A/Get]]"), "calls: expected keys such as 'method', not a list"),
        (single(method="calls: [A/Get]"), "form a cycle, so a request would never end: A/Get > A/Get"),
        (pair().replace("latency: 10ms", "calls: A/Get"), "A/Get > B/Get > A/Get"),
        (single(traffic=""), "'per_second' is missing"),
        (single(duration="1.5s"), "expected whole seconds"),
        (single(duration="2h", fault="start: 90m, slots: 0"), "the limit of 1h"),
        (single(fault="start: 1s"), "this fault changes nothing"),
        (single(fault="start: 10s, slots: 0"), "the run is over by then"),
        (single(fault="replicas: 2"), "A has only 1"),
        (single("replicas: 3", fault="replica: 4, slots: 0"), "A has only 3, numbered from 1"),
        (single("replicas: 3", fault="replica: 0, slots: 0"), "replica: expected a whole number from 1"),
        (single("replicas: 3", fault="replica: 1, replicas: 2"), "write 'availability: 0%'"),
        (single("replicas: 3", fault="replica: 1"), "this fault changes nothing"),
        (single().replace("{Get: {latency: 10ms}}", "7"), "methods: expected a mapping"),
        (single().replace("services:\n", "services:\n  a b: {methods: {Get: {}}}\n"), "not a service name"),
        (chain(1, rest="traffic: []"), "'traffic' is missing"),
        (chain(33), "deeper than the limit of 32"),
        (chain(101), "services: more than the limit of 100"),
        (chain(2, calls=2001), "calls: more than the limit of 2,000"),
    ],
)
def test_a_mistake_is_named_and_causes_no_others(mistakes, scenario, words):
    [mistake] = mistakes(scenario)
    assert words in mistake.message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "expected 'version: 1'"),
        (single(), "'version: 1' is missing"),
        ("version: 2\n" + single(), "reads version 1"),
        ("version: 1\nclient: {}", "this is a policy"),
    ],
)
def test_what_is_not_a_scenario_of_version_1_is_refused(tmp_path, text, words):
    (tmp_path / "file.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(PolicyError, match=words):
        load_scenario(tmp_path / "file.yaml")


def test_services_may_call_each_other_if_their_methods_form_no_cycle(load):
    text = (
        pair().replace("latency: 10ms", "calls: A/Ping").replace("A: {methods: {", "A: {methods: {Ping: , ")
    )
    assert list(load(text).methods) == ["A/Get", "B/Get", "A/Ping"]


def test_other_spellings_mean_the_same(load):
    other = """
x-quick: &quick {Latency: {p50: 0.01 s}}
Services:
  A: {threads: off, methods: {Get: {calls: /B/Get}}}
  B: {availability: 1, methods: {Get: *quick}}
traffic: {method: " /A/Get", per_second: "100"}
faults:
"""
    first, second = (as_text(make_plan(load(text, every_call("timeout: 1s")))) for text in (other, pair()))
    assert first == second


def test_a_service_may_have_its_own_policy_beside_the_scenario(load, tmp_path):
    (tmp_path / "own.yaml").write_text("{version: 1, client: {defaults: {timeout: 2s}}}", encoding="utf-8")
    plan = make_plan(load(pair("policy: own.yaml"), "client: {defaults: {timeout: 9s}}"))
    assert [each.gets for each in plan.deadlines] == [9, 2]


def test_the_scenarios_in_the_docs_hold_with_their_bulkhead_and_not_without(tmp_path):
    [policy] = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "policy.yaml").write_text(policy, encoding="utf-8")
    scenarios = re.findall(r"```yaml scenario\n(.*?)```", PAGE, re.DOTALL)
    assert scenarios
    for text in scenarios:
        (tmp_path / "shop.yaml").write_text(text, encoding="utf-8")
        assert make_plan(load_scenario(tmp_path / "shop.yaml")).findings == []
    (tmp_path / "policy.yaml").write_text(policy.replace("concurrency: {limit: 6}", ""), encoding="utf-8")
    [finding] = make_plan(load_scenario(tmp_path / "shop.yaml")).findings
    assert "every method stalls" in finding.message


def test_the_docs_name_every_key():
    sections = [
        each for each in vars(schema).values() if isinstance(each, type) and issubclass(each, schema.Section)
    ]
    assert {key for each in sections for key in each.model_fields if f"`{key}`" not in PAGE} == set()
