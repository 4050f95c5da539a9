"""What may tell callers apart beneath this library, where their metadata cannot be seen."""

from typing import Any

from opentelemetry import baggage


def has_unknown_interceptors(channel: Any) -> bool:
    """OpenTelemetry's are known: all they add is the trace and the baggage."""
    # grpcio has no public way to ask.
    found: list[object] = []
    while fields := getattr(channel, "__dict__", None):
        found += fields.get("_unary_unary_interceptors", ())
        if "_interceptor" not in fields:
            break
        found.append(fields["_interceptor"])
        channel = fields.get("_channel")
    return any(not type(each).__module__.startswith("opentelemetry.") for each in found)


def current_baggage() -> str:
    entries = baggage.get_all()
    return repr(sorted(entries.items())) if entries else ""
