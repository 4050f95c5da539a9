"""A call marked `idempotent: false` runs once, whatever the layers above it do."""

import contextlib

import grpc
import pytest

from resilience_grpc import detached
from tests.support.clients import ATTACHMENTS
from tests.support.rig import QUICK
from tests.support.servers import LOOP, Act, Script, unavailable

RETRY = f"retry: {{max_attempts: 4, {QUICK}}}, retry_budget: off"
ONCE = f"idempotent: false, {RETRY}"
SHED = Act(
    code=grpc.StatusCode.RESOURCE_EXHAUSTED, trailers=(("x-resilience", "attempt=1,rejected=overload"),)
)


def calling(runtime, client, then_fails, scope=contextlib.nullcontext):
    method = client.method()

    def handle(request, context):
        with scope(), contextlib.suppress(grpc.RpcError):
            method(request)
        return context.abort(grpc.StatusCode.UNAVAILABLE, "later step") if then_fails else b""

    async def handle_async(request, context):
        with scope(), contextlib.suppress(grpc.RpcError):
            await method(request)
        return await context.abort(grpc.StatusCode.UNAVAILABLE, "later step") if then_fails else b""

    return handle if runtime == "sync" else handle_async


def service(rig, runtime, below, settings, then_fails, attach="channel", **options):
    policy = rig.policy(client=settings)
    client = rig.client(runtime, below, policy, attach)
    return rig.server(runtime, calling(runtime, client, then_fails, **options), policy)


def runs_of(rig, charge, top):
    assert rig.client("sync", top, rig.policy(client=RETRY)).call().code is grpc.StatusCode.UNAVAILABLE
    return len(charge.visits)


@pytest.mark.parametrize("attach", ATTACHMENTS)
@pytest.mark.parametrize("act", [Act(), unavailable()], ids=["succeeded", "failed"])
@pytest.mark.parametrize("extra", ["", ", fallback: {response: {}}"])
def test_a_handler_that_fails_after_it_is_not_retried(rig, runtime, attach, act, extra):
    charge = Script(act)
    assert (
        runs_of(rig, charge, service(rig, runtime, rig.server("sync", charge), ONCE + extra, True, attach))
        == 1
    )


def test_nor_is_one_that_fails_after_a_service_below_made_it_and_succeeded(rig, runtime):
    charge = Script()
    payments = service(rig, runtime, rig.server("sync", charge), ONCE, then_fails=False)
    assert runs_of(rig, charge, service(rig, runtime, payments, f"idempotent: true, {RETRY}", True)) == 1


def test_nor_one_that_made_it_detached(rig, runtime):
    charge = Script()
    assert (
        runs_of(rig, charge, service(rig, runtime, rig.server("sync", charge), ONCE, True, scope=detached))
        == 1
    )


def test_a_call_that_never_ran_stops_nothing(rig, runtime):
    charge = Script(SHED)
    assert (
        runs_of(rig, charge, service(rig, runtime, rig.server("sync", charge), "idempotent: false", True))
        == 4
    )


@pytest.mark.parametrize("settings", ["", ", isolation: {}"])
def test_a_command_that_fails_after_it_is_not_retried(rig, runtime, settings):
    charge = Script()
    method = rig.client(runtime, rig.server("sync", charge), rig.policy(client=ONCE)).method()

    def check_out():
        method(b"")
        raise ConnectionError

    async def check_out_async():
        await method(b"")
        raise ConnectionError

    command = rig.policy(client=RETRY + settings).command("shop.Checkout/Run")
    with pytest.raises(ConnectionError):
        command(check_out)() if runtime == "sync" else LOOP.run(command(check_out_async)())
    assert len(charge.visits) == 1


def test_nor_is_a_command_that_times_out_after_it(rig):
    charge, gate = Script(), rig.gate()
    method = rig.client("sync", rig.server("sync", charge), rig.policy(client=ONCE)).method()
    method(b"connect")
    policy = rig.policy(client="idempotent: true, isolation: {}, retry: {attempt_timeout: 300ms}")
    with pytest.raises(TimeoutError):
        policy.command("shop.Checkout/Run")(lambda: (method(b""), gate.wait()))()
    assert len(charge.visits) == 2
