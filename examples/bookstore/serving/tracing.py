"""The OpenTelemetry SDK, exporting over OTLP if the standard variables name an endpoint."""

import os
import threading

import grpc
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

_LAST_EXPORT_SECONDS = 3.0


def is_bookstore_call(details: grpc.HandlerCallDetails) -> bool:
    """False for health checks and reflection."""
    return details.method.startswith("/bookstore.")


def otlp_endpoint() -> str | None:
    return _otlp_setting("ENDPOINT")


def start_tracing(service_name: str, namespace: str) -> TracerProvider:
    resource = Resource.create({"service.name": service_name, "service.namespace": namespace})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    if otlp_endpoint():
        provider.add_span_processor(BatchSpanProcessor(_otlp_exporter()))
    return provider


def stop_tracing(provider: TracerProvider) -> None:
    # On a thread that can be left behind, because the SDK waits long for a collector that is not there.
    last_export = threading.Thread(target=provider.shutdown, daemon=True)
    last_export.start()
    last_export.join(_LAST_EXPORT_SECONDS)


def _otlp_exporter() -> SpanExporter:
    if (_otlp_setting("PROTOCOL") or "grpc").startswith("http"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    else:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    return OTLPSpanExporter()


def _otlp_setting(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")
