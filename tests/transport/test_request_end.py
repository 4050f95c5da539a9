"""What becomes of calls once their request has expired, or its handler has exited."""

import asyncio
import contextvars
import time

import grpc
import pytest
from grpc import StatusCode

from resilience_grpc import Rejected, remaining_time
from tests.support.clients import ATTACHMENTS
from tests.support.servers import LOOP, Script

OUT_OF_TIME = "server: {defaults: {timeout: 1us}}"


class LibraryError(Exception):
    pass


def handler_of(runtime, method, on_error):
    """Calls until `on_error` raises."""

    def handle(request, context):
        time.sleep(0.02)  # Even a coarse clock must have moved on.
        while True:
            try:
                return method(request)
            except grpc.RpcError as error:
                on_error(error)

    async def handle_async(request, context):
        await asyncio.sleep(0.02)
        while True:
            try:
                return await method(request)
            except grpc.RpcError as error:
                on_error(error)

    return handle if runtime == "sync" else handle_async


@pytest.mark.parametrize("attach", ATTACHMENTS)
def test_a_retry_loop_in_a_dead_request_ends_and_the_caller_sees_the_cause(rig, runtime, attach):
    policy, seen = rig.policy(OUT_OF_TIME), []

    def retry_timeouts(error):
        seen.append((isinstance(error, Rejected), error.reason, error.code()))
        if error.code() is not StatusCode.DEADLINE_EXCEEDED or len(seen) > 5:
            raise LibraryError from error

    method = rig.client(runtime, rig.server("sync", Script()), policy, attach).method()
    observed = rig.client(
        "sync", rig.server(runtime, handler_of(runtime, method, retry_timeouts), policy)
    ).call()
    assert seen == [
        (True, "deadline", StatusCode.DEADLINE_EXCEEDED),
        (True, "deadline", StatusCode.FAILED_PRECONDITION),
    ]
    assert observed.code is StatusCode.DEADLINE_EXCEEDED


def test_a_callers_own_empty_timeout_is_never_a_final_refusal(rig):
    policy = rig.policy()
    method = rig.client("sync", rig.server("sync", Script()), policy).method()

    def handle(request, context):
        return " ".join(method.future(b"", timeout=0).code().name for _ in range(2)).encode()

    observed = rig.client("sync", rig.server("sync", handle, policy)).call()
    assert observed.responses == [b"DEADLINE_EXCEEDED DEADLINE_EXCEEDED"]


def test_a_detached_method_goes_out_whatever_became_of_the_request(rig, runtime):
    policy, script = rig.policy(OUT_OF_TIME, client="detached: true"), Script()
    method = rig.client(runtime, rig.server("sync", script), policy).method()
    observed = rig.client(
        "sync", rig.server(runtime, handler_of(runtime, method, pytest.fail), policy)
    ).call()
    assert observed.responses == [b"ab"] and script.visits[0].time_remaining is None


@pytest.mark.parametrize("shape", ["unary_unary", "unary_stream", "command"])
def test_work_that_a_handler_started_inherits_nothing_once_it_has_exited(rig, runtime, shape):
    policy, script, scopes = rig.policy(OUT_OF_TIME, client="timeout: 1h"), Script(), []

    def handle(*_):
        scopes.append(contextvars.copy_context())
        return b"" if shape != "unary_stream" else iter(())

    async def handle_async(*_):
        scopes.append(contextvars.copy_context())
        return b"" if shape != "unary_stream" else None

    if shape == "command":
        command = policy.command("jobs.Jobs/Run")
        command(handle)() if runtime == "sync" else LOOP.run(command(handle_async)())
    else:
        server = rig.server(runtime, {shape: handle if runtime == "sync" else handle_async}, policy)
        list(rig.client("sync", server).method(shape)(b""))
    method = rig.client("sync", rig.server("sync", script), policy).method()
    assert scopes[0].run(method, b"later") == b"later"
    assert scopes[0].run(remaining_time) is None and script.headers() == [None]
