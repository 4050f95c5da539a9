"""Cases at the edges of sharing, side effects and blame."""

import threading

import grpc
import pytest

import resilience_grpc
from tests.support.clients import Style
from tests.support.rig import QUICK, failures_counted
from tests.support.servers import PATIENCE, Act, Script, unavailable

Code = grpc.StatusCode


class Session:
    """As many do, it leaves its secret out when it is pickled."""

    def __init__(self, token):
        self.token = token

    def __getstate__(self):
        return {}


def test_an_argument_that_hides_something_from_pickle_gets_no_cached_response(rig):
    policy, is_down = rig.policy(client="idempotent: true, fallback: {cache_for: 1m}"), []

    @policy.command("test.Accounts/Get")
    def balance(session):
        if is_down:
            raise ConnectionError
        return session.token

    assert balance(Session("alice")) == "alice"
    is_down.append(True)
    with pytest.raises(ConnectionError):
        balance(Session("bob"))


def test_a_detached_charge_still_stops_retries_of_its_handler(rig):
    leaf, policy = Script(), rig.policy(client="idempotent: false")
    charge = rig.client("sync", rig.server("sync", leaf), policy).method()

    def handle(request, context):
        with resilience_grpc.detached():
            charge(request)
        context.abort(Code.UNAVAILABLE, "afterwards")

    caller = rig.policy(client=f"idempotent: true, retry: {{{QUICK}}}")
    assert rig.client("sync", rig.server("sync", handle, policy), caller).call().code is Code.UNAVAILABLE
    assert len(leaf.visits) == 1


@pytest.mark.parametrize(("crashes", "counted"), [(True, 1), (False, 0)])
def test_a_handlers_own_crash_is_not_contained_by_a_failure_that_it_caught(rig, crashes, counted):
    policy, caller = (rig.policy(client="circuit_breaker: {}") for _ in range(2))
    fetch = rig.client("sync", rig.server("sync", Script(unavailable())), policy).method()

    def handle(request, context):
        try:
            fetch(request)
        except grpc.RpcError:
            if not crashes:
                raise
        raise KeyError

    rig.client("sync", rig.server("sync", handle, policy), caller).call()
    assert failures_counted(caller) == counted


@pytest.mark.parametrize(("is_caller_slow", "counted"), [(True, 0), (False, 1)])
def test_an_upload_that_times_out_waiting_for_its_caller_is_not_the_servers_fault(
    rig, is_caller_slow, counted
):
    policy = rig.policy("client: {services: {test.Echo: {timeout: 200ms, circuit_breaker: {}}}}")
    client, resume = (
        rig.client("sync", rig.server("sync", Script(Act(hold=rig.gate()))), policy),
        threading.Event(),
    )

    def messages():
        yield b"a"
        resume.wait(PATIENCE * is_caller_slow)

    assert client.call(Style("sync", "stream_unary", "call"), messages()).code is Code.DEADLINE_EXCEEDED
    resume.set()
    assert failures_counted(policy) == counted


def test_a_command_obeys_the_pushback_in_an_error_that_it_raises(rig):
    script = Script(unavailable(trailers=(("grpc-retry-pushback-ms", "-1"),)))
    bare, policy = (
        rig.client("sync", rig.server("sync", script)).method(),
        rig.policy(client=f"retry: {{{QUICK}}}"),
    )
    with pytest.raises(grpc.RpcError):
        policy.command("test.Ledger/Get")(lambda: bare(b""))()
    assert len(script.visits) == 1


def test_an_interceptor_further_out_sees_the_handlers_own_error(rig):
    seen, policy = [], rig.policy()
    fetch = rig.client("sync", rig.server("sync", Script(unavailable())), policy).method()

    class Logging(grpc.ServerInterceptor):
        def intercept_service(self, continuation, details):
            handler = continuation(details)

            def logged(request, context):
                try:
                    return handler.unary_unary(request, context)
                except Exception as error:
                    seen.append(error)
                    raise

            return handler._replace(unary_unary=logged)

    server = rig.server("sync", lambda request, _: fetch(request), policy, outer=[Logging()])
    assert rig.client("sync", server).call().code is Code.UNAVAILABLE and seen[0].details() == "down"
