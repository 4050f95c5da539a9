import math

import pytest
from pytest import approx

from resilience_grpc import PolicyError
from tests.simulation.scenarios import calls_to, chain, every_call, pair, single
from tests.support.simulation import Kind, Resource, as_text, make_plan, percentage

SECOND = every_call("timeout: 1s")
TWO_CALLS = """
services:
  A: {threads: 1000, methods: {Get: {parallel: %s, calls: [B/Get, B/Get]}}}
  B: {availability: 99%%, methods: {Get: {latency: 600ms}}}
traffic: {method: A/Get, per_second: 10}
"""


@pytest.fixture
def plan(load):
    return lambda *texts: make_plan(load(*texts))


@pytest.mark.parametrize(
    ("call", "settings", "share"),
    [
        ("", "", 0.9),
        ("required: false", "", 1),
        ("", "fallback: {response: {}}", 1),
        ("", "fallback: {handler: spare}", 1),
        ("", "fallback: {handler: spare, codes: [NOT_FOUND]}", 0.9),
        ("", "idempotent: true, fallback: {cache_for: 1h}", 0.9),
    ],
)
def test_a_call_is_required_unless_something_always_stands_in(plan, call, settings, share):
    [entry] = plan(pair(call=call, back="availability: 90%"), calls_to("B", settings)).availability
    assert entry.share == approx(share)


def test_a_service_called_twice_counts_once(plan):
    assert plan(TWO_CALLS % "false").availability[0].share == approx(0.99)


@pytest.mark.parametrize(
    ("settings", "share"),
    [("retry: {}", 0.999), ("retry: {}, idempotent: false", 0.9), ("retry: {codes: [ABORTED]}", 0.9)],
)
def test_retries_help_only_where_they_would_be_made(plan, settings, share):
    [entry] = plan(pair(back="availability: 90%"), every_call(settings)).availability
    assert (entry.share, entry.with_retries) == approx((0.9, share))


@pytest.mark.parametrize(("layers", "figures"), [(1, (4, 4, 4)), (5, (1024, 4, 16)), (10, (1048576, 4, 31))])
def test_amplification_by_depth(plan, layers, figures):
    [worst] = plan(chain(layers), every_call("retry: {max_attempts: 4}")).amplification
    assert (worst.independent, worst.shared, worst.if_replies_are_lost) == figures


def test_a_graph_with_billions_of_paths_is_planned_without_walking_them(plan):
    result = plan(chain(32, calls=3), SECOND)
    assert len(result.deadlines) == 1 + 31 * 3
    assert "Contradictions: 0" in as_text(result)


def test_a_call_gets_what_is_left_after_the_margin_and_the_calls_before_it(plan):
    assert [each.gets for each in plan(TWO_CALLS % "false", SECOND).deadlines] == approx([1, 0.95, 0.35])
    assert [each.gets for each in plan(TWO_CALLS % "true", SECOND).deadlines] == approx([1, 0.95, 0.95])


def test_a_handler_is_held_no_longer_than_its_deadline(plan):
    assert plan(TWO_CALLS % "false", SECOND).concurrency[None][Resource("A", Kind.THREADS)].needs == approx(
        9.5
    )


ATTEMPTS = "idempotent: true, retry: {max_attempts: 4, attempt_timeout: %s}"
SURGE = "per_second: 100}, {method: A/Get, per_second: 900, start: 2s"


