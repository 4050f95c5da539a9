"""Each row of the verdict table, through every driver."""

import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import grpc
import pytest
from google.protobuf.wrappers_pb2 import StringValue
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode as Code

from tests.support.clients import ATTACHMENTS, STYLES, UNARY_STYLES
from tests.support.rig import QUICK, failures_counted
from tests.support.servers import LOOP, Act, Script, eventually, path, unavailable

CONNECT_FAILED = "failed to connect to all addresses; last error: somewhere else"


def ours(fields):
    return (("x-resilience", fields),)


def retry_info(seconds):
    status, info = status_pb2.Status(code=14), error_details_pb2.RetryInfo()
    info.retry_delay.FromSeconds(seconds)
    status.details.add().Pack(info)
    return (("grpc-status-details-bin", status.SerializeToString()),)


@dataclass
class Row:
    act: Act | None  # None: nothing listens.
    blamed: bool
    attempts: int
    falls_back: bool
    settings: str = "timeout: 1m"
    call: dict = field(default_factory=dict)
    channel: list | None = None
    holds: bool = False
    only: Callable = lambda style: True


ONCE, TWICE = "timeout: 1m, idempotent: false", "timeout: 1m, idempotent: true"
HEADERS = (("started", "1"),)
ROWS = {
    "an answer": Row(Act(code=Code.NOT_FOUND), False, 1, False),
    "a failure that is retried": Row(unavailable(), True, 2, True),
    "a failure that is not": Row(Act(code=Code.INTERNAL), True, 1, True),
    "a contained failure": Row(unavailable(trailers=ours("attempt=1,contained=1")), False, 2, True),
    "a timeout": Row(Act(replies=0), True, 1, True, "timeout: 150ms", holds=True),
    "a hurried caller": Row(Act(replies=0), False, 1, True, call={"timeout": 0.15}, holds=True),
    "a stream that delivered": Row(
        unavailable(replies=1), False, 1, False, only=lambda style: style.downloads
    ),
    "a refusal": Row(
        Act(code=Code.RESOURCE_EXHAUSTED, trailers=ours("attempt=1,rejected=overload")), False, 2, True, ONCE
    ),
    "a full server": Row(Act(code=Code.CANCELLED, details="CANCELLED"), False, 2, True, TWICE),
    "a full server, not idempotent": Row(Act(code=Code.CANCELLED, details="CANCELLED"), False, 1, True, ONCE),
    "a handler's CANCELLED": Row(Act(code=Code.CANCELLED, details="by me"), False, 1, False, TWICE),
    "no connection": Row(None, True, 2, True, ONCE),
    "no connection, relayed": Row(Act(code=Code.UNAVAILABLE, details=CONNECT_FAILED), True, 1, True, ONCE),
    "a request too large": Row(Act(), False, 1, False, channel=[("grpc.max_send_message_length", 0)]),
    "a response too large": Row(Act(), False, 1, False, channel=[("grpc.max_receive_message_length", 0)]),
    "headers commit": Row(
        unavailable(headers=HEADERS), True, 1, True, only=lambda style: not style.downloads
    ),
    "unless idempotent": Row(
        unavailable(headers=HEADERS), True, 2, True, TWICE, only=UNARY_STYLES.__contains__
    ),
    "RetryInfo past the limit": Row(unavailable(trailers=retry_info(61)), True, 1, True),
}


