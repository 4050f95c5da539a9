"""Metrics and spans, as they leave the process through real exporters."""

import gc
import queue
import re
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
from grpc import StatusCode
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from resilience_grpc import Resilience, testing
from tests.support.clients import Style
from tests.support.core import metrics, states
from tests.support.plans import Route, registry_of
from tests.support.rig import QUICK, mechanism
from tests.support.servers import PATIENCE, Act, Script, eventually, unavailable


class Prometheus:
    def __init__(self):
        self.provider = MeterProvider([PrometheusMetricReader()], shutdown_on_exit=False)

    def samples(self):
        families = text_string_to_metric_families(generate_latest().decode())
        return [
            sample
            for family in families
            for sample in family.samples
            if sample.name.startswith("resilience_")
        ]

    def read(self, name, by):
        found = {}
        for sample in self.samples():
            if sample.name == f"resilience_{name}":
                label = sample.labels.get(f"resilience_{by}")
                found[label] = found.get(label, 0) + sample.value
        return found


@pytest.fixture
def prometheus():
    prometheus = Prometheus()
    yield prometheus
    prometheus.provider.shutdown()


def test_an_outage_as_prometheus_sees_it(rig, runtime, prometheus):
    policy = rig.policy(
        client=f"retry: {{{QUICK}}}, circuit_breaker: {{consecutive_failures: 2, open_for: 1h}}, "
        "concurrency: {limit: 7}, fallback: {response: {}}",
        meter_provider=prometheus.provider,
    )
    script = Script(Act(), Act(code=StatusCode.NOT_FOUND), unavailable())
    client = rig.client(runtime, rig.server("sync", script), policy)
    for _ in range(5):
        client.call()
    outcomes = {"success": 2, "error": 1, "short_circuited": 2, "timeout": 0, "rejected": 0}
    assert prometheus.read("calls_total", "outcome") == outcomes
    assert prometheus.read("attempts_total", "side") == {"client": 4}
    assert prometheus.read("retries_total", "reason") == {"UNAVAILABLE": 1}
    assert prometheus.read("retries_suppressed_total", "reason") == {"circuit_open": 1, "budget": 0}
    assert prometheus.read("refusals_total", "reason") == {"circuit_open": 2, "concurrency_limit": 0}
    assert prometheus.read("fallbacks_total", "step") == {"response": 3}
    assert prometheus.read("circuit_breaker_trips_total", "reason") == {"consecutive_failures": 1}
    assert prometheus.read("circuit_breaker_state", "state") == {"closed": 0, "open": 1, "half_open": 0}
    assert prometheus.read("limit", "name") == {"test.Echo": 7}
    assert prometheus.read("retry_budget_remaining", "name") == {"test.Echo": 9}


def test_an_open_breaker_is_reported_for_as_long_as_anybody_calls(rig, prometheus):
    breaker = "circuit_breaker: {consecutive_failures: 1, open_for: 1m}"
    policy = rig.policy(client=breaker, meter_provider=prometheus.provider)
    client = rig.client("sync", rig.server("sync", Script(unavailable())), policy)

    def open_after(minutes):
        client.call()
        testing.advance_clock(60 * minutes)
        return prometheus.read("circuit_breaker_state", "state").get("open")

    assert [open_after(minutes) for minutes in (10, 10, 20, 0)] == [1, 1, None, 1]
    testing.force_breaker(policy, "test.Echo", "open")
    assert open_after(20) == 1


def test_queues_hedges_and_reloads_of_several_policies_are_all_reported(rig, prometheus):
    gate, options = rig.gate(), {"meter_provider": prometheus.provider}
    serving = rig.policy(server="concurrency: {limit: 1, max_wait: 1m}", **options)
    hedging = rig.policy(client="idempotent: true, hedge: {after: 1ms}", **options)
    script = Script(Act(hold=gate))
    running = rig.client("sync", rig.server("sync", script, serving), hedging).start()
    script.held()
    eventually(lambda: mechanism(serving, "concurrency").waiting)
    assert prometheus.read("in_flight", "side") == prometheus.read("queue_length", "side") == {"server": 1}
    gate.set()
    running.observed()
    eventually(lambda: prometheus.read("queue_waits_total", "side") == {"server": 1})
    assert prometheus.read("queue_wait_seconds_total", "side")["server"] > 0
    assert prometheus.read("hedges_total", "side") == {"client": 1}
    registry_of(serving).reload_failed("broken")
    assert prometheus.read("policy_reloads_total", "outcome") == {"success": 0, "error": 1}
    assert prometheus.read("policy_stale", "none") == {None: 1}