@pytest.mark.parametrize(
    ("scenario", "policy", "is_contradiction", "words"),
    [
        (pair(latency="2s"), SECOND, True, "traffic > A/Get > B/Get takes 2 s but gets 950 ms"),
        (pair(latency="200ms", traffic="per_second: 1, timeout: 100ms"), SECOND, True, "but gets 95 ms"),
        (pair(), calls_to("B", ATTEMPTS % "1s", "timeout: 1s"), True, "time for 1 of its 4 attempts"),
        (pair(), calls_to("B", ATTEMPTS % "400ms", "timeout: 1s"), False, "time for 3 of its 4 attempts"),
        (pair(), calls_to("B", "idempotent: true, hedge: {after: 1s}", "timeout: 1s"), True, "never starts"),
        (pair(), calls_to("B", "timeout: 5s", "timeout: 1s"), False, "a caller that gives up after 1 s"),
        (single(method="latency: {p50: 100ms, p99: 2s}"), SECOND, False, "takes 2 s at its p99"),
        (single(), "", False, "has no deadline"),
        (single(), SECOND + "\nserver: {defaults: {min_time_remaining: 2s}}", True, "min_time_remaining"),
        (
            pair(latency="100ms"),
            calls_to("B", "concurrency: {limit: 5}", "timeout: 1s"),
            True,
            "needs 10 of 5",
        ),
        (pair(latency="100ms"), calls_to("B", "concurrency: {limit: 11}", "timeout: 1s"), False, "burst"),
        (single(), every_call("timeout: 1s, rate_limit: {per_second: 50}"), True, "needs 100 of 50"),
        (single(), SECOND + "\nserver: {defaults: {rate_limit: {per_second: 50}}}", True, "needs 100 of 50"),
        (single(method="latency: 0.1s"), SECOND + "\nserver: {load_shedding: {limit: 5}}", True, "10 of 5"),
        (single("slots: 2", "latency: 100ms"), SECOND, True, "slots: needs 10 of 2"),
        (single("slots: 2", traffic=SURGE), SECOND, False, "from 2 s, A, slots: needs 10 of 2"),
        (pair("threads: 16", fault="slots: 0"), SECOND, True, "needs 95 of 16, so every method stalls"),
        (
            pair("threads: 16", fault="slots: 0"),
            calls_to("B", "concurrency: {limit: adaptive}", "timeout: 1s"),
            False,
            "simulate it",
        ),
        (single(traffic="per_second: 1"), every_call("timeout: 1s, circuit_breaker: {}"), False, "min_calls"),
        (single(), calls_to("shop.A", "retry: {}", "timeout: 1s"), False, "for shop.A, and none for A"),
        (single(), calls_to("A", "methods: {Gett: {}}", "timeout: 1s"), False, "A/Gett, and none for A/Get"),
    ],
)
def test_each_mistake_is_found_once(plan, scenario, policy, is_contradiction, words):
    [finding] = plan(scenario, policy).findings
    assert words in finding.message
    assert finding.is_contradiction == is_contradiction


@pytest.mark.parametrize(
    ("scenario", "policy"),
    [
        (pair(), SECOND),
        (single("slots: 2, replicas: 10", "latency: 100ms"), SECOND),
        (pair(latency="100ms"), calls_to("B", "concurrency: {limit: 5, mode: observe}", "timeout: 1s")),
        (pair("threads: 16", fault="slots: 0"), calls_to("B", "concurrency: {limit: 8}", "timeout: 1s")),
        (pair("threads: 16", fault="slots: 0"), SECOND + "\nserver: {defaults: {concurrency: {limit: 8}}}"),
        (pair("threads: 16", fault="replicas: 0"), SECOND),
        (single("slots: 2", traffic=SURGE), SECOND + "\nserver: {load_shedding: {}}"),
    ],
)
def test_what_holds_is_left_alone(plan, scenario, policy):
    assert plan(scenario, policy).findings == []


def test_a_bulkhead_bounds_a_wait_that_has_no_end(plan):
    result = plan(pair("threads: 16", fault="slots: 0"), calls_to("B", "concurrency: {limit: 8}"))
    threads = result.concurrency[0.0][Resource("A", Kind.THREADS)]
    assert (threads.needs, threads.without_limits) == (approx(8), math.inf)
    assert "nan" not in as_text(result)


def test_concurrency_follows_the_mean_and_not_the_median(plan):
    uses = plan(single("slots: 50", "latency: {p50: 100ms, p99: 1s}")).concurrency[None]
    assert uses[Resource("A", Kind.SLOTS)].needs == approx(16.3, abs=0.05)


