"""No caller ever gets another's response."""

import contextlib
import contextvars

import grpc
import pytest
from opentelemetry import baggage, context

from tests.support.clients import ATTACHMENTS
from tests.support.servers import LOOP, Act, Script, path, unavailable

CACHE = "idempotent: true, fallback: {cache_for: 1h}"
USER = contextvars.ContextVar("user")


class Secret(str):
    """Every one prints, compares and hashes like every other."""

    def __repr__(self):
        return "***"

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


class AddsUser(grpc.UnaryUnaryClientInterceptor):
    def intercept_unary_unary(self, continuation, details, request):
        return continuation(details._replace(metadata=[("user", USER.get())]), request)


class AddsUserAsync(grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation, details, request):
        return await continuation(details._replace(metadata=grpc.aio.Metadata(("user", USER.get()))), request)


ADDS_USER = {"sync": AddsUser(), "aio": AddsUserAsync()}


class Delegating(grpc.Channel):
    unary_stream = stream_unary = stream_stream = subscribe = unsubscribe = close = None

    def __init__(self, inner):
        self.inner = inner

    def unary_unary(self, *args, **kwargs):
        return self.inner.unary_unary(*args, **kwargs)


def is_served_from_alices_call(runtime, ask, user):
    """The server answers once, and is then down."""

    def as_user(name):
        USER.set(name)
        return ask(name)

    async def as_user_async(name):
        return await as_user(name)

    def call(name):
        return as_user(name) if runtime == "sync" else LOOP.run(as_user_async(name))

    call("alice")
    with contextlib.suppress(grpc.RpcError, ConnectionError):
        call(user)
        return True
    return False


@pytest.fixture
def server(rig):
    return rig.server("sync", Script(Act(), unavailable()))


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("user", ["alice", "bob"])
class TestOnlyTheSameCallerShares:
    def test_a_token_that_hides_itself(self, rig, server, runtime, attach, user):
        method = rig.client(runtime, server, rig.policy(client=CACHE), attach).method()

        def ask(name):
            return method(b"", metadata=[("authorization", Secret(name))])

        assert is_served_from_alices_call(runtime, ask, user) == (user == "alice")

    def test_a_serializer_that_adds_the_user(self, rig, server, runtime, attach, user):
        client = rig.client(runtime, server, rig.policy(client=CACHE), attach)
        method = client.method(serializer=lambda request: USER.get().encode())
        assert is_served_from_alices_call(runtime, lambda _: method(b""), user) == (user == "alice")


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("is_trusted", [False, True])
def test_an_interceptor_beneath_stops_sharing_unless_it_is_trusted(rig, server, runtime, attach, is_trusted):
    policy = rig.policy(client=CACHE)
    client = rig.client(
        runtime, server, policy, attach, inner=[ADDS_USER[runtime]], trust_interceptors=is_trusted
    )
    assert is_served_from_alices_call(runtime, lambda _: client.method()(b""), "bob") == is_trusted


def test_so_does_one_that_is_added_to_the_channel_later(rig, server):
    client = rig.client("aio", server, rig.policy(client=CACHE))
    vars(client.raw)["_unary_unary_interceptors"].append(AddsUserAsync())  # As Google's clients do.
    assert not is_served_from_alices_call("aio", lambda _: client.method()(b""), "bob")


@pytest.mark.parametrize("attach", ATTACHMENTS)
def test_so_does_a_channel_of_an_unknown_type(rig, server, attach):
    policy, unknown = rig.policy(client=CACHE), Delegating(rig.client("sync", server).channel)
    if attach == "channel":
        channel = policy.intercept_channel(unknown)
    else:
        channel = grpc.intercept_channel(unknown, policy.client_interceptor())
    assert not is_served_from_alices_call(
        "sync", lambda _: channel.unary_unary(path("unary_unary"))(b""), "bob"
    )


def test_one_standard_interceptor_keeps_its_channels_apart(rig, server):
    interceptor = rig.policy(client=CACHE).client_interceptor()
    channels = {name: rig.client("sync", server, outer=[interceptor]) for name in ("alice", "bob")}
    assert not is_served_from_alices_call("sync", lambda name: channels[name].method()(b""), "bob")


@pytest.mark.parametrize("user", ["alice", "bob"])
def test_a_command_is_told_apart_by_its_baggage(rig, user):
    answers = ["orders"]

    @rig.policy(client=CACHE).command("db.Orders/List")
    def orders():
        if not answers:
            raise ConnectionError
        return answers.pop()

    def ask(name):
        token = context.attach(baggage.set_baggage("tenant", Secret(name)))
        try:
            return orders()
        finally:
            context.detach(token)

    assert is_served_from_alices_call("sync", ask, user) == (user == "alice")
