"""Deadlines, retries, circuit breakers and limits for gRPC, declared in YAML."""

from ._client.degraded import degraded
from ._client.errors import Rejected
from ._policy.problems import PolicyError
from ._resilience import Resilience
from ._runtime.options import channel_options, cpu_bound_server_options
from ._runtime.scope import detached, priority, remaining_time

__all__ = [
    "PolicyError",
    "Rejected",
    "Resilience",
    "channel_options",
    "cpu_bound_server_options",
    "degraded",
    "detached",
    "priority",
    "remaining_time",
]