@pytest.mark.parametrize(
    ("breaker", "seconds"), [("{consecutive_failures: 20}", 0.4), ("{failure_rate: 30%, window: 20s}", 6)]
)
def test_each_replica_has_its_own_breaker_to_open(plan, breaker, seconds):
    [detection] = plan(pair("replicas: 2"), calls_to("B", f"circuit_breaker: {breaker}")).detection
    assert detection.by_breaker == approx(seconds)


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (0.5, "50%"), (0.9975012, "99.75%"), (0.9999, "99.99%"), (1 - 1e-12, "over 99.99999%")],
)
def test_a_share_is_never_rounded_up_to_all(share, text):
    assert percentage(share) == text


@pytest.mark.parametrize("timing", ["duration: 10s", "start: 0s, duration: 1h", "start: 1s", "duration: 5s"])
def test_timed_traffic_is_normal_traffic_if_there_is_no_other(plan, timing):
    [finding] = plan(single("slots: 2", "latency: 100ms", f"per_second: 100, {timing}"), SECOND).findings
    assert finding.is_contradiction and "needs 10 of 2" in finding.message


def test_traffic_that_lasts_exactly_the_run_is_no_surge(plan):
    traffic = "per_second: 15}, {method: A/Get, per_second: 15, duration: 10s"
    [finding] = plan(single("slots: 2", "latency: 100ms", traffic), SECOND).findings
    assert finding.is_contradiction and "needs 3 of 2" in finding.message


def test_a_surge_is_planned_again_when_the_normal_traffic_ends(plan):
    traffic = "per_second: 10, duration: 5s}, {method: A/Get, per_second: 30, start: 2s"
    uses = plan(single("slots: 9", "latency: 100ms", traffic), SECOND).concurrency
    needs = {time: each[Resource("A", Kind.SLOTS)].needs for time, each in uses.items()}
    assert needs == approx({None: 1, 2: 4, 5: 3})


@pytest.mark.parametrize(
    ("top", "front", "back", "seconds", "limit"),
    [
        ("", "", "", 1, 10),
        ("", "", "target: 'b:443'", 2, 20),
        ("overlays: prod.yaml\n", "", "", 3, 10),
        ("overlays: [prod.yaml]\n", "overlays: [eu.yaml]", "", 3, 40),
        ("overlays: [prod.yaml]\n", "policy: policy.yaml", "", 1, 10),
    ],
)
def test_wildcards_targets_and_overlays_reach_the_plan(plan, tmp_path, top, front, back, seconds, limit):
    (tmp_path / "prod.yaml").write_text(calls_to("B", "timeout: 3s"))
    (tmp_path / "eu.yaml").write_text(calls_to("B", "concurrency: {limit: 40}"))
    policy = """client:
      services: {B*: {timeout: 1s, concurrency: {limit: 10}}}
      targets: {'b:443': {defaults: {timeout: 2s, concurrency: {limit: 20}}}}"""
    made = plan(top + pair(front=front, back=back), policy)
    assert made.deadlines[-1].gets == approx(seconds)
    assert made.concurrency[None][Resource("A", Kind.CALLS, "B")].limit == limit


def test_a_target_that_is_nearly_the_policy_s_gets_a_warning(plan):
    made = plan(pair(back="target: orders"), "client: {targets: {'orders:443': {}}}")
    assert any("the target 'orders:443', and none for 'orders'" in each.message for each in made.findings)


@pytest.mark.parametrize(
    ("overlays", "cause"),
    [
        ("[absent.yaml]", r"scenario.yaml:3:12: policy 'absent.yaml': cannot read"),
        ("[bad.yaml]", r"bad.yaml:1:7: mode"),
        ("{a: b}", "overlays: expected a list"),
        ("[[a]]", "overlays: expected a name"),
    ],
)
def test_a_faulty_overlay_is_reported(plan, tmp_path, overlays, cause):
    (tmp_path / "bad.yaml").write_text("mode: dry")
    with pytest.raises(PolicyError, match=cause):
        plan(f"overlays: {overlays}\n{pair()}")