def test_label_values_are_bounded(rig, prometheus, monkeypatch):
    monkeypatch.setattr(states, "MAX_SERIES", 5)
    monkeypatch.setattr(metrics, "MAX_SERIES", 5)
    policy = rig.policy(client="circuit_breaker: {}", meter_provider=prometheus.provider)
    client = rig.client("sync", rig.server("sync", Script()), policy)
    for number in range(20):
        client.call(name=f"/test.Echo/Method{number}")
    calls = {
        each.labels["rpc_method"]: each.value
        for each in prometheus.samples()
        if "calls" in each.name and each.value
    }
    assert (len(calls), calls["_OTHER"]) == (6, 15)
    assert len(prometheus.read("circuit_breaker_state", "name")) == 5


def test_calls_in_flight_are_reported_without_any_limit(rig, runtime, prometheus):
    gate, policy = rig.gate(), rig.policy(meter_provider=prometheus.provider)
    script = Script(Act(hold=gate))
    client = rig.client(runtime, rig.server(runtime, script, policy), policy)
    calls = [client.start() for _ in range(3)]
    script.held(3)
    assert prometheus.read("calls_in_flight", "side") == {"client": 3, "server": 3}
    assert min(prometheus.read("calls_oldest_seconds", "side").values()) > 0
    assert [each.in_flight for each in policy.snapshot().methods] == [3, 3]
    gate.set()
    assert all(call.observed().responses for call in calls)
    eventually(lambda: prometheus.read("calls_in_flight", "side") == {"client": 0, "server": 0})


def test_the_counters_of_shedding_are_at_zero_before_the_first_burst(rig, prometheus):
    policy = rig.policy(
        "server: {load_shedding: {limit: 1, max_wait: 1ms}}", meter_provider=prometheus.provider
    )
    assert prometheus.read("shed_total", "none") == {None: 0}
    script = Script(Act(hold=rig.gate()))
    client = rig.client("sync", rig.server("sync", script, policy))
    client.start()
    script.held()
    assert prometheus.read("refusals_total", "reason") == {"overload": 0}
    client.call()
    eventually(lambda: prometheus.read("shed_total", "none") == {None: 1})


@pytest.mark.parametrize("side", ["client", "server"])
def test_an_injected_fault_is_marked_in_metrics_spans_and_snapshots(rig, prometheus, side):
    spans, tracing = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    providers = {"meter_provider": prometheus.provider, "tracer_provider": tracing}
    policy = rig.policy(**{side: "fault: {share: 100%, code: UNAVAILABLE}"}, allow_faults=True, **providers)
    assert (
        rig.client("sync", rig.server("sync", Script(), policy), policy).call().code is StatusCode.UNAVAILABLE
    )
    eventually(spans.get_finished_spans)
    assert [span.attributes["resilience.fault_injected"] for span in spans.get_finished_spans()] == [True]
    assert prometheus.read("faults_total", "side") == {side: 1}
    assert [each.side for each in policy.snapshot().methods if each.counts.faults] == [side]


def test_counters_do_not_fall_when_a_policy_is_collected(rig, prometheus):
    def used(calls):
        policy = Resilience.from_yaml("version: 1", meter_provider=prometheus.provider)
        work = policy.command("db.Books/Read")(lambda: None)
        for _ in range(calls):
            work()
        return policy, work

    lasting, passing = used(10), used(100)
    assert prometheus.read("calls_total", "outcome")["success"] == 110
    passing[1]()  # After the last collection that sees it.
    is_kept = weakref.ref(registry_of(passing[0]))
    del passing
    eventually(lambda: gc.collect() is None or is_kept() is None)
    assert prometheus.read("calls_total", "outcome")["success"] == 111
    lasting[1]()
    assert prometheus.read("calls_total", "outcome")["success"] == 112


