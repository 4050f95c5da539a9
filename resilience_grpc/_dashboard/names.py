"""What each process's service is called, and which of those services a call goes to."""

import re
from collections import defaultdict
from collections.abc import Collection

from .._admin.reading import Reading
from .._core.plans.compiler import INFRASTRUCTURE

UNNAMED = "unnamed"
_MAX_REMEMBERED = 5000


def is_plumbing(method: str) -> bool:
    """Every process may serve gRPC's own services, so they tell nothing of who it is."""
    return method.startswith(INFRASTRUCTURE)


def service_of(method: str) -> str | None:
    """None for an HTTP route and for gRPC's own services."""
    if " /" in method or is_plumbing(method):
        return None
    return method.rpartition("/")[0] or method


class Names:
    def __init__(self) -> None:
        self._by_process: dict[str, str] = {}
        self._servers: dict[str, set[str]] = {}  # By gRPC service.
        self._by_word: dict[str, str] = {}

    def update(self, readings: Collection[Reading]) -> None:
        served = {each.process_id: _served(each) for each in readings}
        # A worker knows only the services that it has been called for, so it takes its fellows' name.
        first: dict[str, str] = {}
        for services in sorted(served[each.process_id] for each in readings if not each.name):
            for service in services:
                first.setdefault(service, services[0])
        self._by_process = {
            each.process_id: each.name or min((first[it] for it in served[each.process_id]), default=UNNAMED)
            for each in readings
        }
        servers = defaultdict(set)
        for process, services in served.items():
            for service in services:
                servers[service].add(self._by_process[process])
        # A service keeps its name after its last process has gone.
        self._servers = dict(list((self._servers | servers).items())[-_MAX_REMEMBERED:])
        self._by_word = {name.casefold(): name for name in self._by_process.values()}

    def of(self, reading: Reading) -> str:
        return self._by_process[reading.process_id]

    def callees(self, method: str, target: str | None) -> list[str]:
        """Several, if they serve the same gRPC service and the target does not tell them apart."""
        if (service := service_of(method)) is None:
            return []
        words = re.split(r"[/:.]", (target or "").casefold())
        if servers := self._servers.get(service):
            return sorted([name for name in servers if name.casefold() in words] or servers)
        # One that has answered no call yet may still be known by its name.
        words.insert(0, service.rpartition(".")[2].casefold())
        return [next((self._by_word[word] for word in words if word in self._by_word), service)]


def _served(reading: Reading) -> list[str]:
    services = {service_of(each.method) for each in reading.snapshot.methods if each.side == "server"}
    return sorted(filter(None, services))
