"""A method's settings joined with its state, compiled once so that a call looks nothing up."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from grpc import StatusCode

from .._mechanisms.breaker import Breaker
from .._mechanisms.budget import Budget
from .._mechanisms.byte_pool import BytePool
from .._mechanisms.latency_tracker import LatencyTracker
from .._mechanisms.limiter import Limiter
from .._mechanisms.rate_limiter import RateLimiter
from .._mechanisms.shedder import Shedder
from .._mechanisms.throttler import Throttler
from .._policy.schema import Backoff
from .._policy.values import Margin, Priority
from .events import Observer


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientPlan:
    method: str  # package.Service/Method
    target: str | None
    streaming: bool
    observer: Observer
    random: Callable[[], float]

    timeout: float = math.inf
    attempt_timeout: float = math.inf
    wait_for_ready: bool | None = None
    idempotent: bool | None = None

    max_attempts: int = 1
    retry_codes: frozenset[StatusCode] = frozenset()
    backoff: Backoff | None = None  # None when hedging: the next attempt follows a failure at once.
    hedge_after: float | LatencyTracker | None = None
    budget: Budget | None = None
    replay_buffer: int = 0
    replay_memory: BytePool

    breaker: Breaker | None = None
    breaker_name: str = ""
    throttler: Throttler | None = None
    rate_limiter: RateLimiter | None = None
    limiter: Limiter | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerPlan:
    method: str
    streaming: bool
    observer: Observer
    timeout: float
    min_time_remaining: float
    margin: Margin
    priority: Priority
    trusts_priority: bool
    rate_limiter: RateLimiter | None
    limiter: Limiter | None
    shedder: Shedder | None
