"""A scenario with its policies compiled, so that the arithmetic reads the settings that a call would get."""

from random import random
from typing import NamedTuple

from ..._core.plans.plans import ClientPlan, ServerPlan
from ..._policy.problems import Place
from ..process import Process
from ..scenario.model import Call, Condition, Rpc, Scenario, Service, Traffic


class Diagnostic(NamedTuple):
    place: Place
    is_contradiction: bool  # Otherwise a warning.
    message: str


class Edge(NamedTuple):
    """A call, from a method or from the traffic."""

    source: Rpc | Traffic
    call: Call
    callee: Rpc
    plan: ClientPlan
    caller: str  # The name of the process.

    @property
    def name(self) -> str:
        return f"{self.source.name} > {self.callee.name}"


class Situation(NamedTuple):
    """The traffic and the state of every service at one moment."""

    time: float | None  # None: with no fault and no surge.
    traffic: list[Traffic]
    conditions: dict[str, Condition]
    rates: dict[str, float]  # By method.

    def rate_of(self, edge: Edge) -> float:
        if isinstance(edge.source, Rpc):
            return self.rates[edge.source.name]
        return edge.source.per_second if edge.source in self.traffic else 0.0

    def rate_each(self, edge: Edge) -> float:
        """In each of the processes that make the call."""
        replicas = self.conditions[edge.caller].replicas if isinstance(edge.source, Rpc) else 1
        return self.rate_of(edge) / max(1, replicas)


class System:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        # Every replica is alike, so one stands for all.
        owners: list[Service | Traffic] = [*scenario.services.values(), *scenario.traffic]
        self._processes = {each: Process(each.name, each.policy, random, scenario.targets) for each in owners}
        self.entries = [self._edge(each, each.call) for each in scenario.traffic]
        reached = scenario.spread((traffic, 1) for traffic in scenario.traffic)
        self.methods = [method for method in scenario.methods.values() if reached[method.name]]
        self.calls_of = {
            method: [self._edge(method, call) for call in method.calls] for method in self.methods
        }
        # Each comes after every edge that leads to its source.
        self.edges = [*self.entries, *(edge for edges in self.calls_of.values() for edge in edges)]
        self.normal = self._situation(None)
        disturbances = scenario.disturbances
        periods = [*disturbances, *(each.period for each in scenario.traffic)]
        changes = {time for period in periods for time in period if time < scenario.duration}
        self.disturbed = [
            self._situation(time)
            for time in sorted(changes)
            if any(period.covers(time) for period in disturbances)
        ]

    def process_of(self, source: Rpc | Traffic) -> Process:
        return self._processes[self.scenario.services[source.service] if isinstance(source, Rpc) else source]

    def serving(self, method: Rpc) -> ServerPlan:
        return self.process_of(method).serving(method.name)

    def _edge(self, source: Rpc | Traffic, call: Call) -> Edge:
        process = self.process_of(source)
        return Edge(
            source, call, self.scenario.methods[call.method], process.calling(call.method), process.name
        )

    def _situation(self, time: float | None) -> Situation:
        scenario = self.scenario
        if time is None:
            traffic = scenario.normal_traffic
            conditions = {name: service.normally for name, service in scenario.services.items()}
        else:
            traffic = [each for each in scenario.traffic if each.period.covers(time)]
            conditions = {name: scenario.condition_of(name, time) for name in scenario.services}
        return Situation(
            time, traffic, conditions, scenario.spread((each, each.per_second) for each in traffic)
        )
