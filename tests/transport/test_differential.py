"""Attaching the library changes nothing that a caller can observe, when no policy has cause to act."""

import grpc
import pytest

from tests.support.clients import ATTACHMENTS, STYLES
from tests.support.rig import is_idle
from tests.support.servers import Act, Script, eventually

# Everything is switched on, with thresholds that these scenarios never reach.
CLIENT = (
    "timeout: 30s, idempotent: true, retry: {codes: [], attempt_timeout: 25s}, concurrency: {limit: 50},"
    "circuit_breaker: {min_calls: 1000000}"
)
SERVER = "concurrency: {limit: 50}"
HEADERS = (("from", "server"), ("twice", "1"), ("twice", "2"))
TRAILERS = (("cost", "7"), ("raw-bin", b"\x00\xff"))
ERRORS = [code for code in grpc.StatusCode if code is not grpc.StatusCode.OK]


def plain(act=None, **options):
    def scenario(client, style, script, rig):
        script.play(act or Act())
        observed = client.call(style, **options)
        return observed, [(visit.requests, visit.metadata.get("who")) for visit in script.visits]

    return scenario


def every_error(client, style, script, rig):
    return [plain(Act(code=code, details=f"{code} \xe9"))(client, style, script, rig) for code in ERRORS]


def error_with_metadata(client, style, script, rig):
    act = Act(headers=HEADERS, trailers=TRAILERS, code=ERRORS[4], details="no")
    observed, visits = plain(act)(client, style, script, rig)
    if style.runtime == "aio" and style.downloads:
        observed.headers = None  # grpcio itself loses them if the status is quick to follow.
    return observed, visits


def no_requests(client, style, script, rig):
    return plain(messages=[] if style.uploads else None)(client, style, script, rig)


def unknown_method(client, style, script, rig):
    return client.call(style, [] if style.uploads else None, name="/test.Echo/absent")


def timeout(client, style, script, rig):
    script.play(Act(hold=rig.gate(), replies=0))
    observed = client.call(style, [] if style.uploads else None, timeout=0.05)
    return observed.raised, observed.code, observed.responses


def cancel_before(client, style, script, rig):
    script.play(Act(hold=rig.gate(), replies=0))
    said = []
    return client.call(style, at_once=lambda call: said.append(call.cancel())), said


def cancel_during(client, style, script, rig):
    script.play(Act(hold=rig.gate(), replies=0))
    running = client.start(style)
    script.held()
    said = running.cancel()
    eventually(script.visits[0].cancelled.is_set)
    return said, running.observed(), running.cancel()


def cancel_after(client, style, script, rig):
    script.play()
    running = client.start(style)
    return running.observed(), running.cancel()


SCENARIOS = {
    "success": plain(),
    "metadata": plain(Act(headers=HEADERS, trailers=TRAILERS), metadata=[("who", "me")]),
    "arguments": plain(wait_for_ready=True, compression=grpc.Compression.Gzip, timeout=20),
    "empty message": plain(messages=[b""]),
    "no requests": no_requests,
    "large message": plain(messages=[b"x" * 1_000_000]),
    "every error": every_error,
    "error with metadata": error_with_metadata,
    "error after messages": plain(Act(replies=2, code=ERRORS[4])),
    "error by set_code": plain(Act(code=ERRORS[4], details="no", trailers=TRAILERS, by="set_code")),
    "exception": plain(Act(details="oops", by="raise")),
    "unknown method": unknown_method,
    "cancel during": cancel_during,
    "cancel after": cancel_after,
    # These come last, because their requests may reach the server at any later time.
    "timeout": timeout,
    "cancel before": cancel_before,
}


def without_our_trailer(result):
    if isinstance(result, list | tuple):
        return [without_our_trailer(each) for each in result]
    if getattr(result, "trailers", None):
        result.trailers = tuple(pair for pair in result.trailers if pair[0] != "x-resilience")
    return result


@pytest.mark.parametrize("attach", [*ATTACHMENTS, "replicas"])
@pytest.mark.parametrize("style", STYLES, ids=str)
def test_every_scenario_looks_the_same_as_through_a_bare_channel_and_server(rig, runtime, style, attach):
    policy = rig.policy(client=CLIENT, server=SERVER)
    bare_script, our_script = Script(), Script()
    bare = rig.client(style.runtime, rig.server(runtime, bare_script))
    ours = rig.client(style.runtime, rig.server(runtime, our_script, policy), policy, attach)
    for name, scenario in SCENARIOS.items():
        if style.blocks and name.startswith("cancel"):
            continue
        expected = without_our_trailer(scenario(bare, style, bare_script, rig))
        assert without_our_trailer(scenario(ours, style, our_script, rig)) == expected, name
        eventually(lambda: is_idle(policy))


def kinds_of(value):
    """The classes of grpcio's that it is an instance of. Those that only share code do not count."""
    return {
        kind
        for kind in type(value).__mro__
        if kind.__module__.startswith("grpc") and "Mixin" not in kind.__name__
    }


@pytest.mark.parametrize(
    "extra",
    ["", ", retry: off, hedge: {after: 20s}", ", collapse: true, fallback: {cache_for: 1s, codes: []}"],
)
@pytest.mark.parametrize(
    ("style", "ending"),
    [
        (style, ending)
        for style in STYLES
        for ending in ("success", "error", "cancel", "close")
        if style.verb != "read_write" and not (style.blocks and ending == "cancel")
    ],
    ids=str,
)
def test_call_objects_callbacks_and_errors_are_of_grpcios_own_classes(rig, style, ending, extra):
    script = Script()
    server = rig.server("sync", script)

    def look(client):
        gate, given = rig.gate(), []
        script.play(Act(hold=gate, replies=0, code=ERRORS[4] if ending == "error" else grpc.StatusCode.OK))
        running = client.start(style, at_once=lambda call: call.add_done_callback(given.append))
        script.held()
        {"cancel": running.cancel, "close": client.close}.get(ending, gate.set)()
        seen = running.observed()
        eventually(lambda: given or style.blocks)
        state = seen.raised, seen.code, seen.details, seen.cancelled
        return (
            state,
            seen.error is seen.call,
            given == [running.call],
            kinds_of(seen.call),
            kinds_of(seen.error),
        )

    policy = rig.policy(
        f"client: {{defaults: {{{CLIENT}}}, services: {{test.Echo: {{timeout: 30s{extra}}}}}}}"
    )
    assert look(rig.client(style.runtime, server, policy)) == look(rig.client(style.runtime, server))
