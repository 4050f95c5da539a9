"""This library, through `intercept_channel`."""

import json
from dataclasses import replace
from typing import Any

from resilience_grpc import Resilience

from . import peer
from .peer import Call, Link, Peer, stub_method

_SHEDDING = {"load_shedding": {"limit": "adaptive"}}


def policy(guarded: bool = True, server: dict[str, Any] = _SHEDDING, **client: Any) -> str:
    backoff = {"initial": f"{peer.BACKOFF}s", "max": f"{peer.MAX_BACKOFF}s"}
    budget = {
        "ratio": peer.BUDGET_RATIO,
        "min_per_second": peer.BUDGET_RESERVE / peer.BUDGET_WINDOW,
        "window": f"{peer.BUDGET_WINDOW}s",
    }
    breaker = {"min_calls": peer.BREAKER_CALLS, "open_for": f"{peer.OPEN_FOR}s"}
    defaults = {
        "timeout": f"{peer.DEADLINE}s",
        "retry": {"max_attempts": peer.ATTEMPTS, "backoff": backoff},
        "retry_budget": budget if guarded else "off",
        "circuit_breaker": breaker if guarded else "off",
        "concurrency": {"limit": peer.LIMIT},
    }
    return json.dumps({"version": 1, "client": {"defaults": defaults, **client}, "server": server})


def _connect(link: Link, **providers: Any) -> Call:
    resilience = link.resilience or Resilience.from_yaml(policy(link.guarded), **providers)
    return stub_method(resilience.intercept_channel(link.dial()))


def _connect_with_sdk(link: Link) -> Call:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    tracing = TracerProvider()
    tracing.add_span_processor(BatchSpanProcessor(SpanExporter()))  # The base class discards them.
    return _connect(link, tracer_provider=tracing, meter_provider=MeterProvider([InMemoryMetricReader()]))


OURS = Peer("ours", "resilience_grpc", _connect, middle_policy=policy)
OURS_WITH_SDK = replace(
    OURS,
    name="ours-sdk",
    label="resilience_grpc, OpenTelemetry SDK",
    connect=_connect_with_sdk,
    packages=("opentelemetry.sdk",),
)
