"""The wire format, which releases old and new must share."""

import math
from dataclasses import fields, replace
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from grpc_tools import protoc

from tests.support.admin import MAX_TEXT, AdminError, codec, encode_lists, encode_process, messages
from tests.support.readings import (
    BINS,
    BreakerSnapshot,
    BudgetSnapshot,
    Counts,
    LimitSnapshot,
    ProcessEvent,
    bin_of,
    method,
    reading,
    replica,
)

PROTOS = Path(__file__).parents[2] / "protos"
LIMIT = LimitSnapshot(name="s.S", limit=40, in_flight=3, waiting=2, is_adaptive=True)
FIRST_FIELDS = reading(
    method(
        "s.S/M",
        {0.01: 5},
        {field.name: number for number, field in enumerate(fields(Counts)[:12], 1)},
        target="eu",
        is_streaming=True,
        is_observed=True,
        breaker=BreakerSnapshot(name="s.S/M", state="half_open", held_by="health_check"),
        limit=LIMIT,
        budget=BudgetSnapshot(name="s.S", retries_left=9),
    ),
    method("s.S/N", side="server", breaker=BreakerSnapshot(name="", state="open", held_by="operator")),
    method("s.S/O", target="", breaker=BreakerSnapshot(name="", state="closed")),
    took=0.25,
    load_shedding=LIMIT,
    reloads=4,
    failed_reloads=2,
    policy_error="bad",
)
LATER_METHOD = method(
    counts={"faults": 1},
    in_flight=2,
    oldest_in_flight=3.0,
    stuck=4,
    open_tenants=6,
    usual_latency=5.0,
    recent_rate=0.0,
    refused_by="s.S/M",
    recent_unserved_rate=0.5,
    events={"rejected:overload": 3},
    refused_tenants={"x-tenant: acme": 3},
)
REPLICAS = (
    replica(
        "a:1",
        "ejected",
        target="eu",
        in_flight=1,
        latency=2.0,
        attempts=3,
        failures=4,
        ejections=5,
        ejected_for=6.0,
    ),
    replica("a:2", "unreachable"),
    replica("a:3", avoided_as="slow"),
)
LATER_FIELDS = reading(
    LATER_METHOD,
    name="shop",
    shed_calls=7,
    store_error="lost",
    used_entries=("a",),
    unused_entries=("b", "c"),
    cpu=(0.5, 0.25),
    events=(ProcessEvent(9.0, "Kind", {"a": "b"}),),
    replicas=REPLICAS,
)
# What release 0.1 sends for FIRST_FIELDS. Every later release must read it the same way.
FIRST_RELEASE = bytes.fromhex(
    "0a6a08011205732e532f4d1a026575200128013100000000000024403a18080110021803200428053006380740084809500a"
    "580b600c420f0a0408501005119a9999999999a93f4a0b0a05732e532f4d10031802520d0a03732e5310281803200228015a"
    "070a03732e5310090a1c08021205732e532f4e3100000000000024403a0042004a04100218010a1c08011205732e532f4f1a"
    "003100000000000024403a0042004a02100112380a01611204686f7374180721000000000000594029000000000010594030"
    "f4033a0d0a03732e531028180320022801400448025203626164"
)


def encode(reading):
    return [*encode_lists(reading.snapshot), encode_process(reading)]


def decode(*parts):
    [reading] = codec.decode(map(messages.SnapshotPart.FromString, parts))
    return reading


def test_the_descriptor_set_is_that_of_the_proto_file(tmp_path):
    assert protoc.main(["protoc", f"-I{PROTOS}", f"-o{tmp_path / 'set'}", "admin.proto"]) == 0
    parse = descriptor_pb2.FileDescriptorSet.FromString
    assert parse(messages.DESCRIPTOR_SET) == parse((tmp_path / "set").read_bytes()), (
        "rebuild it with the command at the top of protos/admin.proto"
    )


@pytest.mark.parametrize("taken", [FIRST_FIELDS, LATER_FIELDS])
def test_a_snapshot_arrives_as_it_was_taken(taken):
    assert decode(*encode(taken)) == taken


def test_every_attribute_of_a_snapshot_has_a_field_to_travel_in():
    left_out = {
        each.name for record, sent in codec.FIELDS.items() for each in fields(record) if each.name not in sent
    }
    assert left_out == {"methods", "replicas", "snapshot", "interval"}  # Each is sent in a way of its own.


def test_the_first_release_is_sent_what_it_would_send_itself():
    assert b"".join(encode(FIRST_FIELDS)) == FIRST_RELEASE


def test_the_first_release_is_still_understood():
    assert decode(FIRST_RELEASE) == FIRST_FIELDS
    force = messages.ForceBreakerRequest.FromString(b"\n\x01n\x12\x01t\x18\x02\x22\x01w\x2a\x01r")
    assert (force.name, force.target, force.requested_by, force.reason) == ("n", "t", "w", "r")
    assert [messages.ACTIONS.word(number) for number in (1, force.action, 3)] == ["open", "close", "release"]
    assert messages.WatchSnapshotsRequest.FromString(b"\x08\x07").interval_ms == 7


def test_the_bins_are_those_that_the_proto_file_states():
    assert [bin_of(1e-5 * 1.09 ** (index + 0.01)) for index in range(225)] == [*range(224), 223]


def test_fields_and_values_from_a_later_release_are_tolerated():
    part = messages.SnapshotPart.FromString(FIRST_RELEASE)
    later = part.methods[0]
    later.side = later.breaker.state = later.breaker.held_by = 9
    later.counts.MergeFromString(b"\xf8\x01\x05")  # Field 31.
    seen = decode(part.SerializeToString()).snapshot.methods[0]
    assert (seen.side, seen.breaker.state, seen.breaker.held_by) == ("unknown",) * 3
    assert seen.counts == FIRST_FIELDS.snapshot.methods[0].counts


def test_absurd_figures_leave_a_snapshot_usable():
    absurd = {"window_seconds": math.nan, "latency": {"bins": {10**9: 1}, "total_seconds": math.inf}}
    [seen] = decode(messages.SnapshotPart(methods=[absurd], process={}).SerializeToString()).snapshot.methods
    assert (seen.window_seconds, seen.latency.bins, seen.latency.mean) == (0, {BINS - 1: 1}, 0)


def test_a_snapshot_without_end_is_refused():
    part = messages.SnapshotPart(methods=[{"method": "x" * 2**20}])
    with pytest.raises(AdminError, match="128 MiB"):
        next(codec.decode([part] * 200))


def test_text_that_protobuf_cannot_carry_is_escaped_and_cut():
    odd = reading(method(target="caf\udce9"), policy_error="x" * 10**6)
    seen = decode(*encode(odd)).snapshot
    assert seen.methods == (replace(odd.snapshot.methods[0], target="caf\\udce9"),)
    assert seen.policy_error == "x" * MAX_TEXT
