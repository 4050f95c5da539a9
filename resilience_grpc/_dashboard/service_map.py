"""The services, the calls between them, and where trouble most likely starts.

A service is in trouble if the calls to it are, as it or its callers see them. It only relays that trouble if
its own calls to another service can account for it. Otherwise it is an origin.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from .circuits import Circuit
from .figures import Condition, Figures
from .names import is_plumbing
from .processes import Process

_SMALL_SHARE = 0.25


class Role(IntEnum):
    ORIGIN = 0
    RELAY = 1
    AFFECTED = 2  # Its calls are in trouble, and those to it are not.
    NONE = 3


class Calls:
    """Those of several methods. Each is judged alone, so that a busy one cannot hide another's outage."""

    def __init__(self) -> None:
        self.parts: list[Figures] = []  # Those that tell of the callee's health.
        self.rate = 0.0

    def add(self, figures: Figures, is_telling: bool = True) -> None:
        self.rate += figures.rate
        if is_telling:
            self.parts.append(figures)

    @property
    def condition(self) -> Condition:
        # A breaker stays open until its method is next called, so methods in use are the better witnesses.
        in_use = [each for each in self.parts if each.counts.calls or each.in_flight]
        return min((each.condition for each in in_use or self.parts), default=Condition.IDLE)

    @property
    def is_waiting(self) -> bool:
        return any(each.is_slow or each.condition is Condition.STUCK for each in self.parts)

    @property
    def failures(self) -> int:
        return sum(each.counts.failed + each.stuck for each in self.parts if each.condition.is_trouble)

    @property
    def passed_on(self) -> int:
        """The failures that no fallback kept from the caller's code."""
        return sum(max(0, each.unserved - each.counts.fallbacks) + each.stuck for each in self.parts)


@dataclass(eq=False)
class Service:
    name: str
    live: int = 0
    lost: int = 0
    served: Calls = field(default_factory=Calls)
    callers: dict["Service", Calls] = field(default_factory=dict)
    callees: dict["Service", Calls] = field(default_factory=dict)
    role: Role = Role.NONE

    @property
    def condition(self) -> Condition:
        return min(calls.condition for calls in (self.served, *self.callers.values()))

    @property
    def hurt_callers(self) -> list["Service"]:
        return [caller for caller, calls in self.callers.items() if calls.condition.is_trouble]

    @property
    def failures(self) -> int:
        return max(self.served.failures, sum(calls.failures for calls in self.callers.values()))

    @property
    def is_recovering(self) -> bool:
        """Its failures are still in the window, but came from a breaker of its own that has since closed."""
        sent = [part for calls in self.callees.values() for part in calls.parts]
        refused = sum(
            max(0, part.counts.short_circuited - part.counts.fallbacks)
            for part in sent
            if not part.condition.is_trouble
        )
        return 0 < self.failures <= 2 * refused

    def causes(self) -> list["Service"]:
        """The services whose trouble can account for this one's."""
        suspects = {
            each: calls for each, calls in self.callees.items() if calls.condition <= Condition.DEGRADED
        }
        is_enough = 2 * sum(calls.passed_on for calls in suspects.values()) >= self.failures
        return [
            callee
            for callee, calls in suspects.items()
            if callee.condition.is_trouble and (calls.is_waiting or (is_enough and _passes_on(calls)))
        ]


def _passes_on(calls: Calls) -> bool:
    # Once its callers' breakers are open, a relay has hardly any calls left to fail.
    return calls.passed_on > 0 or (
        calls.condition.is_trouble and not any(it.counts.calls for it in calls.parts)
    )


def map_services(processes: Iterable[Process], circuits: Iterable[Circuit]) -> list[Service]:
    """Origins come first, and services that are not watched come last."""
    services: dict[str, Service] = {}

    def named(name: str) -> Service:
        return services.get(name) or services.setdefault(name, Service(name))

    for process in processes:
        named(process.service).live += process.is_live
        named(process.service).lost += not process.is_live
    sent = []
    for circuit in (each for each in circuits if not each.is_stale and not is_plumbing(each.key.method)):
        for name, figures in circuit.by_service.items():
            if circuit.key.side == "client":
                sent.append((named(name), [named(each) for each in circuit.callees], figures))
            else:
                named(name).served.add(figures)
    for caller, candidates, figures in sent:
        for callee in _likeliest(candidates, figures):
            calls = callee.callers[caller] = caller.callees.setdefault(callee, Calls())
            calls.add(figures, is_telling=not _came_too_late(caller, figures))
    _assign_roles(list(services.values()))
    return sorted(services.values(), key=lambda each: (each.role, not each.live + each.lost, each.name))


def _came_too_late(caller: Service, sent: Figures) -> bool:
    """A slow service leaves its own calls no time. They fail quickly, through no fault of their callee."""
    if sent.condition < Condition.MOSTLY_FAILING or sent.stuck or 2 * sent.counts.error >= sent.counts.failed:
        return False
    slowest = max((each.latency.mean or 0 for each in caller.served.parts if each.is_slow), default=0)
    return (sent.latency.p90 or 0) < _SMALL_SHARE * slowest


def _likeliest(candidates: list[Service], figures: Figures) -> list[Service]:
    """Of several services that a failing call may have gone to, the healthy ones are not blamed."""
    ailing = [each for each in candidates if each.lost or each.served.condition <= Condition.DEGRADED]
    return ailing if ailing and figures.condition.is_trouble else candidates


def _assign_roles(services: list[Service]) -> None:
    causes = {service: service.causes() for service in services if service.condition.is_trouble}
    beneath = {service: reachable(service, causes.__getitem__) for service in causes}
    for service in services:
        if service in causes:
            # Services that call each other in a ring, and fail for no other reason, are all origins.
            is_origin = all(service in beneath[other] for other in beneath[service])
            service.role = Role.ORIGIN if is_origin and not service.is_recovering else Role.RELAY
        elif any(calls.condition.is_trouble for calls in service.callees.values()):
            service.role = Role.AFFECTED


def reachable(start: Service, next_to: Callable[[Service], Iterable[Service]]) -> set[Service]:
    found: set[Service] = set()
    pending = [start]
    while pending:
        fresh = set(next_to(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def reach_of(origin: Service) -> set[Service]:
    """Its hurt callers, and those of each that relays its trouble."""
    relays = reachable(
        origin, lambda each: (it for it in each.callers if it.role is Role.RELAY and each in it.causes())
    )
    return (relays | {caller for each in (origin, *relays) for caller in each.hurt_callers}) - {origin}
