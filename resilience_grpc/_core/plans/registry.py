"""The plans in use, and the policy that they follow."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

from ..._mechanisms.breaker import Breaker, State
from ..._mechanisms.health import Health
from ..._mechanisms.replicas.balancer import Balancer
from ..._mechanisms.replicas.replica import ReplicaReading
from ..._mechanisms.statistics import Totals
from ..._policy.layers import Layer, Subject
from ..._policy.loader import Policy
from ..events import Observer
from ..faults import Injection
from .compiler import Compiler
from .functions import Functions
from .plans import ClientPlan, ServerPlan
from .routes import Route
from .states import MAX_SERIES, Series, StateKey, States

MAX_PLANS = 20_000
UNMATCHED_ROUTE = "HTTP"

_T = TypeVar("_T")


class Registry:
    """Past MAX_PLANS on a side the oldest plan is dropped, and with it any state that nothing else uses."""

    def __init__(
        self,
        policy: Policy,
        observer: Observer,
        random: Callable[[], float],
        cpu_time: Callable[[], float] | None = None,
        allows_faults: bool = False,
        shared_bucket: Callable[..., Any] | None = None,
        time_of_day: Callable[[], float] | None = None,
    ) -> None:
        self.functions = Functions()
        self.observer, self.has_store = observer, shared_bucket is not None
        # Kept here, because they may lead back to it through a user's function.
        self.fork_steps: list[Callable[[], object]] = []
        self.reloads = self.failed_reloads = 0
        self.policy_error: str | None = None  # Why the file is not the policy in use.
        states = States(policy.file.client)
        self._compiler = Compiler(
            policy,
            states,
            self.functions,
            observer,
            random,
            cpu_time,
            allows_faults,
            time_of_day,
            shared_bucket,
        )
        self.random = random
        self.reset()
        self._warn_of_faults()

    @property
    def policy(self) -> Policy:
        return self._compiler.policy

    @property
    def states(self) -> States:
        return self._compiler.states

    def reset(self) -> None:
        """For a forked child: the threads that held permits and locks are not in it."""
        self._lock = threading.RLock()
        self.balancers: weakref.WeakSet[Balancer] = weakref.WeakSet()
        self.ejections: dict[str | None, int] = {}  # By target.
        self.store_error: str | None = None  # Why shared rate limits are keeping their last shares.
        self.forget()

    def forget(self) -> None:
        """All that the mechanisms have learnt."""
        for balancer in list(self.balancers):
            balancer.forget()
        self._client_plans: OrderedDict[Route, ClientPlan] = OrderedDict()
        self._server_plans: OrderedDict[Route, ServerPlan] = OrderedDict()
        self._compiler = replace(self._compiler, states=States(self.policy.file.client))
        self._forced: dict[tuple[str, str | None], State | None] = {}
        self._has_forced = False
        self.epoch = object()  # A plan may be kept for as long as this is the same.

    def client_plan(self, route: Route) -> ClientPlan:
        return self._client_plans.get(route) or self._add(self._client_plans, route, Compiler.client)

    def server_plan(self, route: Route) -> ServerPlan:
        return self._server_plans.get(route) or self._add(self._server_plans, route, Compiler.server)

    def http_plan(self, http_method: str, path: str, prefix: str) -> ServerPlan:
        """Paths that match no route share one plan, so they add no state."""
        pattern = self.policy.route_for(http_method, path, prefix) or UNMATCHED_ROUTE
        return self.server_plan(Route(pattern, False, None, False, True))

    def health(self, target: str | None, service: str, backend: Hashable) -> Health | None:
        with self._lock:
            return self._compiler.health(target, service, backend)

    def reload(self, policy: Policy) -> None:
        """Calls in flight finish under their old plans, which share their state with the new."""
        with self._lock:
            self._recompile(policy=policy)
            self.reloads += 1
            self.policy_error = None
        self._warn_of_faults()
        self.observer.reloaded(None)

    def reload_failed(self, cause: str) -> None:
        self.failed_reloads += 1
        self.policy_error = cause
        self.observer.reloaded(cause)

    def only_observe(self) -> None:
        """Whatever modes this policy and later ones set."""
        with self._lock:
            self._recompile(only_observes=True)

    def inject(self, injection: Injection) -> None:
        with self._lock:
            self._recompile(injections=(*self._compiler.injections, injection))

    def withdraw(self, injection: Injection) -> None:
        with self._lock:
            self._recompile(
                injections=tuple(each for each in self._compiler.injections if each is not injection)
            )

    def force_breaker(self, name: str, target: str | None, state: State | None, now: float) -> bool:
        """None releases it. False if no method in use has such a breaker."""
        self._has_forced, breakers = True, self._breakers(name, target)
        if transitions := [change for each in breakers if (change := each.force(state, now))]:
            self.observer.breaker_changed(name, target, transitions[0])
        return bool(breakers)

    def force_breakers(self, name: str, target: str | None, state: State | None, now: float) -> None:
        """Those of a method or a service, even if they are not in use yet. None is any target."""
        with self._lock:
            self._forced[name, target] = state
            for plan in self._client_plans.values():
                self._apply_forced(plan, now)

    def add_balancer(self, balancer: Balancer) -> None:
        with self._lock:
            self.balancers.add(balancer)
            balancer.on_ejection = self._count_ejection

    def _count_ejection(self, target: str | None) -> None:
        if target in self.ejections or len(self.ejections) < MAX_SERIES:
            self.ejections[target] = self.ejections.get(target, 0) + 1

    def replicas(self, now: float) -> list[ReplicaReading]:
        with self._lock:
            balancers = list(self.balancers)
        return [reading for balancer in balancers for reading in balancer.readings(now)]

    def plans(self) -> list[ClientPlan | ServerPlan]:
        with self._lock:
            return [*self._client_plans.values(), *self._server_plans.values()]

    def entries(self) -> dict[Layer, bool]:
        """Each entry of the policy that names something, and whether any call has used it."""
        with self._lock:
            client, server = self.policy.client.layers, self.policy.server.layers
            sides = (client, list(self._client_plans)), (server, list(self._server_plans))
        used = {layer for layers, routes in sides for each in routes for layer in layers.stack(each.subject)}
        return {layer: layer in used for layer in (*client, *server) if layer.subject != Subject()}

    def mechanisms(self) -> dict[StateKey, Any]:
        with self._lock:
            return dict(self.states.mechanisms)

    def totals(self) -> dict[Series, Totals]:
        with self._lock:
            return dict(self.states.totals)

    def _recompile(self, **changes: Any) -> None:
        compiler = self._compiler = replace(self._compiler, **changes)
        self.states.configure(compiler.policy.file.client)
        # The old plans keep their state alive until every new one has had its pick.
        client = {route: compiler.client(route) for route in list(self._client_plans)}
        server = {route: compiler.server(route) for route in list(self._server_plans)}
        self._client_plans.update(client)
        self._server_plans.update(server)
        self.states.keep_only([*client.values(), *server.values()])
        self.epoch = object()

    def _breakers(self, name: str, target: str | None) -> list[Breaker]:
        """One for each backend."""
        wanted = ("client", "circuit_breaker", target, name)
        return [state for key, state in self.mechanisms().items() if key[:4] == wanted]

    def _apply_forced(self, plan: ClientPlan, now: float) -> None:
        if self._has_forced and plan.breaker is not None and not plan.breaker.is_forced:
            for sibling in self._breakers(plan.breaker_name, plan.target):
                if sibling.is_forced:
                    plan.breaker.force(sibling.state, now)
        for (name, target), state in self._forced.items():
            if name in (plan.method, plan.method.rpartition("/")[0]) and target in (None, plan.target):
                self.force_breaker(plan.breaker_name, plan.target, state, now)

    def _warn_of_faults(self) -> None:
        levels: list[Any] = [*self.policy.client.levels(), *self.policy.server.levels()]
        if not self._compiler.allows_faults and any(level.settings.fault for level in levels):
            self.observer.warn("The policy's faults are ignored: the program did not pass allow_faults=True")

    def _add(self, plans: OrderedDict[Route, _T], route: Route, build: Callable[[Compiler, Route], _T]) -> _T:
        with self._lock:
            if route not in plans:
                plans[route] = plan = build(self._compiler, route)
                if isinstance(plan, ClientPlan):
                    self._apply_forced(plan, 0.0)
                if len(plans) > MAX_PLANS:
                    plans.popitem(last=False)
                    self.epoch = object()
            return plans[route]
