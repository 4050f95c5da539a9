"""Turns the core's records into spans and log lines."""

import contextlib
import logging
import math
import time

from grpc import StatusCode
from opentelemetry import context, trace

from .._core.events import Attributes, CallRecord
from .._runtime import clock

_log = logging.getLogger("resilience_grpc")

# The semantic conventions take a server's other codes for its caller's doing.
_SERVER_ERRORS = frozenset(
    {
        StatusCode.UNKNOWN,
        StatusCode.DEADLINE_EXCEEDED,
        StatusCode.UNIMPLEMENTED,
        StatusCode.INTERNAL,
        StatusCode.UNAVAILABLE,
        StatusCode.DATA_LOSS,
    }
)
_WARNING_INTERVAL = 60.0
_MAX_WARNINGS_REMEMBERED = 1000


class Reporter:
    def __init__(self, tracer_provider: trace.TracerProvider | None) -> None:
        self._tracer = trace.get_tracer("resilience_grpc", tracer_provider=tracer_provider)
        self._is_global = tracer_provider is None
        self._warned_at: dict[tuple[object, ...], float] = {}

    def log(self, level: int, message: str, *values: object, error: BaseException | None = None) -> None:
        with contextlib.suppress(Exception):  # A broken log handler must not fail the call.
            _log.log(level, message, *values, exc_info=error)

    def warn(self, message: str, *names: object, error: BaseException | None = None) -> None:
        """Once a minute at most, because the cause may be met by every call."""
        key, now = (message, *names), time.monotonic()
        if now < self._warned_at.get(key, -math.inf) + _WARNING_INTERVAL:
            return
        if len(self._warned_at) >= _MAX_WARNINGS_REMEMBERED:
            self._warned_at = {}
        self._warned_at[key] = now
        self.log(logging.WARNING, message, *names, error=error)

    def call_ended(self, record: CallRecord) -> None:
        try:
            # With no SDK installed, a span that goes nowhere would still be most of a refusal's cost.
            if not (self._is_global and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)):
                self._write_span(record)
        except Exception as error:
            self.warn("Recording a span failed", error=error)

    def _write_span(self, record: CallRecord) -> None:
        # The span is written whole at the end, because only then is it known that the call needs one.
        clock_offset = time.time_ns() - int(clock.now() * 1e9)

        def timestamp(at: float) -> int:
            return int(at * 1e9) + clock_offset

        span = self._tracer.start_span(
            f"resilience {record.method}",
            _parent(record),
            attributes=_span_attributes(record),
            start_time=timestamp(record.started_at),
        )
        if span.is_recording():
            code_name = f"{_namespace(record)}.status_code"
            for name, at, attributes in record.events:
                named = {
                    code_name if key == "code" else f"resilience.{key}": value
                    for key, value in attributes.items()
                }
                span.add_event(f"resilience.{name}", named, timestamp(at))
            if _is_error(record):
                span.set_status(trace.StatusCode.ERROR)
        span.end(timestamp(record.ended_at))


def _parent(record: CallRecord) -> context.Context:
    if record.context is not None:
        return record.context.copy().run(context.get_current)
    if record.inbound_metadata and not trace.get_current_span().get_span_context().is_valid:
        # A refusal takes the place of any tracing interceptor further in.
        from opentelemetry import propagate  # Importing it fails if a propagator is missing.

        return propagate.extract(dict(record.inbound_metadata))
    return context.get_current()


def _is_error(record: CallRecord) -> bool:
    return record.code in _SERVER_ERRORS if record.side == "server" else record.code is not StatusCode.OK


def _namespace(record: CallRecord) -> str:
    return "rpc" if record.is_grpc else "resilience"


def _span_attributes(record: CallRecord) -> Attributes:
    attributes: Attributes = {
        f"{_namespace(record)}.method": record.method,
        f"{_namespace(record)}.status_code": record.code.name,
        "resilience.side": record.side,
        "resilience.attempts": record.attempts,
    }
    if record.is_grpc:
        attributes["rpc.system.name"] = "grpc"
    if any(event.name == "fault" for event in record.events):
        attributes["resilience.fault_injected"] = True
    if _is_error(record):
        attributes["error.type"] = record.code.name
    if record.target is not None:
        attributes["resilience.target"] = record.target
    return attributes
