"""A method's settings joined with its state, compiled once so that a call looks nothing up."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from grpc import StatusCode

from ..._mechanisms.breaker import Breaker
from ..._mechanisms.budget import Budget
from ..._mechanisms.byte_pool import BytePool
from ..._mechanisms.health import Health
from ..._mechanisms.latency_tracker import LatencyTracker
from ..._mechanisms.limiter import Limiter
from ..._mechanisms.rate_limiter import RateLimiter
from ..._mechanisms.response_cache import ResponseCache
from ..._mechanisms.shedder import Shedder
from ..._mechanisms.statistics import Statistics
from ..._mechanisms.throttler import Throttler
from ..._policy.schema import Backoff, Batch, Fallback
from ..._policy.values import Margin, Priority
from ..events import Observer
from ..messages import Frozen
from ..refusals import Reason
from ..unary.groups import Groups
from .functions import Functions


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientPlan:
    method: str  # package.Service/Method
    target: str | None
    streaming: bool
    observer: Observer
    random: Callable[[], float]
    statistics: Statistics
    observed: frozenset[Reason]  # Refusals that are only reported.

    timeout: float
    attempt_timeout: float = math.inf
    wait_for_ready: bool | None
    idempotent: bool | None

    max_attempts: int = 1
    retry_codes: frozenset[StatusCode] = frozenset()
    backoff: Backoff | None = None  # None when hedging: the next attempt follows a failure at once.
    hedge_after: float | LatencyTracker | None = None
    budget: Budget | None = None
    replay_buffer: int = 0
    replay_memory: BytePool

    failure_codes: frozenset[StatusCode]
    slow_call: float
    breaker: Breaker | None
    breaker_name: str
    health: Health | None
    throttler: Throttler | None
    rate_limiter: RateLimiter | None
    limiter: Limiter | None
    is_isolated: bool  # A command with a pool, for which the limiter stands.

    is_fast: bool = False  # A first attempt that succeeds concerns only the breaker, budget and limit.
    is_indirect: bool = False  # It has a fallback, or may share its work.
    fallback: Fallback | None = None
    handler_limiter: Limiter | None = None
    flights: Groups | None = None
    batch: Batch | None = None
    batches: Groups | None = None
    ignored_metadata: frozenset[str]
    cache: ResponseCache[Frozen]
    functions: Functions

    def is_held_open(self, now: float) -> bool:
        """By the health check, which an operator's choice overrules."""
        if self.health is None or now >= self.health.down_until:
            return False
        return self.breaker is None or not self.breaker.is_forced


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerPlan:
    method: str
    streaming: bool
    observer: Observer
    statistics: Statistics
    observed: frozenset[Reason]
    timeout: float
    min_time_remaining: float
    margin: Margin
    priority: Priority
    trusts_priority: bool
    rate_limiter: RateLimiter | None
    limiter: Limiter | None
    shedder: Shedder | None
