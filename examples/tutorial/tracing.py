"""Prints each span and its events, in place of a tracing backend."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor


def describe(span):
    lines = [span.name]
    for event in span.events:
        cause = event.attributes.get("resilience.reason") or event.attributes.get("resilience.step")
        lines.append(f"    {event.name} ({cause})")
    return "\n".join(lines) + "\n"


def print_spans():
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=describe)))
    trace.set_tracer_provider(provider)
