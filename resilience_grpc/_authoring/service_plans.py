"""What the compiler makes of a policy. Asking it keeps `explain` from having rules of its own."""

import random
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .._core.events import Observer
from .._core.plans.compiler import Compiler
from .._core.plans.functions import Functions
from .._core.plans.plans import ClientPlan, ServerPlan
from .._core.plans.routes import Route
from .._core.plans.states import States
from .._policy.loader import Policy

# No policy can name these, so they get what every method that it does not name gets.
ANY_METHOD = "*"
_ANOTHER_METHOD = "**"

_STATE_IN_PLAN = {
    "retry_budget": "budget",
    "circuit_breaker": "breaker",
    "concurrency": "limiter",
    "rate_limit": "rate_limiter",
    "throttle": "throttler",
    "health_check": "health",
    "load_shedding": "shedder",
}


class ServicePlans:
    """The plans of one service on one side."""

    def __init__(self, policy: Policy, side: str, service: str, target: str | None) -> None:
        methods = getattr(policy, side).layers.methods_of(service, target)
        self._compiler = Compiler(policy, States(policy.file.client), Functions(), Observer(), random.random)
        self._side, self._service, self._target = side, service, target
        self._states = {
            method: dict(self._states_of(method)) for method in (*methods, ANY_METHOD, _ANOTHER_METHOD)
        }
        self._named_users: defaultdict[int, list[str]] = defaultdict(list)
        for method in methods:
            for state in self._states[method].values():
                self._named_users[id(state)].append(method)

    def sharers(self, method: str) -> Iterator[tuple[str, list[str], bool]]:
        """Each breaker, budget or limit, the named methods that use it, and whether the unnamed ones do."""
        for mechanism, state in self._states.get(method, self._states[ANY_METHOD]).items():
            has_unnamed = state is self._states[_ANOTHER_METHOD].get(mechanism)
            yield mechanism, self._named_users[id(state)], has_unnamed

    def retries_only_streams(self, method: str) -> bool:
        """With neither `retry` nor `hedge`, a stream that is resumed is retried with the defaults."""
        unary, stream = self._plan(method), self._plan(method, streaming=True)
        return getattr(stream, "max_attempts", 1) > getattr(unary, "max_attempts", 1)

    def remarks(self, method: str) -> dict[str, str]:
        """For each key or mechanism that does not act on every call of the method."""
        unary, stream = self._plan(method), self._plan(method, streaming=True)
        remarks = {"isolation": "only for commands"}
        for key, field in {**_STATE_IN_PLAN, "min_time_remaining": "min_time_remaining"}.items():
            if not getattr(unary, field, True):
                remarks[key] = "does not apply to this service"
        for key, field in {"timeout": "timeout", "retry.attempt_timeout": "attempt_timeout"}.items():
            if getattr(stream, field, None) != getattr(unary, field, None):
                remarks[key] = "not for streams"
        if self.retries_only_streams(method):
            remarks["retry"] = remarks["retry_budget"] = "only for streams, because of stream.resume"
        return remarks

    def _states_of(self, method: str) -> Iterator[tuple[str, Any]]:
        plan = self._plan(method, streaming=True)  # It has every state that a unary call's has.
        for mechanism, field in _STATE_IN_PLAN.items():
            if (state := getattr(plan, field, None)) is not None:
                yield mechanism, state
        command = self._plan(method, is_command=True)
        if isinstance(command, ClientPlan) and command.is_isolated:
            yield "isolation", command.limiter

    def _plan(
        self, method: str, streaming: bool = False, is_command: bool = False
    ) -> ClientPlan | ServerPlan:
        route = Route(f"/{self._service}/{method}", streaming, self._target, is_command=is_command)
        return self._compiler.client(route) if self._side == "client" else self._compiler.server(route)
