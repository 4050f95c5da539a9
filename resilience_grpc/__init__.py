"""Deadlines, retries, circuit breakers and limits for gRPC, declared in YAML."""

from ._client.errors import Rejected
from ._policy.problems import PolicyError
from ._resilience import Resilience
from ._runtime.scope import detached, priority, remaining_time

__all__ = ["PolicyError", "Rejected", "Resilience", "detached", "priority", "remaining_time"]
