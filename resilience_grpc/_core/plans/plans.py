"""A method's settings joined with its state, compiled once so that a call looks nothing up."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Self

from grpc import StatusCode

from ..._mechanisms.breaker import Breaker
from ..._mechanisms.budget import Budget
from ..._mechanisms.byte_pool import BytePool
from ..._mechanisms.health import Health
from ..._mechanisms.latency_tracker import LatencyTracker
from ..._mechanisms.limiter import Limiter
from ..._mechanisms.overload.cpu_gate import CpuGate
from ..._mechanisms.overload.shedder import Shedder
from ..._mechanisms.rate_limiter import RateLimiter
from ..._mechanisms.response_cache import ResponseCache
from ..._mechanisms.service_time import ServiceTime
from ..._mechanisms.statistics import Statistics
from ..._mechanisms.tenants import Tenants, tenant_label
from ..._mechanisms.throttler import Throttler
from ..._mechanisms.ticket import LoadKey
from ..._policy.schema import Backoff, Batch, Fallback, Resume
from ..._policy.values import Margin, Priority
from ..events import Observer
from ..faults import FaultRule
from ..messages import Frozen
from ..refusals import Reason, Refusal
from ..unary.groups import Groups
from ..wire import Metadata
from .functions import Functions

_TEXT = (str, bytes)
_GUARDS = {
    Reason.CIRCUIT_OPEN: "breaker",
    Reason.RATE_LIMIT: "rate_limiter",
    Reason.CONCURRENCY_LIMIT: "limiter",
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What both sides have."""

    method: str  # package.Service/Method
    streaming: bool
    observer: Observer
    random: Callable[[], float]
    statistics: Statistics
    observed: frozenset[Reason]  # Refusals that are only reported.
    timeout: float
    finish_within: float  # For the calls that its handler or command makes.
    load_key: LoadKey  # By an adaptive limit.
    faults: tuple[FaultRule, ...]
    rate_limiter: RateLimiter | None
    per_second: float | None  # That of the rate limiter.
    limiter: Limiter | None
    service_time: ServiceTime | None  # Kept only where calls queue.

    # With `by`, the mechanisms are for calls that name no tenant. Each table stands in for one of the fields.
    tenant_keys: tuple[str, ...] = ()
    tenant_tables: dict[str, Tenants[Any]] = field(default_factory=dict)
    tenants: dict[str, str | bytes] = field(default_factory=dict)  # Whose own those fields now are.

    def for_tenant(self, metadata: Metadata | None, now: float) -> Self:
        """With the mechanisms of the tenants that the metadata names. Of two values, the last counts."""
        own: dict[str, Any] = {}
        tenants = {}
        for name, table in self.tenant_tables.items():
            for pair in metadata or ():
                if pair[0] == table.key and isinstance(pair[-1], _TEXT):
                    tenants[name] = pair[1]
            # An operator's choice holds for every tenant.
            if name in tenants and not getattr(getattr(self, name), "is_forced", False):
                own[name] = table.mechanism_of(tenants[name], now)
        if not own:
            return self
        plan = object.__new__(type(self))  # Many times quicker than `replace`.
        object.__setattr__(plan, "__dict__", {**vars(self), **own, "tenants": tenants})
        return plan

    def tenant_label(self, metadata: Metadata | None = None) -> str | None:
        """Fair shedding has no mechanism for each tenant, so a server gives the call's metadata."""
        values = {self.tenant_tables[name].key: value for name, value in self.tenants.items()}
        values |= {pair[0]: pair[1] for pair in metadata or () if pair[0] in self.tenant_keys}
        return ", ".join(tenant_label(*each) for each in sorted(values.items())) or None

    def refusal(self, reason: Reason) -> Refusal:
        limits = {
            Reason.RATE_LIMIT: self.per_second,
            Reason.CONCURRENCY_LIMIT: None if self.limiter is None else self.limiter.limit,
        }
        tenant = self.tenants.get(guard := _GUARDS.get(reason, ""))
        by = None if tenant is None else self.tenant_tables[guard].key
        return Refusal(reason, self.method, limit=limits.get(reason), by=by, tenant=tenant)


