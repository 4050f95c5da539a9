"""Figures that the literature agrees on, each computed from a scenario file."""

import math
import re
import shutil

import pytest
from pytest import approx

from tests.simulation.scenarios import EXAMPLES, single
from tests.support.simulation import MONTH, YEAR, Kind, Resource, compare, load_scenario, make_plan

THREADS = Resource("shop.Checkout", Kind.THREADS)


@pytest.fixture(scope="module")
def checkout():
    return make_plan(load_scenario(EXAMPLES / "checkout.yaml"))


@pytest.fixture(scope="module")
def storm():
    return compare(load_scenario(EXAMPLES / "retry-storm.yaml"), seed=1)


def test_three_nines_is_43_minutes_in_30_days(load):
    [entry] = make_plan(load(single("availability: 99.9%"))).availability
    assert round(entry.downtime(MONTH) / 60) == 43


def test_four_nines_is_53_minutes_a_year(load):
    [entry] = make_plan(load(single("availability: 99.99%"))).availability
    assert round(entry.downtime(YEAR) / 60) == 53


def test_two_replicas_at_two_nines_give_four(load):
    [entry] = make_plan(load(single("availability: 99%, replicas: 2"))).availability
    assert entry.share == approx(0.9999, abs=1e-12)


def test_thirty_dependencies_at_four_nines_give_99_7(load):
    names = [f"D{number}" for number in range(30)]
    lines = [f"  {name}: {{availability: 99.99%, methods: {{Get: {{}}}}}}\n" for name in names]
    calls = ", ".join(f"{name}/Get" for name in names)
    text = f"services:\n{''.join(lines)}  A: {{methods: {{Get: {{calls: [{calls}]}}}}}}\n"
    [entry] = make_plan(load(text + "traffic: {method: A/Get, per_second: 1}")).availability
    assert round(entry.share, 4) == 0.997


def test_an_order_needs_three_services_and_not_the_one_with_a_fallback(checkout):
    order = checkout.availability[0]
    assert [round(share, 6) for share in order.factors.values() if share < 1] == [0.999, 0.999, 0.9995]
    assert round(order.share, 4) == 0.9975


def test_three_layers_of_four_attempts_make_64_against_4(checkout):
    order = checkout.amplification[0]
    assert (len(order.path), order.independent, order.shared, order.if_replies_are_lost) == (3, 64, 4, 10)


def test_the_dependencies_need_20_5_and_500_and_their_bulkheads_confine_the_harm(checkout):
    slow = checkout.concurrency[10.0]
    uses = [
        slow[Resource("shop.Checkout", Kind.CALLS, f"shop.{name}")]
        for name in ("Payment", "Inventory", "Recommendations")
    ]
    assert [use.needs for use in uses] == approx([20, 5, 500])
    assert [(use.limit, use.is_over()) for use in uses] == [(60, False), (40, False), (100, True)]
    assert (slow[THREADS].needs, slow[THREADS].without_limits) == approx((125, 525))
    assert checkout.findings == []


def test_without_bulkheads_the_shared_pool_of_200_stalls(tmp_path):
    shutil.copy(EXAMPLES / "checkout.yaml", tmp_path)
    policy = (EXAMPLES / "checkout.policy.yaml").read_text(encoding="utf-8")
    (tmp_path / "checkout.policy.yaml").write_text(re.sub(r".*concurrency.*\n", "", policy), encoding="utf-8")
    [finding] = make_plan(load_scenario(tmp_path / "checkout.yaml")).findings
    assert finding.is_contradiction
    assert "threads: needs 525 of 200, so every method stalls" in finding.message


@pytest.mark.thorough
def test_the_simulation_agrees_that_the_pool_stalls_and_the_bulkheads_hold(checkout):
    comparison, during = compare(checkout.scenario, seed=1), range(20, 35)
    assert comparison.plain.served(during).share < 0.05
    served = comparison.policies.served(during)
    assert served.share > 0.999
    assert served.degraded / served.requests == approx(1 - 100 / 500, abs=0.03)


def test_probes_every_10_s_with_a_threshold_of_3_detect_in_30_s(checkout):
    assert [each.by_probes for each in checkout.detection if each.edge.callee.service == "shop.Payment"] == [
        30
    ]


def test_a_lag_of_2_s_at_50_orders_a_second_risks_100(checkout):
    assert [each.writes for each in checkout.writes_at_risk] == [100]


@pytest.mark.thorough
def test_plain_retries_still_offer_3200_a_second_at_the_end_of_the_storm(storm):
    assert storm.plain.offered["shop.Catalog"][59] == approx(3200, rel=0.05)
    assert storm.plain.load(range(20, 60), "shop.Catalog").amplification == approx(4, rel=0.01)
    assert storm.plain.served(range(20, 60)).share < 0.01
    assert storm.plain.time_to_recover() == math.inf


@pytest.mark.thorough
def test_the_policies_are_back_to_800_a_second_by_20_s(storm):
    assert storm.policies.load(range(15, 20), "shop.Catalog").offered == approx(800, rel=0.05)
    assert storm.policies.load(range(20, 60), "shop.Catalog").amplification == approx(1, abs=0.01)
    assert storm.policies.served(range(20, 60)).share > 0.999
    assert storm.policies.time_to_recover() <= 7


@pytest.mark.thorough
def test_slow_reviews_take_searches_down_only_with_plain_retries():
    scenario = load_scenario(EXAMPLES / "slow-dependency.yaml")
    comparison, searches, during = compare(scenario, seed=1), scenario.traffic[1], range(15, 28)
    assert comparison.plain.served(during, searches).share < 0.3
    assert comparison.policies.served(during, searches).share > 0.999
