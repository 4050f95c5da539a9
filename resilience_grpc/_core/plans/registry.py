"""The plans in use, and the policy that they follow."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from ..._mechanisms.breaker import State
from ..._mechanisms.health import Health
from ..._mechanisms.statistics import Totals
from ..._policy.loader import Policy
from ..events import Observer
from .compiler import Compiler
from .functions import Functions
from .plans import ClientPlan, ServerPlan
from .routes import Route
from .states import Series, StateKey, States

MAX_PLANS = 20_000

_T = TypeVar("_T")


class Registry:
    """Past MAX_PLANS on a side the oldest plan is dropped, and with it any state that nothing else uses."""

    def __init__(
        self,
        policy: Policy,
        observer: Observer,
        random: Callable[[], float],
        cpu_time: Callable[[], float] | None = None,
    ) -> None:
        self.functions = Functions()
        self.observer = observer
        self.reloads = self.failed_reloads = 0
        self.policy_error: str | None = None  # Why the file is not the policy in use.
        self._compiler = Compiler(
            policy, States(policy.file.client), self.functions, observer, random, cpu_time
        )
        self.reset()

    @property
    def policy(self) -> Policy:
        return self._compiler.policy

    @property
    def states(self) -> States:
        return self._compiler.states

    def reset(self) -> None:
        """Forgets all state. A forked child must: the threads that held permits and locks are not in it."""
        self._lock = threading.RLock()
        self._client_plans: OrderedDict[Route, ClientPlan] = OrderedDict()
        self._server_plans: OrderedDict[Route, ServerPlan] = OrderedDict()
        self._compiler = replace(self._compiler, states=States(self.policy.file.client))
        self.epoch = object()  # A plan may be kept for as long as this is the same.

    def client_plan(self, route: Route) -> ClientPlan:
        return self._client_plans.get(route) or self._add(self._client_plans, route, Compiler.client)

    def server_plan(self, route: Route) -> ServerPlan:
        return self._server_plans.get(route) or self._add(self._server_plans, route, Compiler.server)

    def asks_for_health(self, service: str) -> bool:
        return self._compiler.health_check(service) is not None

    def health(self, target: str | None, service: str) -> Health | None:
        with self._lock:
            return self._compiler.health(target, service)

    def reload(self, policy: Policy) -> None:
        """Calls in flight finish under their old plans, which share their state with the new."""
        with self._lock:
            compiler = self._compiler = replace(self._compiler, policy=policy)
            self.states.configure(policy.file.client)
            # The old plans keep their state alive until every new one has had its pick.
            client = {route: compiler.client(route) for route in list(self._client_plans)}
            server = {route: compiler.server(route) for route in list(self._server_plans)}
            self._client_plans.update(client)
            self._server_plans.update(server)
            self.states.keep_only([*client.values(), *server.values()])
            self.epoch = object()
            self.reloads += 1
            self.policy_error = None

    def reload_failed(self, cause: str) -> None:
        self.failed_reloads += 1
        self.policy_error = cause

    def force_breaker(self, name: str, target: str | None, state: State | None, now: float) -> bool:
        """None releases it. False if no method in use has such a breaker."""
        breaker = self.states.mechanisms.get(StateKey("client", "circuit_breaker", target, name))
        if breaker is not None and (transition := breaker.force(state, now)) is not None:
            self.observer.breaker_changed(name, target, transition)
        return breaker is not None

    def plans(self) -> list[ClientPlan | ServerPlan]:
        with self._lock:
            return [*self._client_plans.values(), *self._server_plans.values()]

    def mechanisms(self) -> dict[StateKey, Any]:
        with self._lock:
            return dict(self.states.mechanisms)

    def totals(self) -> dict[Series, Totals]:
        with self._lock:
            return dict(self.states.totals)

    def _add(self, plans: OrderedDict[Route, _T], route: Route, build: Callable[[Compiler, Route], _T]) -> _T:
        with self._lock:
            if route not in plans:
                plans[route] = build(self._compiler, route)
                if len(plans) > MAX_PLANS:
                    plans.popitem(last=False)
                    self.epoch = object()
            return plans[route]