@dataclass(frozen=True, kw_only=True)
class ClientPlan(Plan):
    target: str | None
    is_command: bool
    sources: dict[Reason, str]  # The file and line of each setting that can refuse a call.
    baggage: bool

    attempt_timeout: float = math.inf
    wait_for_ready: bool | None
    idempotent: bool | None
    is_read: bool  # It changes nothing, so it may be cut short.
    detached: bool

    first_message: float = math.inf
    idle: float = math.inf
    resume: Resume | None = None
    headers_commit: bool = True  # Once a stream's headers have come, no other attempt can take its place.

    max_attempts: int = 1
    retry_codes: frozenset[StatusCode] = frozenset()
    backoff: Backoff | None = None  # None when hedging: the next attempt follows a failure at once.
    hedge_after: float | LatencyTracker | None = None
    budget: Budget | None = None
    replay_buffer: int = 0
    replay_memory: BytePool
    counts_repeats: bool = False
    forbids_repeats: bool = False  # Of a call that may have run.

    failure_codes: frozenset[StatusCode]
    refusal_codes: frozenset[StatusCode]
    classifier: str | None
    slow_call: float
    breaker: Breaker | None
    breaker_name: str
    health: Health | None
    throttler: Throttler | None
    is_isolated: bool  # A command with a pool, for which the limiter stands.

    is_fast: bool = False  # See `allows_fast_path`.
    is_indirect: bool = False  # It has a fallback, or may share its work.
    fallback: Fallback | None = None
    is_cached: bool = False  # Its fallback keeps the last good response.
    handler_limiter: Limiter | None = None
    flights: Groups | None = None
    batch: Batch | None = None
    batches: Groups | None = None
    ignored_metadata: frozenset[str]
    cache: ResponseCache[Frozen]
    functions: Functions

    @property
    def may_run_twice(self) -> bool:
        """Whether a call whose connection failed may be sent again, even if it might have arrived."""
        is_retried = self.idempotent is None and StatusCode.UNAVAILABLE in self.retry_codes
        return bool(self.idempotent or is_retried)

    def is_held_open(self, now: float) -> bool:
        """By the health check, which an operator's choice overrules."""
        if self.health is None or now >= self.health.down_until:
            return False
        return self.breaker is None or not self.breaker.is_forced

    def will_refuse_at(self, when: float) -> bool:
        is_open = self.is_held_open(when) or (self.breaker is not None and self.breaker.will_refuse_at(when))
        return is_open and Reason.CIRCUIT_OPEN not in self.observed


# What the fast path honours, or what plays no part in a first attempt that succeeds.
FAST_FIELDS = frozenset(
    """method target is_command observer random statistics observed timeout attempt_timeout wait_for_ready
    idempotent is_read detached finish_within load_key max_attempts retry_codes backoff budget
    replay_buffer replay_memory failure_codes refusal_codes breaker breaker_name limiter is_fast
    ignored_metadata cache functions counts_repeats forbids_repeats classifier sources baggage headers_commit
    slow_call rate_limiter per_second tenant_keys tenant_tables tenants is_indirect fallback
    is_cached handler_limiter""".split()  # noqa: SIM905
)
_UNUSED = (None, False, math.inf, ())


def allows_fast_path(plan: ClientPlan) -> bool:
    """An allow-list, so that a new mechanism is never skipped by mistake."""
    others = (getattr(plan, each.name) for each in fields(plan) if each.name not in FAST_FIELDS)
    is_adaptive = plan.limiter is not None and plan.limiter.adaptive is not None
    return not is_adaptive and all(any(value is unused for unused in _UNUSED) for value in others)


@dataclass(frozen=True, kw_only=True)
class ServerPlan(Plan):
    min_time_remaining: float
    margin: Margin
    priority: Priority
    trusts_priority: bool
    baggage_clock: Callable[[], float] | None  # The time of day, if baggage is trusted.
    shedder: Shedder | None
    # Under a fixed limit, which cannot tell a watch from a stream that is work.
    stream_shedder: Shedder | None
    cpu_gate: CpuGate | None
    is_probe: bool  # Of health, which is answered however busy the server is.
    is_grpc: bool

    def time_for_calls(self, left: float) -> float:
        """Of a request's time. What is kept back lets a timeout further down return as a reply."""
        if left != math.inf:
            share, seconds = self.margin
            left -= kept if (kept := left * share) > seconds else seconds
        return left if left < self.timeout else self.timeout

    def granted(self, asked: Priority) -> Priority:
        return asked if self.trusts_priority else min(asked, self.priority)
