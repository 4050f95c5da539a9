"""The mechanisms, and the pieces of the core that tests drive one at a time."""

from resilience_grpc._core.classify import Reply, classify
from resilience_grpc._core.client.attempt import Attempt
from resilience_grpc._core.client.call import ClientCall
from resilience_grpc._core.plans import states
from resilience_grpc._core.plans.plans import FAST_FIELDS, ClientPlan
from resilience_grpc._core.server.call import RUN, Respond, Wait
from resilience_grpc._core.server.call import ServerState as CallState
from resilience_grpc._core.server.driver import drive_by_callbacks
from resilience_grpc._core.server.stopping import is_worth_waiting
from resilience_grpc._core.wire import Header, format_header, read_header, read_trailer
from resilience_grpc._mechanisms import tenants
from resilience_grpc._mechanisms.backoff import full_jitter
from resilience_grpc._mechanisms.breaker import Breaker, State
from resilience_grpc._mechanisms.budget import Budget
from resilience_grpc._mechanisms.dependency import Dependency
from resilience_grpc._mechanisms.health import Health
from resilience_grpc._mechanisms.overload.admit_hints import AdmitHints
from resilience_grpc._mechanisms.overload.cpu_gate import CpuGate
from resilience_grpc._mechanisms.overload.ranked_queue import level_of
from resilience_grpc._mechanisms.overload.shedder import Shedder
from resilience_grpc._mechanisms.response_cache import ResponseCache
from resilience_grpc._policy.schema import (
    Backoff,
    Cache,
    CircuitBreaker,
    HealthCheck,
    LoadShedding,
    RetryBudget,
)
from resilience_grpc._policy.values import Priority
from resilience_grpc._runtime import runners, watcher
from resilience_grpc._telemetry import metrics
from resilience_grpc._telemetry.snapshot import Counts, take_snapshot

__all__ = [
    "FAST_FIELDS",
    "RUN",
    "AdmitHints",
    "Attempt",
    "Backoff",
    "Breaker",
    "Budget",
    "Cache",
    "CallState",
    "CircuitBreaker",
    "ClientCall",
    "ClientPlan",
    "Counts",
    "CpuGate",
    "Dependency",
    "Header",
    "Health",
    "HealthCheck",
    "LoadShedding",
    "Priority",
    "Reply",
    "Respond",
    "ResponseCache",
    "RetryBudget",
    "Shedder",
    "State",
    "Wait",
    "classify",
    "drive_by_callbacks",
    "format_header",
    "full_jitter",
    "is_worth_waiting",
    "level_of",
    "metrics",
    "read_header",
    "read_trailer",
    "runners",
    "states",
    "take_snapshot",
    "tenants",
    "watcher",
]
