"""Compiles plans, and owns the state that they share."""

import math
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from .._mechanisms.breaker import Breaker
from .._mechanisms.budget import Budget
from .._mechanisms.byte_pool import BytePool
from .._mechanisms.latency_tracker import LatencyTracker
from .._mechanisms.limiter import Limiter
from .._mechanisms.rate_limiter import RateLimiter
from .._mechanisms.shedder import Shedder
from .._mechanisms.throttler import Throttler
from .._policy.levels import Level
from .._policy.loader import Policy
from .._policy.schema import ClientSettings, Retry
from .._policy.values import Percentile
from .events import Observer
from .plans import ClientPlan, ServerPlan

MAX_PLANS = 20_000

# Refusing these makes an orchestrator restart a server that is only busy, and blinds its operator.
_INFRASTRUCTURE = ("grpc.health.", "grpc.reflection.", "grpc.channelz.")

_T = TypeVar("_T")


class Route(NamedTuple):
    path: str  # /package.Service/Method
    streaming: bool
    target: str | None = None


class StateKey(NamedTuple):
    side: str
    mechanism: str
    target: str | None
    name: str  # A service, or service/method.


class Registry:
    """Past MAX_PLANS on a side the oldest plan is dropped, and with it any state that nothing else uses."""

    def __init__(self, policy: Policy, observer: Observer, random: Callable[[], float]) -> None:
        self._policy = policy
        self._observer = observer
        self._random = random
        self.reset()

    def reset(self) -> None:
        """Forgets all state. A forked child must: the threads that held permits and locks are not in it."""
        self._lock = threading.Lock()
        self._client_plans: OrderedDict[Route, ClientPlan] = OrderedDict()
        self._server_plans: OrderedDict[Route, ServerPlan] = OrderedDict()
        self.states: weakref.WeakValueDictionary[StateKey, Any] = weakref.WeakValueDictionary()
        self.replay_memory = BytePool(self._policy.file.client.replay_memory)

    def client_plan(self, route: Route) -> ClientPlan:
        return self._client_plans.get(route) or self._add(self._client_plans, route, self._compile_client)

    def server_plan(self, route: Route) -> ServerPlan:
        return self._server_plans.get(route) or self._add(self._server_plans, route, self._compile_server)

    def _add(self, plans: OrderedDict[Route, _T], route: Route, compile_plan: Callable[[Route], _T]) -> _T:
        with self._lock:
            if route not in plans:
                plans[route] = compile_plan(route)
                if len(plans) > MAX_PLANS:
                    plans.popitem(last=False)
            return plans[route]

    def _state(self, key: StateKey, create: Callable[..., _T], *arguments: Any) -> _T:
        state: _T | None = self.states.get(key)
        if state is None:
            state = self.states[key] = create(*arguments)
        return state

    def _mechanism(
        self, level: Level[Any], route: Route, name: str, create: Callable[..., _T], *arguments: Any
    ) -> _T | None:
        settings = getattr(level.settings, name)
        if settings is None:
            return None
        key = StateKey(str(level.path[0]), name, route.target, _owner(level, route, name))
        return self._state(key, create, settings, *arguments)

    def _compile_client(self, route: Route) -> ClientPlan:
        level = self._policy.client.level_for(*_split(route))
        settings = level.settings
        plan = ClientPlan(
            method=route.path.removeprefix("/"),
            target=route.target,
            streaming=route.streaming,
            observer=self._observer,
            random=self._random,
            timeout=_time_limit(level, route, "timeout", settings.timeout),
            wait_for_ready=settings.wait_for_ready,
            idempotent=settings.idempotent,
            replay_memory=self.replay_memory,
            breaker=self._mechanism(level, route, "circuit_breaker", Breaker, self._random),
            breaker_name=_owner(level, route, "circuit_breaker"),
            throttler=self._mechanism(level, route, "throttle", Throttler, self._random),
            rate_limiter=self._mechanism(level, route, "rate_limit", RateLimiter),
            limiter=self._mechanism(level, route, "concurrency", Limiter),
        )
        return self._with_further_attempts(plan, level, route)

    def _with_further_attempts(
        self, plan: ClientPlan, level: Level[ClientSettings], route: Route
    ) -> ClientPlan:
        retry, hedge = level.settings.retry, level.settings.hedge
        if retry is not None:
            plan = replace(
                plan,
                max_attempts=retry.max_attempts,
                retry_codes=retry.codes,
                backoff=retry.backoff,
                attempt_timeout=_time_limit(level, route, "retry.attempt_timeout", retry.attempt_timeout),
                replay_buffer=retry.replay_buffer,
            )
        elif hedge is not None:
            plan = replace(
                plan,
                max_attempts=hedge.max_attempts,
                retry_codes=hedge.codes,
                hedge_after=None if route.streaming else self._hedge_delay(plan, hedge.after),
                replay_buffer=Retry.model_fields["replay_buffer"].default,
            )
        else:
            return plan
        return replace(plan, budget=self._mechanism(level, route, "retry_budget", Budget))

    def _hedge_delay(self, plan: ClientPlan, after: float | Percentile) -> float | LatencyTracker:
        if not isinstance(after, Percentile):
            return after
        return self._state(
            StateKey("client", "hedge", plan.target, plan.method), LatencyTracker, after.fraction
        )

    def _compile_server(self, route: Route) -> ServerPlan:
        service, method = _split(route)
        level = self._policy.server.level_for(service, method)
        settings, server = level.settings, self._policy.file.server

        is_infrastructure = service.startswith(_INFRASTRUCTURE)

        def applies(key: str) -> bool:
            return not (is_infrastructure and level.comes_from_defaults(key))

        shedder = None
        if server.load_shedding is not None and not is_infrastructure:
            shedder = self._state(
                StateKey("server", "load_shedding", None, ""), Shedder, server.load_shedding
            )
        return ServerPlan(
            method=route.path.removeprefix("/"),
            streaming=route.streaming,
            shedder=shedder,
            rate_limiter=self._mechanism(level, route, "rate_limit", RateLimiter)
            if applies("rate_limit")
            else None,
            observer=self._observer,
            timeout=_time_limit(level, route, "timeout", settings.timeout),
            min_time_remaining=(applies("min_time_remaining") and settings.min_time_remaining) or 0.0,
            margin=server.deadline_margin,
            priority=settings.priority,
            trusts_priority=server.trust_priority
            if settings.trust_priority is None
            else settings.trust_priority,
            limiter=self._mechanism(level, route, "concurrency", Limiter) if applies("concurrency") else None,
        )


def _split(route: Route) -> tuple[str, str]:
    service, _, method = route.path.removeprefix("/").rpartition("/")
    return service, method


def _owner(level: Level[Any], route: Route, mechanism: str) -> str:
    return _split(route)[0] if level.shares_with_service(mechanism) else route.path.removeprefix("/")


def _time_limit(level: Level[Any], route: Route, key: str, seconds: float | None) -> float:
    # A limit meant for every call must not cut a watch that is meant to last.
    if seconds is None or (route.streaming and level.comes_from_defaults(key)):
        return math.inf
    return seconds
