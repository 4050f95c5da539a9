"""Processes of different releases understand each other on the wire and through the admin service."""

import json
import urllib.request
from pathlib import Path

import grpc
import pytest

from tests.support.servers import eventually

SERVICE = Path(__file__).with_name("service.py")
METHOD = "chain.Link/Call"
BOTH_WAYS = pytest.mark.parametrize(("one", "other"), [("released", "current"), ("current", "released")])


def call(address, request=b""):
    with grpc.insecure_channel(address) as channel:
        return json.loads(channel.unary_unary(f"/{METHOD}")(request, timeout=60))


def code_of(address, request=b""):
    with pytest.raises(grpc.RpcError) as caught:
        call(address, request)
    return caught.value.code()


@BOTH_WAYS
def test_a_mixed_chain_keeps_one_attempt_count_and_one_deadline(versions, one, other, runtime):
    address, _ = versions[one].start(SERVICE, "sync")
    for name in (other, one, other):
        address, _ = versions[name].start(SERVICE, runtime, address)
    assert code_of(address, b"fail") is grpc.StatusCode.UNAVAILABLE
    seen = call(address)
    # Each of three hops keeps back a second, and grpcio rounds a timeout up a little.
    assert seen["failures"] == 4 and 0 < seen["time"] < 58


@BOTH_WAYS
def test_a_dashboard_shows_both_releases_and_the_other_s_breaker_can_be_forced(versions, one, other):
    last, _ = versions[one].start(SERVICE, "sync")
    (own, own_admin), (foreign, foreign_admin) = (
        versions[name].start(SERVICE, "sync", last) for name in (one, other)
    )
    *_, url = versions[one].start(
        "-m", "resilience_grpc", "dashboard", "--port", "0", own_admin, foreign_admin
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def state():
        with opener.open(f"{url.rstrip('/')}/state", timeout=30) as page:
            return json.load(page)

    def breakers():
        return [card["breaker"]["states"] for card in state()["circuits"] if card["breaker"]]

    assert call(own)["failures"] == call(foreign)["failures"] == 0
    eventually(lambda: breakers() == [{"closed": 2}])
    assert [each["status"] for each in state()["processes"]] == ["live", "live"]

    versions[one].command("breaker", foreign_admin, "open", METHOD)
    assert code_of(foreign) is grpc.StatusCode.UNAVAILABLE
    eventually(lambda: breakers() == [{"closed": 1, "open": 1}])
    versions[one].command("breaker", foreign_admin, "release", METHOD)
    assert call(foreign)["failures"] == 0