@pytest.fixture
def nowhere():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield type("Nowhere", (), {"address": f"127.0.0.1:{reserved.getsockname()[1]}"})


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("style", [style for style in STYLES if style.verb != "read_write"], ids=str)
def test_every_mechanism_reads_the_same_verdict(rig, nowhere, style, attach):
    script = Script()
    server = rig.server("sync", script)
    for name, row in ROWS.items():
        for fallback in ("", ", fallback: {response: {}}")[: 1 + (style in UNARY_STYLES)] * row.only(style):
            policy = rig.policy(
                f"client: {{services: {{test.Echo: {{{row.settings}{fallback},"
                f"retry: {{max_attempts: 2, {QUICK}}},"
                "circuit_breaker: {min_calls: 100}}}}"
            )
            script.play(
                Act(**vars(row.act) | {"hold": rig.gate() if row.holds else None}) if row.act else Act()
            )
            client = rig.client(
                style.runtime, server if row.act else nowhere, policy, attach, options=row.channel
            )
            observed = client.call(style, **row.call)
            eventually(lambda policy=policy: policy.snapshot().methods[0].counts.calls)
            counts, was_blamed = policy.snapshot().methods[0].counts, failures_counted(policy) > 0
            assert (was_blamed, 1 + counts.retries) == (row.blamed, row.attempts), name
            assert (observed.code is Code.OK) == bool(fallback and row.falls_back), name


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("settings", ["", ", rate_limit: {per_second: 99}"], ids=["fast", "driver"])
def test_an_unreadable_response_is_the_servers_fault_and_is_not_cached(rig, runtime, attach, settings):
    for fallback in ("", ", idempotent: true, fallback: {cache_for: 1h}"):
        policy = rig.policy(client="circuit_breaker: {}" + settings + fallback)
        replies = iter([StringValue(value="good").SerializeToString(), b"\xff", b"\xff"])
        server = rig.server("sync", lambda *_, replies=replies: next(replies))
        channel = rig.client(runtime, server, policy, attach).channel
        method = channel.unary_unary(path("unary_unary"), None, StringValue.FromString)

        async def ask(method=method):
            return await method(b"")

        answers = [
            LOOP.run(ask()) if runtime == "aio" else (call := method.future(b"")).exception() or call.result()
            for _ in range(3)
        ]
        assert failures_counted(policy) == 2
        assert [each == StringValue(value="good") for each in answers] == [
            True,
            bool(fallback),
            bool(fallback),
        ]


def test_a_response_that_is_meant_to_be_none_is_no_fault(rig):
    policy = rig.policy(client="circuit_breaker: {}")
    method = rig.client("aio", rig.server("sync", Script()), policy).channel.unary_unary(
        path("unary_unary"), None, lambda _: None
    )

    async def ask():
        return await method(b"")

    assert LOOP.run(ask()) is None and failures_counted(policy) == 0


def test_credentials_that_fail_are_not_the_servers_fault(rig, runtime):
    address, kind = f"unix:{tempfile.mkdtemp()}/socket", grpc.LocalConnectionType.UDS
    server = rig.server(
        "sync",
        Script(),
        setup=lambda server: server.add_secure_port(address, grpc.local_server_credentials(kind)),
    )
    server.address, policy = address, rig.policy(client="circuit_breaker: {}, retry: {}")
    client = rig.client(runtime, server, policy, credentials=grpc.local_channel_credentials(kind))
    revoked = grpc.metadata_call_credentials(lambda _, answer: answer((), RuntimeError("revoked")))
    assert client.call(credentials=revoked).code is Code.UNAVAILABLE
    assert (policy.snapshot().methods[0].counts.local_error, failures_counted(policy)) == (1, 0)


def test_a_server_whose_queue_is_full_cancels_in_the_words_that_we_expect(rig):
    class Busy(grpc.ServerInterceptor):
        def intercept_service(self, continuation, details):
            time.sleep(0.02)
            return continuation(details)

    limits = [("grpc.server.max_pending_requests", 1), ("grpc.server.max_pending_requests_hard_limit", 2)]
    policy = rig.policy(client="fallback: {response: {}}")
    method = rig.client("sync", rig.server("sync", Script(), outer=[Busy()], options=limits), policy).method()
    responses = [future.result() for future in [method.future(b"a") for _ in range(12)]]
    assert responses.count(b"") == policy.snapshot().methods[0].counts.rejected


@pytest.mark.parametrize("style", UNARY_STYLES, ids=str)
def test_a_closed_channel_is_counted_alike_by_every_driver(rig, style):
    policy = rig.policy(client="circuit_breaker: {}")
    client = rig.client(style.runtime, rig.server("sync", Script()), policy)
    client.raw.close() if style.runtime == "sync" else LOOP.run(client.raw.close())
    with pytest.raises((ValueError, grpc.aio.UsageError)):
        client.call(style)
    assert policy.snapshot().methods[0].counts.local_error == 1
