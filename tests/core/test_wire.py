import math

import pytest
from grpc import StatusCode
from hypothesis import given
from hypothesis import strategies as st

from tests.support.core import Header, Priority, format_header, read_header, read_trailer
from tests.support.virtual import Node, answering, client, hanging

OK, UNAVAILABLE = StatusCode.OK, StatusCode.UNAVAILABLE
STOP = ("grpc-retry-pushback-ms", "-1")


def ours(value):
    return ("x-resilience", value)


def test_the_header_has_the_documented_form_and_never_rounds_up():
    value = format_header(3, True, 0.2409, Priority.CRITICAL)
    assert value == "attempt=3,sealed=1,timeout_ms=240,priority=critical"
    assert read_header([ours(f"later=x, {value}")]) == Header(3, True, 0.24, Priority.CRITICAL)


@pytest.mark.parametrize(
    "value", ["", "junk", "attempt=", "attempt=0", "attempt=-2", "attempt=1e3", "attempt=" + "9" * 5000, b"x"]
)
def test_a_malformed_value_counts_as_absent(value):
    assert read_header([ours(value)]) == Header()
    assert read_trailer([ours(value)]).attempt is None


@given(
    st.lists(
        st.sampled_from(["attempt", "timeout_ms", "priority", "=", ",", "2", "\xb2"]) | st.text(max_size=3)
    )
)
def test_no_value_makes_the_parser_raise(pieces):
    assert read_header([ours("".join(pieces))]).attempt >= 1


@pytest.mark.parametrize(
    ("key", "value", "sealed"),
    [
        ("grpc-previous-rpc-attempts", "1", True),
        ("x-envoy-attempt-count", "2", True),
        ("x-envoy-attempt-count", "1", False),
        ("x-envoy-attempt-count", "two", False),
    ],
)
def test_a_retry_by_anything_else_seals_the_request(key, value, sealed):
    assert read_header([(key, value)]).sealed == sealed


def test_each_call_of_a_handler_starts_at_the_count_that_it_received():
    node = client("retry: {max_attempts: 4}")
    inbound = node.receive([ours("attempt=3")])
    for _ in range(2):
        call = node.call(lambda sent: sent.answer(UNAVAILABLE, [ours(sent.header)]), within=inbound)
        assert [sent.header for sent in call.sent] == ["attempt=3", "attempt=4"]
    assert inbound.trailers((), failed=True) == (ours("attempt=4"), STOP)


def test_the_caller_raises_its_count_to_the_replys():
    call = client("retry: {max_attempts: 4}").call(answering(UNAVAILABLE, trailers=[ours("attempt=3")]))
    assert [sent.header for sent in call.sent] == [None, "attempt=4"]


def test_success_carries_a_trailer_only_if_the_count_changed():
    node = client("retry: {}")
    inbound = node.receive()
    node.call(answering(OK), within=inbound)
    assert inbound.trailers((), failed=False) is None
    assert inbound.trailers((), failed=True) == (ours("attempt=1"),)
    node.call(answering(OK, trailers=[ours("attempt=2")]), within=inbound)
    assert inbound.trailers((), failed=False) == (ours("attempt=2"),)


@pytest.mark.parametrize("trailers", [(), [ours("attempt=1,sealed=1")]])
def test_an_unknown_count_seals_later_attempts_and_travels_up(trailers):
    node = client("retry: {}")
    inbound = node.receive()
    call = node.call(answering(UNAVAILABLE, OK, trailers=trailers), within=inbound)
    assert call.sent[1].header == "attempt=2,sealed=1"
    assert inbound.trailers((), failed=False) == (ours("attempt=2,sealed=1"),)


def test_a_call_that_outlives_its_handler_makes_the_count_unknown():
    node = client("")
    inbound = node.receive()
    node.start(hanging, within=inbound)
    assert inbound.trailers((), failed=True) == (ours("attempt=1,sealed=1"),)


def test_nothing_retries_under_a_sealed_request_until_a_stream_has_sent_a_message():
    node = client("retry: {}")
    inbound = node.receive([ours("attempt=2,sealed=1")])
    assert [sent.header for sent in node.call(answering(UNAVAILABLE), within=inbound).sent] == [
        "attempt=2,sealed=1"
    ]
    inbound.request.start_fresh_count()
    assert len(node.call(answering(UNAVAILABLE), within=inbound).sent) == 3


@pytest.mark.parametrize(
    ("settings", "server", "gave_up"),
    [
        ("retry: {}", answering(UNAVAILABLE), True),
        ("retry: {}, retry_budget: {ratio: 0%, min_per_second: 0}", answering(UNAVAILABLE), True),
        ("retry: {}, circuit_breaker: {consecutive_failures: 1}", answering(UNAVAILABLE), True),
        ("", answering(UNAVAILABLE, trailers=[STOP]), True),
        ("", answering(UNAVAILABLE), False),
        ("retry: {max_attempts: 1}", answering(UNAVAILABLE), False),
        ("retry: {}", answering(UNAVAILABLE, OK), False),
        ("retry: {}", answering(UNAVAILABLE, UNAVAILABLE, StatusCode.NOT_FOUND), False),
    ],
)
def test_a_handler_says_stop_only_if_one_of_its_calls_gave_up(settings, server, gave_up):
    node = client(settings)
    inbound = node.receive()
    node.call(server, within=inbound)
    assert (STOP in inbound.trailers((), failed=True)) == gave_up
    assert STOP not in (inbound.trailers((), failed=False) or ())


def test_a_forwarded_refusal_does_not_claim_that_this_handler_never_ran():
    forwarded = (ours("attempt=1,rejected=concurrency_limit"), ("theirs", "kept"))
    inbound = client("").receive()
    assert inbound.trailers(forwarded, failed=True) == (("theirs", "kept"), ours("attempt=1"))
    assert inbound.trailers(forwarded, failed=False) == (("theirs", "kept"),)


@pytest.mark.parametrize(
    ("policy", "inbound", "passed_on"),
    [
        ("", 2, 1.9),
        ("", 0.05, 0.045),
        ("", None, math.inf),
        ("deadline_margin: 20ms", 2, 1.98),
        ("deadline_margin: off", 2, 2),
        ("defaults: {timeout: 1s}", 60, 1),
        ("defaults: {timeout: 1s}", None, 1),
        ("defaults: {timeout: 1s}", 0.5, 0.475),
    ],
)
def test_a_hop_passes_on_its_time_less_the_margin(policy, inbound, passed_on):
    request = Node(f"server: {{{policy}}}").receive(time_remaining=inbound).request
    assert request.deadline - 1000 == pytest.approx(passed_on)


@pytest.mark.parametrize(
    ("policy", "asked", "passed_on"),
    [
        ("", "sheddable", ",priority=sheddable"),
        ("", "critical", ""),
        ("trust_priority: true", "critical", ",priority=critical"),
        ("defaults: {priority: critical}", "", ",priority=critical"),
        ("trust_priority: true, defaults: {trust_priority: false}", "critical", ""),
    ],
)
def test_a_caller_may_lower_its_priority_and_raise_it_only_if_trusted(policy, asked, passed_on):
    node = Node(f"server: {{{policy}}}")
    call = node.call(answering(OK), within=node.receive([ours(f"attempt=1,priority={asked}")]))
    assert call.sent[0].header == "attempt=1" + passed_on
