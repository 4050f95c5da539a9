"""What a process reports of calls that hang, crawl or have just begun, on a virtual clock."""

import pytest
from grpc import StatusCode

from tests.support.core import take_snapshot
from tests.support.dashboard import sighting, view
from tests.support.virtual import answering, client, hanging

QUICKLY = answering(StatusCode.OK, after=0.01)


def keep_calling(node, serve, seconds, rate=2, **options):
    for _ in range(round(seconds * rate)):
        node.start(serve, **options)
        node.clock.run(1 / rate)


def card_of(node):
    [card] = view(sighting("a", *take_snapshot(node.registry, node.clock.now()).methods))["circuits"]
    return card


def test_a_server_that_hangs_under_a_long_timeout_shows_as_stuck():
    node = client("timeout: 30s")
    keep_calling(node, QUICKLY, 20)
    assert card_of(node)["condition"] == "healthy"
    keep_calling(node, hanging, 5)
    assert card_of(node)["condition"] == "stuck"
    keep_calling(node, hanging, 18.5)
    card = card_of(node)
    assert (card["condition"], card["in_flight"], card["oldest_in_flight"]) == ("stuck", 47, 23.5)


@pytest.mark.parametrize(
    ("settings", "serve", "options"),
    [
        ("", hanging, {"streaming": True}),
        ("runs_to_deadline: true", hanging, {}),
        ("", answering(StatusCode.OK, after=8), {}),
    ],
)
def test_calls_that_are_meant_to_last_are_not_stuck(settings, serve, options):
    node = client(settings)
    keep_calling(node, serve, 30, **options)
    card = card_of(node)
    assert (card["condition"], card["stuck"], card["in_flight"] >= 15) == ("healthy", 0, True)


@pytest.mark.parametrize("start", [0, 0.3, 0.9])
def test_a_steady_rate_is_shown_within_two_seconds(start):
    node = client("")
    node.clock.run(start)
    keep_calling(node, QUICKLY, 1.5, rate=20)
    for _ in range(30):
        keep_calling(node, QUICKLY, 0.4, rate=20)
        assert card_of(node)["rate"] == pytest.approx(20, abs=1.5)


def test_a_slowdown_is_flagged_for_minutes_and_at_last_becomes_the_usual():
    node, slowly = client(""), answering(StatusCode.OK, after=0.3)
    keep_calling(node, QUICKLY, 10)
    conditions = []
    for seconds in (10, 300, 600):
        keep_calling(node, slowly, seconds)
        conditions.append(card_of(node)["condition"])
    assert conditions == ["slow", "slow", "healthy"]
