"""One attempt count and one deadline, through chains of real servers."""

import contextlib
import itertools
import json

import grpc
import pytest

from tests.support.rig import QUICK
from tests.support.servers import SERVICE, Act, Script, unavailable

FOUR_ATTEMPTS = f"retry: {{max_attempts: 4, {QUICK}}}"
BUILT_IN_RETRIES = [
    (
        "grpc.service_config",
        json.dumps(
            {
                "methodConfig": [
                    {
                        "name": [{"service": SERVICE}],
                        "retryPolicy": {
                            "maxAttempts": 4,
                            "initialBackoff": "0.01s",
                            "maxBackoff": "0.01s",
                            "backoffMultiplier": 1,
                            "retryableStatusCodes": ["UNAVAILABLE"],
                        },
                    }
                ]
            }
        ),
    )
]


def relay(runtime, downstream, forward_metadata=False):
    """A handler that knows nothing of the library, and catches nothing."""
    method = downstream.method()

    def handle(request, context):
        return method(request, metadata=context.invocation_metadata() if forward_metadata else None)

    async def handle_async(request, context):
        return await handle(request, context)

    return handle if runtime == "sync" else handle_async


def chain(rig, leaf, runtimes, settings=FOUR_ATTEMPTS, leaf_has_library=True, **options):
    """One server for each of `runtimes`, top first, in front of the leaf. Each is its own `Resilience`."""
    server = rig.server("sync", leaf, rig.policy() if leaf_has_library else None)
    for runtime in reversed(runtimes):
        policy = rig.policy(client=settings)
        server = rig.server(runtime, relay(runtime, rig.client(runtime, server, policy), **options), policy)
    return server


def alternating(count):
    return list(itertools.islice(itertools.cycle(["aio", "sync"]), count))


def test_plain_retries_at_three_layers_reach_the_leaf_64_times(rig):
    def plain_relay(downstream):
        def handle(request, context):
            with contextlib.suppress(grpc.RpcError):
                return downstream.method()(request)
            return context.abort(grpc.StatusCode.UNAVAILABLE, "down")

        return handle

    leaf = Script(unavailable())
    server = rig.server("sync", leaf)
    for _ in range(2):
        server = rig.server("sync", plain_relay(rig.client("sync", server, options=BUILT_IN_RETRIES)))
    rig.client("sync", server, options=BUILT_IN_RETRIES).call()
    assert len(leaf.visits) == 64


@pytest.mark.parametrize("layers", [3, 5, 10])
@pytest.mark.parametrize("leaf_has_library", [True, False])
@pytest.mark.parametrize("forward_metadata", [False, True])
def test_ours_reach_it_4_times(rig, runtime, layers, leaf_has_library, forward_metadata):
    leaf = Script(unavailable())
    top = chain(
        rig, leaf, alternating(layers - 1), FOUR_ATTEMPTS, leaf_has_library, forward_metadata=forward_metadata
    )
    observed = rig.client(runtime, top, rig.policy(client=FOUR_ATTEMPTS)).call()
    assert (observed.code, observed.details) == (grpc.StatusCode.UNAVAILABLE, "down")
    assert [header.split(",")[0] for header in leaf.headers()] == [f"attempt={n}" for n in (1, 2, 3, 4)]


def test_built_in_retries_on_top_are_told_to_stop(rig):
    leaf = Script(unavailable())
    rig.client("sync", chain(rig, leaf, alternating(3)), options=BUILT_IN_RETRIES).call()
    assert len(leaf.visits) == 4


def test_a_built_in_retry_is_sealed(rig):
    leaf = Script(unavailable())
    rig.client("sync", chain(rig, leaf, ["sync"], settings=""), options=BUILT_IN_RETRIES).call()
    assert leaf.headers() == ["attempt=1"] + ["attempt=1,sealed=1"] * 3


@pytest.mark.thorough
def test_budgets_hold_600_requests_to_few_more_leaf_calls(rig):
    leaf = Script(unavailable())
    # A window longer than the test, so that a slow machine earns no extra reserve: 10, as by default.
    settings = f"{FOUR_ATTEMPTS}, retry_budget: {{window: 100s, min_per_second: 0.1}}"
    client = rig.client("sync", chain(rig, leaf, alternating(2), settings), rig.policy(client=settings))
    for _ in range(600):
        client.call()
    assert 600 < len(leaf.visits) <= 600 * 1.15


def test_a_chain_with_no_deadline_succeeds(rig, runtime):
    leaf = Script()
    assert rig.client(runtime, chain(rig, leaf, alternating(4))).call().responses == [b"ab"]
    assert leaf.visits[0].time_remaining is None


def test_each_hop_passes_on_less_time_than_it_got(rig):
    leaf = Script()
    rig.client("sync", chain(rig, leaf, alternating(4))).call(timeout=20)
    stated = int(leaf.headers()[0].partition("timeout_ms=")[2]) / 1000
    # grpcio rounds a timeout up on the wire, by under 1% at each hop.
    assert 10 < stated < 20 * (0.95 * 1.01) ** 4
    assert leaf.visits[0].time_remaining <= stated * 1.01


def test_a_timeout_at_the_leaf_comes_back_as_a_reply_with_the_count(rig, runtime):
    top = chain(rig, Script(Act(hold=rig.gate())), [runtime], settings="timeout: 50ms")
    observed = rig.client("sync", top).call(timeout=20)
    assert observed.code is grpc.StatusCode.DEADLINE_EXCEEDED
    assert observed.trailers == (("x-resilience", "attempt=1,sealed=1"),)


@pytest.mark.parametrize("code", [code for code in grpc.StatusCode if code.name not in ("OK", "CANCELLED")])
def test_an_uncaught_downstream_error_keeps_only_a_code_that_the_caller_can_act_on(rig, runtime, code):
    observed = rig.client("sync", chain(rig, Script(Act(code=code)), [runtime], settings="")).call()
    kept = code.name in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED")
    assert observed.code is (code if kept else grpc.StatusCode.UNKNOWN)


def test_a_malformed_header_never_fails_a_call(rig, runtime):
    leaf = Script()
    client = rig.client("sync", chain(rig, leaf, [runtime]))
    assert client.call(metadata=[("x-resilience", "attempt=lots,,=,timeout_ms=-4")]).responses == [b"ab"]
    assert leaf.headers() == ["attempt=1"]
