from collections.abc import Callable
from random import Random

from ..process import Process
from ..scenario.model import Condition, Method, Service
from .handler import Replica
from .pool import Pool


class Cluster:
    """The replicas of one service, behind a round-robin balancer that skips those it cannot reach."""

    def __init__(self, service: Service, chance: Random, new_process: Callable[[], Process]) -> None:
        self.condition = service.normally
        self.attempts = 0  # Offered since this was last reset.
        self.replicas = [
            Replica(
                new_process(),
                None if service.threads is None else Pool(service.threads),
                Pool(self.condition.slots),
                self._work_for,
            )
            for _ in range(self.condition.replicas)
        ]
        self._chance = chance
        self._turn = 0

    def change(self, condition: Condition) -> None:
        self.condition = condition
        for replica in self.replicas:
            replica.slots.resize(condition.slots)

    def pick(self) -> Replica | None:
        availability, reachable = self.condition.availability, self.condition.replicas
        for _ in range(reachable if availability else 0):
            self._turn = (self._turn + 1) % reachable
            if availability == 1 or self._chance.random() < availability:
                return self.replicas[self._turn]
        return None

    def _work_for(self, method: Method) -> float:
        return (self.condition.latency or method.latency).draw(self._chance)
