import logging
from contextlib import ExitStack

import grpc
import pytest
from grpc import StatusCode, insecure_channel
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation import grpc as otel
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.certificates import self_signed
from tests.support.clients import ATTACHMENTS, STYLES
from tests.support.rig import QUICK
from tests.support.servers import Act, Script, path, unavailable

RETRIES = f"idempotent: true, retry: {{max_attempts: 3, {QUICK}}}"


def targets(resilience):
    return {method.target for method in resilience.snapshot().methods}


def attempts_of(client, script):
    script.play(unavailable())
    assert client.call().code is StatusCode.UNAVAILABLE
    return len(script.visits)


@pytest.mark.parametrize("style", STYLES, ids=str)
def test_a_healthy_call_is_as_on_a_bare_channel(rig, style):
    server, resilience = rig.server("sync", Script()), rig.policy(client=RETRIES)
    bare = rig.client(style.runtime, server)
    with resilience.instrument():
        instrumented = rig.client(style.runtime, server)
    assert instrumented.call(style) == bare.call(style)
    assert targets(resilience) == {server.address}


def test_only_channels_made_meanwhile_get_the_policies(rig, runtime):
    server = rig.server("sync", script := Script())
    before = rig.client(runtime, server)
    instrumentation = rig.policy(client=RETRIES).instrument()
    meanwhile = rig.client(runtime, server)
    instrumentation.undo()
    instrumentation.undo()
    after = rig.client(runtime, server)
    assert [attempts_of(client, script) for client in (before, meanwhile, after)] == [1, 3, 1]
    assert type(after.channel) is type(before.channel)


def test_closing_the_library_undoes_it(rig):
    server, resilience = rig.server("sync", script := Script()), rig.policy(client=RETRIES)
    resilience.instrument()
    resilience.close()
    assert attempts_of(rig.client("sync", server), script) == 1


def test_a_secure_channel_gets_the_policies(rig, runtime):
    key, certificate = self_signed()
    script = Script(unavailable(), Act())
    server = rig.server("sync", script, credentials=grpc.ssl_server_credentials([(key, certificate)]))
    with rig.policy(client=RETRIES).instrument():
        client = rig.client(runtime, server, credentials=grpc.ssl_channel_credentials(certificate))
    assert client.call().code is StatusCode.OK


def test_a_factory_that_was_imported_earlier_is_covered(rig):
    server = rig.server("sync", Script(unavailable(), Act()))
    with rig.policy(client=RETRIES).instrument(), insecure_channel(target=server.address) as channel:
        assert channel.unary_unary(path("unary_unary"))(b"hello") == b"hello"


@pytest.mark.parametrize("attach", ATTACHMENTS)
def test_policies_attached_by_hand_are_not_applied_twice(rig, runtime, attach):
    server, resilience = rig.server("sync", script := Script()), rig.policy(client=RETRIES)
    with resilience.instrument():
        client = rig.client(runtime, server, resilience, attach, target="by hand")
    assert attempts_of(client, script) == 3
    assert targets(resilience) == {"by hand"}


def test_of_two_at_once_the_later_applies(rig, runtime):
    server = rig.server("sync", script := Script())
    with rig.policy(client=RETRIES).instrument():
        with rig.policy(client=RETRIES.replace("3", "2")).instrument():
            inner = rig.client(runtime, server)
        outer = rig.client(runtime, server)
    assert [attempts_of(client, script) for client in (inner, outer)] == [2, 3]


@pytest.mark.parametrize("ours_first", [True, False])
def test_it_works_beside_opentelemetry_in_either_order(rig, runtime, ours_first, monkeypatch):
    server, resilience = rig.server("sync", script := Script()), rig.policy(client=RETRIES)
    tracing, spans = TracerProvider(), InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: tracing)
    theirs = otel.GrpcInstrumentorClient() if runtime == "sync" else otel.GrpcAioInstrumentorClient()

    def trace():
        theirs.instrument()
        return theirs.uninstrument

    starts = [lambda: resilience.instrument().undo, trace]
    with ExitStack() as stack:
        stops = [start() for start in (starts if ours_first else reversed(starts))]
        for stop in reversed(stops):  # So that they stop in the order in which they began.
            stack.callback(stop)
        assert attempts_of(rig.client(runtime, server), script) == 3
    assert all("traceparent" in visit.metadata for visit in script.visits)
    assert spans.get_finished_spans()
    assert attempts_of(rig.client(runtime, server), script) == 1
    assert "traceparent" not in script.visits[0].metadata


def test_the_telemetry_exporter_is_left_alone(rig):
    exports, resilience = [], rig.policy(client=RETRIES)
    handler = grpc.unary_unary_rpc_method_handler(lambda request, context: exports.append(request) or b"")
    collector = grpc.method_handlers_generic_handler(
        "opentelemetry.proto.collector.trace.v1.TraceService", {"Export": handler}
    )
    server = rig.server("sync", {}, setup=lambda server: server.add_generic_rpc_handlers([collector]))
    instrumentation = resilience.instrument()
    exporter = OTLPSpanExporter(server.address, insecure=True)
    instrumentation.undo()
    exporter.export([])
    exporter.shutdown()
    assert len(exports) == 1 and not targets(resilience)


def test_a_block_that_makes_no_channel_says_so(rig, caplog):
    with caplog.at_level(logging.WARNING, "resilience_grpc"), rig.policy().instrument():
        pass
    assert "No channel was created" in caplog.text