PROMOTED = """
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from resilience_grpc import Resilience

def used(name, **options):
    policy = Resilience.from_yaml("version: 1", **options)
    policy.command(f"db.Books/{name}")(lambda: None)()
    return policy

reader = InMemoryMetricReader()
provider = MeterProvider([reader])
kept = [used("Early"), used("Given", meter_provider=provider)]
metrics.set_meter_provider(provider)
kept.append(used("Late"))
for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics:
    for metric in scope.metrics:
        for point in metric.data.data_points:
            if metric.name == "resilience.calls" and point.value:
                print(point.attributes["rpc.method"], point.value)
"""


def test_a_provider_that_becomes_the_global_one_reports_for_every_policy_once():
    output = subprocess.run(
        [sys.executable, "-c", PROMOTED], capture_output=True, text=True, check=True
    ).stdout
    assert sorted(output.splitlines()) == [f"db.Books/{name} 1" for name in ("Early", "Given", "Late")]


def test_the_documented_metrics_are_those_that_exist():
    page = (Path(__file__).parents[2] / "docs" / "telemetry.md").read_text(encoding="utf-8")
    names = {f"resilience.{name}" for name in metrics._COUNTERS | metrics._GAUGES}
    assert {name for name in names if f"`{name}`" not in page} == set()
    queries = "".join(re.findall(r"```promql\n(.*?)```", page, re.DOTALL))
    used = {
        re.sub("(_seconds)?_total$", "", name) for name in re.findall(r"(resilience_\w+)\s*[{\[]", queries)
    }
    assert used and used <= {name.replace(".", "_") for name in names}


def test_a_trip_reaches_an_otlp_receiver(rig, runtime):
    spans = queue.SimpleQueue()

    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            spans.put(request.resource_spans[0].scope_spans[0].spans[0])
            return trace_service_pb2.ExportTraceServiceResponse()

    receiver = rig.server(
        "sync", {}, setup=lambda it: trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), it)
    )
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(receiver.address, insecure=True)))
    policy = rig.policy(client="circuit_breaker: {consecutive_failures: 1}", tracer_provider=provider)
    rig.client(runtime, rig.server("sync", Script(unavailable())), policy).call()
    span = spans.get(timeout=PATIENCE)
    provider.shutdown()
    assert span.name == "resilience test.Echo/unary_unary"
    assert [event.name for event in span.events] == ["resilience.circuit_breaker.opened"]


@pytest.mark.parametrize(
    "settings", ["", ", fallback: {handler: missing}", ", idempotent: true, collapse: true"]
)
def test_exporters_log_handlers_and_callbacks_that_raise_fail_no_call(
    rig, runtime, settings, caplog, monkeypatch
):
    def explode(*_):
        raise RuntimeError("broken")

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(type("Broken", (SpanExporter,), {"export": explode})()))
    monkeypatch.setattr(caplog.handler, "handle", explode)
    breaker = "circuit_breaker: {consecutive_failures: 1, open_for: 1ms}"
    retry = "retry: {}, concurrency: {limit: 1}"
    policy = rig.policy(client=f"{retry}, {breaker}{settings}", tracer_provider=provider)
    script = Script(unavailable(trailers=(("grpc-retry-pushback-ms", "5"),)), Act())
    client = rig.client(runtime, rig.server("sync", script), policy)
    style = Style(runtime, "unary_unary", "future" if runtime == "sync" else "iterate")
    running = client.start(style, at_once=lambda call: call.done() or call.add_done_callback(explode))
    assert running.observed().responses == [b"ab"]
    assert registry_of(policy).client_plan(Route("/test.Echo/unary_unary", False)).limiter.in_flight == 0
