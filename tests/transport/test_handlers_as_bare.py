"""What a handler and the interceptors around it see, with our interceptor and without."""

import contextvars
import time

import grpc
import pytest

from resilience_grpc import priority
from tests.support.clients import STYLES, in_background
from tests.support.servers import PATIENCE, Script, eventually

DOWNLOAD = next(style for style in STYLES if (style.runtime, style.shape) == ("sync", "unary_stream"))


@pytest.fixture(params=["bare", "ours"])
def connect(request, rig):
    def connect(runtime, behaviours, **options):
        policy = rig.policy() if request.param == "ours" else None
        return rig.client("sync", rig.server(runtime, behaviours, policy, **options))

    return connect


class Around(grpc.ServerInterceptor):
    def __init__(self, wrap):
        self._wrap = wrap

    def intercept_service(self, continuation, details):
        return grpc.unary_stream_rpc_method_handler(self._wrap(continuation(details).unary_stream))


def test_a_done_callback_gets_the_handlers_own_context(connect):
    subscribers = set()

    async def subscribe(request, context):
        subscribers.add(context)
        context.add_done_callback(subscribers.discard)
        return b"%d" % len(subscribers)

    assert connect("aio", subscribe).call().responses == [b"1"]
    eventually(lambda: not subscribers)


def test_a_stream_shares_context_variables_with_an_interceptor_further_out(connect):
    user = contextvars.ContextVar("user", default=b"nobody")

    def serve(request, context):
        yield user.get()
        user.set(b"bob")

    def wrap(behaviour):
        def around(responses):
            user.set(b"ada")
            yield from responses
            yield user.get()

        return lambda request, context: around(behaviour(request, context))

    client = connect("sync", {"unary_stream": serve}, outer=[Around(wrap)])
    assert client.call(DOWNLOAD).responses == [b"ada", b"bob"]


def test_an_interceptor_further_out_sees_a_handlers_marks_and_its_servicer(connect):
    class Servicer:
        def watch(self, request, context):
            yield request

        watch.role = "admin"

    seen, servicer = [], Servicer()

    def wrap(behaviour):
        seen.extend((behaviour.role, behaviour.__self__, behaviour.__qualname__))
        return behaviour

    connect("sync", {"unary_stream": servicer.watch}, outer=[Around(wrap)]).call(DOWNLOAD)
    assert seen == ["admin", servicer, Servicer.watch.__qualname__]


def test_an_iterator_that_outlives_its_call_is_left_open(connect, runtime):
    class Feed(list):
        def __iter__(self):
            return self

        def __next__(self):
            if not self:
                raise StopIteration
            return self.pop()

        def close(self):
            self.append(b"closed")

    feed = Feed([b"a"])
    assert connect(runtime, {"unary_stream": lambda *_: feed}).call(DOWNLOAD).responses == [b"a"]
    assert not feed


def test_none_ends_a_sync_servers_stream_and_is_a_message_on_an_aio_one(connect, runtime):
    def serve(request, context):
        yield from (b"a", None, b"c")

    responses = connect(runtime, {"unary_stream": serve}).call(DOWNLOAD).responses
    assert responses == ([b"a"] if runtime == "sync" else [b"a", b"", b"c"])


def test_a_sync_generator_on_an_aio_server_runs_a_step_past_its_callers_leaving(rig):
    begun, left, recorded = rig.gate(), rig.gate(), rig.gate()

    def charge(request, context):
        begun.set()
        left.wait()
        yield b"charged"
        recorded.set()

    # With no control, because on a bare server that thread would then wait for ever.
    client = rig.client("sync", rig.server("aio", {"unary_stream": charge}, rig.policy()))
    call = client.method("unary_stream")(b"")
    assert begun.wait(PATIENCE) and call.cancel()
    time.sleep(0.05)
    left.set()
    assert recorded.wait(PATIENCE)


def test_a_priority_spans_a_yield_on_whichever_threads_and_stays_in_its_stream(rig):
    policy, script = rig.policy(), Script()
    below = rig.client("sync", rig.server("sync", script), policy).method()

    def serve(request, context):
        with priority("sheddable"):
            yield below(b"a")
            yield below(b"a")
        yield below(b"a")

    def wrap(behaviour):
        def step(responses):
            response = next(responses, None)
            below(b"between")
            return response

        def around(request, context):
            responses = behaviour(request, context)
            return iter(lambda: in_background(step, responses).result(), None)

        return around

    server = rig.server("sync", {"unary_stream": serve}, policy, outer=[Around(wrap)])
    assert rig.client("sync", server).call(DOWNLOAD).responses == [b"a"] * 3
    assert [index for index, each in enumerate(script.headers()) if "sheddable" in (each or "")] == [0, 2]
