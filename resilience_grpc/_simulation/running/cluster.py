"""The replicas of a service, and a caller's channel to them."""

from random import Random
from typing import NamedTuple

from ..._mechanisms.overload.admit_hints import AdmitHints
from ..._mechanisms.replicas import replica as balanced
from ..._mechanisms.replicas.balancer import Balancer
from ..process import Process
from ..scenario.model import Condition, Rpc, Service
from .pool import Pool


class Server:
    """One replica."""

    def __init__(self, process: Process, service: Service, chance: Random) -> None:
        self.process, self.condition, self._chance = process, service.normally, chance
        self.threads = None if service.threads is None else Pool(service.threads)
        self.slots = Pool(service.normally.slots)

    def is_available(self) -> bool:
        return self.condition.availability == 1 or self._chance.random() < self.condition.availability

    def fails(self) -> bool:
        """Draws whether a call is answered with an error, in place of its work."""
        return self.condition.errors > 0 and self._chance.random() < self.condition.errors

    def work_for(self, method: Rpc) -> float:
        return (self.condition.latency or method.latency).draw(self._chance)


class Cluster:
    def __init__(self, replicas: list[Server]) -> None:
        self.replicas = replicas
        self.attempts = 0  # Offered since this was last reset.
        self._turn = 0
        self.change([each.condition for each in replicas])

    def change(self, conditions: list[Condition]) -> None:
        for replica, condition in zip(self.replicas, conditions, strict=True):
            replica.condition = condition
            replica.slots.resize(condition.slots)
        self._up = [index for index in range(len(conditions)) if self.is_up(index)]

    def is_up(self, index: int) -> bool:
        condition = self.replicas[index].condition
        return index < condition.replicas and condition.availability > 0

    def reach(self, wanted: int | None = None) -> Server | None:
        """The one wanted, or else the next in turn. One that is briefly unavailable is passed over."""
        if wanted is not None and self.is_up(wanted) and self.replicas[wanted].is_available():
            return self.replicas[wanted]
        for _ in self._up:
            self._turn = (self._turn + 1) % len(self._up)
            if (index := self._up[self._turn]) != wanted and self.replicas[index].is_available():
                return self.replicas[index]
        return None

    def balancer_for(self, caller: Process, target: str | None, now: float) -> Balancer:
        settings = caller.registry.policy.replicas_for(target)
        balancer = Balancer(settings, target, caller.registry.random)
        indexes = range(len(self.replicas))
        balancer.update(
            [balanced.Replica(str(it + 1), Connection(self, it)) for it in indexes], settings, now
        )
        return balancer


class Channel(NamedTuple):
    hints: AdmitHints
    balancer: Balancer | None  # With none, its calls go to the replicas in turn.


class Connection(balanced.Connection):
    """It knows at once whether its replica is up."""

    def __init__(self, cluster: Cluster, index: int) -> None:
        self._cluster, self.index = cluster, index

    def connectivity(self) -> balanced.Connectivity:
        is_up = self._cluster.is_up(self.index)
        return balanced.Connectivity.SERVING if is_up else balanced.Connectivity.DOWN
