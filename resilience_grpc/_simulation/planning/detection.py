"""How long a caller goes on calling a dependency that has died."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from grpc import StatusCode

from ..._core.refusals import Reason
from ..._mechanisms.breaker import Breaker
from ..._policy.schema import CircuitBreaker
from ..text import amount, span
from .system import Diagnostic, Edge, System


class Detection(NamedTuple):
    """None where there is no such mechanism, and infinite where it would never notice."""

    edge: Edge
    by_probes: float | None
    by_breaker: float | None
    rate: float  # Of all the calls through its breaker, in one replica.


def detections(system: System) -> list[Detection]:
    rates: dict[Breaker | None, float] = defaultdict(float)
    for edge in system.edges:
        rates[edge.plan.breaker] += system.normal.rate_each(edge)
    found = []
    for edge in system.edges:
        plan = edge.plan
        if Reason.CIRCUIT_OPEN in plan.observed or not system.normal.rate_of(edge):
            continue
        probing = plan.health.settings if plan.health else None
        probes = probing.interval * probing.unhealthy_threshold if probing else None
        breaker = _time_to_open(plan.breaker.settings, rates[plan.breaker]) if plan.breaker else None
        if probes or breaker:
            found.append(Detection(edge, probes, breaker, rates[plan.breaker]))
    return found


def detection_findings(found: list[Detection]) -> Iterator[Diagnostic]:
    for edge, _, by_breaker, rate in found:
        settings = edge.plan.breaker.settings if edge.plan.breaker else None
        if settings and by_breaker == math.inf and StatusCode.UNAVAILABLE in settings.codes:
            yield Diagnostic(
                edge.call.place,
                False,
                f"{edge.name} gets {amount(rate * settings.window)} calls in its breaker's window "
                f"of {span(settings.window)}, under min_calls of {settings.min_calls}, so it may never open; "
                "set consecutive_failures",
            )


def _time_to_open(settings: CircuitBreaker, rate: float) -> float:
    seconds = math.inf
    if StatusCode.UNAVAILABLE not in settings.codes:
        return seconds
    if settings.consecutive_failures:
        seconds = settings.consecutive_failures / rate
    if settings.failure_rate and rate * settings.window >= settings.min_calls:
        # The window starts full of successes, which the failures push out.
        seconds = min(seconds, settings.failure_rate * settings.window)
    return seconds
