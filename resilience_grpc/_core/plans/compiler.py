"""Joins one policy's settings with the state that they call for."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar

from grpc import StatusCode

from ..._mechanisms.breaker import Breaker
from ..._mechanisms.budget import Budget
from ..._mechanisms.health import Health
from ..._mechanisms.latency_tracker import LatencyTracker
from ..._mechanisms.limiter import Limiter
from ..._mechanisms.overload.cpu_gate import CpuGate
from ..._mechanisms.overload.shedder import Shedder
from ..._mechanisms.rate_limiter import RateLimiter
from ..._mechanisms.service_time import ServiceTime
from ..._mechanisms.tenants import Tenants
from ..._mechanisms.throttler import Throttler
from ..._policy.http_routes import names_a_probe
from ..._policy.levels import Level, key_that_makes_a_read, lookup, overrules_proto, place_in
from ..._policy.loader import Policy
from ..._policy.protobufs import declares_no_side_effects
from ..._policy.schema import (
    FAILURE_CODES,
    ClientSettings,
    Concurrency,
    LoadShedding,
    Retry,
    ServerSettings,
    Stream,
    Throttle,
)
from ..._policy.values import Percentile, Priority
from ..events import Observer
from ..faults import FaultRule, InjectedFault, Injection
from ..refusals import Reason
from ..unary.groups import Groups
from .functions import Functions
from .plans import ClientPlan, ServerPlan, allows_fast_path
from .probes import PROBES
from .routes import Route
from .states import Series, StateKey, States

# Refusing these makes an orchestrator restart a server that is only busy, and blinds its operator.
INFRASTRUCTURE = ("grpc.health.", "grpc.reflection.", "grpc.channelz.", "resilience_grpc.admin.")
# How long a command with no deadline may wait in its pool's queue.
_LONGEST_WAIT = 86400.0
# One shard that fails must not get the calls to another refused. Limits and budgets bound the caller itself.
_JUDGE_A_BACKEND = ("circuit_breaker", "throttle")

_NONE_OBSERVED: frozenset[Reason] = frozenset()
_DEFAULT_RETRY = Retry.model_construct()
_DEFAULT_THROTTLE = Throttle.model_construct()

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Compiler:
    policy: Policy
    states: States
    functions: Functions
    observer: Observer
    random: Callable[[], float]
    cpu_time: Callable[[], float] | None = None  # The process's. A simulated one has none.
    allows_faults: bool = False
    time_of_day: Callable[[], float] | None = None
    shared_bucket: Callable[..., RateLimiter] | None = None  # Without it, a shared limit is a local one.
    injections: tuple[Injection, ...] = ()
    only_observes: bool = False

    def client(self, route: Route) -> ClientPlan:
        level = self.policy.client.level_for(route.service, route.method, route.target)
        settings, breaker = level.settings, level.settings.circuit_breaker
        pool = self._pool(level, route) if route.is_command else None
        refusers = {
            Reason.CIRCUIT_OPEN: breaker,
            Reason.OVERLOAD: None,
            Reason.THROTTLED: settings.throttle,
            Reason.RATE_LIMIT: settings.rate_limit,
        }
        # A pool is never only observed: that would leave its threads unbounded.
        limits = refusers if pool else {**refusers, Reason.CONCURRENCY_LIMIT: settings.concurrency}
        slow_call = None if breaker is None or route.streaming else breaker.slow_call
        has_health_check = settings.health_check and not route.is_command
        plan = ClientPlan(
            method=route.name,
            target=route.target,
            streaming=route.streaming,
            is_command=route.is_command,
            observer=self.observer,
            random=self.random,
            statistics=self.states.statistics(Series("client", route.target, route.name)),
            observed=self._observed(limits, settings.mode or self.policy.file.client.mode),
            sources=self._sources(level, pool is not None),
            baggage=settings.baggage,
            timeout=_time_limit(level, route.streaming, "timeout", settings.timeout),
            wait_for_ready=settings.wait_for_ready,
            idempotent=settings.idempotent,
            is_read=_is_read(level, route),
            detached=settings.detached,
            finish_within=self.policy.file.server.finish_within,
            load_key=None if settings.runs_to_deadline else (route.name, route.streaming),
            replay_memory=self.states.replay_memory,
            failure_codes=breaker.codes if breaker else FAILURE_CODES,
            refusal_codes=(settings.throttle or _DEFAULT_THROTTLE).codes,
            classifier=settings.classifier,
            faults=self._faults("client", level, route),
            slow_call=slow_call or math.inf,
            breaker=self._mechanism(level, route, "circuit_breaker", Breaker, self.random),
            breaker_name=_owner(level, route, "circuit_breaker"),
            health=self.health(route.target, route.service, route.backend) if has_health_check else None,
            throttler=self._mechanism(level, route, "throttle", Throttler, self.random),
            rate_limiter=self._mechanism(level, route, "rate_limit", RateLimiter),
            per_second=lookup(settings, "rate_limit.per_second"),
            limiter=pool or self._mechanism(level, route, "concurrency", Limiter),
            service_time=self._service_time("client", route, settings.concurrency),
            is_isolated=pool is not None,
            ignored_metadata=settings.ignore_metadata,
            cache=self.states.cache,
            functions=self.functions,
        )
        plan = self._with_further_attempts(plan, level, route)
        if not route.is_command:  # It has no metadata.
            tables = self._tenant_tables(level, route, ("circuit_breaker", "rate_limit", "concurrency"))
            plan = replace(plan, tenant_keys=_keys_of(tables), tenant_tables=tables)
        if route.streaming:
            return _with_limits_on_silence(plan, settings.stream)
        plan = self._with_other_answers(plan, settings)
        return replace(plan, is_fast=allows_fast_path(plan))

    def health(self, target: str | None, service: str, backend: Hashable) -> Health | None:
        settings = self.policy.client.level_for(service, "", target).settings.health_check
        if settings is None or service.startswith(INFRASTRUCTURE):
            return None
        key = StateKey("client", "health_check", target, service, backend)
        return self.states.configured(key, Health, settings)

    def server(self, route: Route) -> ServerPlan:
        level = self._server_level(route)
        settings, server = level.settings, self.policy.file.server
        is_probe = _is_probe(settings, route)
        is_infrastructure = is_probe or route.service.startswith(INFRASTRUCTURE)

        def applies(key: str) -> bool:
            return not (route.is_command or (is_infrastructure and level.comes_from_defaults(key)))

        def mechanism(key: str, create: Callable[..., _T]) -> _T | None:
            return self._mechanism(level, route, key, create) if applies(key) else None

        shedder = stream_shedder = cpu_gate = None
        if server.load_shedding is not None and not (is_infrastructure or route.is_command):
            key = StateKey("server", "load_shedding", None, "")
            shedder = self.states.configured(key, Shedder, server.load_shedding)
            if route.streaming and shedder.adaptive is None:
                adaptive = LoadShedding.model_construct(by=server.load_shedding.by)
                stream_shedder = self.states.configured(key._replace(name="streams"), Shedder, adaptive)
            if self.cpu_time is not None:
                cpu_gate = self.states.get(
                    key._replace(mechanism="cpu_gate"), partial(CpuGate, self.cpu_time)
                )
        refusers = {
            Reason.RATE_LIMIT: settings.rate_limit,
            Reason.CONCURRENCY_LIMIT: settings.concurrency,
            Reason.OVERLOAD: server.load_shedding,
            Reason.DEADLINE: None,
        }
        trust = settings.trust_priority
        observed = self._observed(refusers, settings.mode or server.mode)
        tables = self._tenant_tables(level, route, filter(applies, ("rate_limit", "concurrency")))
        return ServerPlan(
            method=route.name,
            streaming=route.streaming,
            observer=self.observer,
            statistics=self.states.statistics(Series("server", None, route.name)),
            observed=observed,
            # A job may last as long as a stream.
            timeout=_time_limit(
                level, route.streaming or route.is_command or is_probe, "timeout", settings.timeout
            ),
            finish_within=server.finish_within,
            min_time_remaining=(applies("min_time_remaining") and settings.min_time_remaining)
            or (-math.inf if is_probe else 0.0),
            margin=server.deadline_margin,
            priority=settings.priority,
            trusts_priority=server.trust_priority if trust is None else trust,
            baggage_clock=self.time_of_day if server.trust_baggage else None,
            rate_limiter=mechanism("rate_limit", RateLimiter),
            per_second=lookup(settings, "rate_limit.per_second"),
            limiter=mechanism("concurrency", Limiter),
            service_time=self._service_time("server", route, settings.concurrency),
            shedder=shedder,
            stream_shedder=stream_shedder,
            # It cannot act without delaying calls.
            cpu_gate=None if Reason.OVERLOAD in observed else cpu_gate,
            load_key=None if settings.runs_to_deadline else (route.name, route.streaming),
            is_probe=is_probe,
            is_grpc=not (route.is_http or route.is_command),
            random=self.random,
            faults=self._faults("server", level, route) if applies("fault") else (),
            tenant_keys=_keys_of(tables) + ((by,) if shedder and (by := shedder.settings.by) else ()),
            tenant_tables=tables,
        )

    def _sources(self, level: Level[ClientSettings], is_isolated: bool) -> dict[Reason, str]:
        keys = {
            Reason.CIRCUIT_OPEN: "circuit_breaker" if level.settings.circuit_breaker else "health_check",
            Reason.THROTTLED: "throttle",
            Reason.RATE_LIMIT: "rate_limit",
            Reason.CONCURRENCY_LIMIT: "isolation" if is_isolated else "concurrency",
        }
        places = {reason: place_in(level.merged, key) for reason, key in keys.items()}
        file = self.policy.names[0]
        return {reason: f"{PurePath(at.file or file).name}:{at.line}" for reason, at in places.items() if at}

    def _server_level(self, route: Route) -> Level[ServerSettings]:
        if route.is_http:
            return self.policy.route_level(route.path)
        return self.policy.server.level_for(route.service, route.method)

    def _faults(self, side: str, level: Level[Any], route: Route) -> tuple[FaultRule, ...]:
        rules = [
            each.rule
            for each in reversed(self.injections)
            if each.side == side
            and each.name in (route.name, route.service)
            and each.target in (None, route.target)
            and not (route.streaming and each.rule.fault.code is StatusCode.OK)
        ]
        if self.allows_faults and (fault := level.settings.fault) is not None and fault.share:
            injected = InjectedFault(fault.code, fault.delay or 0.0, after_messages=fault.after_messages or 0)
            rules.append(FaultRule(injected, fault.share))
        return tuple(each for each in rules if route.streaming or not each.fault.after_messages)

    def _tenant_tables(
        self, level: Level[Any], route: Route, names: Iterable[str]
    ) -> dict[str, Tenants[Any]]:
        kinds: dict[str, tuple[str, Callable[..., Any]]] = {
            "circuit_breaker": ("breaker", partial(Breaker, random=self.random)),
            "rate_limit": ("rate_limiter", RateLimiter),
            "concurrency": ("limiter", Limiter),
        }
        tables = {}
        for name in names:
            if (settings := getattr(level.settings, name)) is not None and settings.by is not None:
                field, create = kinds[name]
                key = _key(level, route, name)._replace(mechanism=f"{name}.by")
                shared = self._shared(key, settings)
                key, create = shared or (key, create)
                tables[field] = self.states.configured(key, Tenants, settings, create, bool(shared))
        return tables

    def _observed(self, refusers: dict[Reason, Any], level_mode: str | None) -> frozenset[Reason]:
        if self.only_observes:
            return frozenset(refusers)
        otherwise = level_mode or self.policy.file.mode
        modes = {reason: (settings and settings.mode) or otherwise for reason, settings in refusers.items()}
        return frozenset(reason for reason, mode in modes.items() if mode == "observe") or _NONE_OBSERVED

    def _mechanism(
        self, level: Level[Any], route: Route, name: str, create: Callable[..., _T], *arguments: Any
    ) -> _T | None:
        settings = getattr(level.settings, name)
        if settings is None:
            return None
        key = _key(level, route, name)
        key, create = self._shared(key, settings) or (key, create)
        return self.states.configured(key, create, settings, *arguments)

    def _shared(self, key: StateKey, settings: Any) -> tuple[StateKey, Callable[..., Any]] | None:
        """For a shared rate limit: a key that no local one has, and what makes its buckets."""
        if self.shared_bucket is None or not getattr(settings, "shared", False):
            return None
        name = f"{key.side}:{key.target or ''}:{key.name}"
        return key._replace(mechanism=f"shared_{key.mechanism}"), partial(self.shared_bucket, name)

    def _service_time(self, side: str, route: Route, limit: Concurrency | None) -> ServiceTime | None:
        if limit is None or not limit.max_wait or route.streaming:
            return None
        return self.states.get(StateKey(side, "service_time", route.target, route.name), ServiceTime)

    def _pool(self, level: Level[ClientSettings], route: Route) -> Limiter | None:
        if (isolation := level.settings.isolation) is None:
            return None
        limit = Concurrency.model_construct(
            limit=isolation.threads, max_queue=isolation.queue, max_wait=_LONGEST_WAIT
        )
        return self.states.configured(_key(level, route, "isolation"), Limiter, limit)

    def _with_further_attempts(
        self, plan: ClientPlan, level: Level[ClientSettings], route: Route
    ) -> ClientPlan:
        retry, hedge = level.settings.retry, level.settings.hedge
        if route.streaming and not (retry or hedge) and lookup(level.settings, "stream.resume"):
            retry = _DEFAULT_RETRY
        if (either := retry or hedge) is None:
            return plan
        if retry is not None:
            plan = replace(
                plan,
                backoff=retry.backoff,
                attempt_timeout=_time_limit(
                    level, route.streaming, "retry.attempt_timeout", retry.attempt_timeout
                ),
                replay_buffer=retry.replay_buffer,
            )
        elif hedge is not None:
            plan = replace(
                plan,
                hedge_after=None if route.streaming else self._hedge_delay(plan, hedge.after),
                replay_buffer=Retry.model_fields["replay_buffer"].default,
            )
        return replace(
            plan,
            max_attempts=either.max_attempts,
            retry_codes=either.codes,
            budget=self._mechanism(level, route, "retry_budget", Budget),
            counts_repeats=either.count_repeats,
            # In `defaults` it only says that nothing is known, and a caller's own loop may know more.
            forbids_repeats=plan.idempotent is False and level.is_set_by_name("idempotent"),
        )

    def _hedge_delay(self, plan: ClientPlan, after: float | Percentile) -> float | LatencyTracker:
        if not isinstance(after, Percentile):
            return after
        return self.states.configured(_own(plan, "hedge"), LatencyTracker, after.fraction)

    def _with_other_answers(self, plan: ClientPlan, settings: ClientSettings) -> ClientPlan:
        fallback, states = settings.fallback, self.states
        if not (fallback or settings.collapse or settings.batch):
            return plan
        handler_limiter = None
        if fallback and fallback.handler:
            limit = Concurrency.model_construct(limit=fallback.max_concurrent)
            handler_limiter = states.configured(_own(plan, "fallback"), Limiter, limit)
        return replace(
            plan,
            is_indirect=True,
            fallback=fallback,
            is_cached=bool(fallback and fallback.cache_for),
            handler_limiter=handler_limiter,
            flights=states.get(_own(plan, "collapse"), Groups) if settings.collapse else None,
            batch=settings.batch,
            batches=states.get(_own(plan, "batch"), Groups) if settings.batch else None,
        )


def _with_limits_on_silence(plan: ClientPlan, stream: Stream | None) -> ClientPlan:
    if stream is None:
        return plan
    return replace(
        plan,
        first_message=stream.first_message or math.inf,
        idle=stream.idle or math.inf,
        resume=stream.resume,
        headers_commit=plan.idempotent is not True,
    )


def _is_probe(settings: ServerSettings, route: Route) -> bool:
    if settings.probe is not None:
        return settings.probe
    if route.is_http:
        return settings.priority is Priority.CRITICAL and names_a_probe(route.path)
    return route.service.startswith("grpc.health.") or route.name in PROBES


def _is_read(level: Level[ClientSettings], route: Route) -> bool:
    if key_that_makes_a_read(level.settings, route.streaming):
        return True
    return not (overrules_proto(level) or route.is_command) and declares_no_side_effects(route.name)


def _own(plan: ClientPlan, mechanism: str) -> StateKey:
    return StateKey("client", mechanism, plan.target, plan.method)


def _key(level: Level[Any], route: Route, mechanism: str) -> StateKey:
    backend = route.backend if mechanism in _JUDGE_A_BACKEND else None
    return StateKey(str(level.path[0]), mechanism, route.target, _owner(level, route, mechanism), backend)


def _owner(level: Level[Any], route: Route, mechanism: str) -> str:
    return route.service if not route.is_http and level.shares_with_service(mechanism) else route.name


def _keys_of(tables: dict[str, Tenants[Any]]) -> tuple[str, ...]:
    return tuple({table.key for table in tables.values()})


def _time_limit(level: Level[Any], may_last: bool, key: str, seconds: float | None) -> float:
    limit = level.limit_for_streams(key) if may_last else seconds
    return math.inf if limit is None else limit
