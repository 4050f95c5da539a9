from dataclasses import dataclass
from typing import NamedTuple

from ..._policy.problems import Place
from ..scenario.model import Scenario
from .amplification import Amplification, amplifications
from .availability import Availability, availabilities
from .concurrency import Concurrency, Uses, concurrency_findings
from .deadlines import Deadline, deadline_findings, deadlines
from .detection import Detection, detection_findings, detections
from .system import Finding, System


class WritesAtRisk(NamedTuple):
    """Those that were confirmed and not yet copied when a primary is lost."""

    method: str
    per_second: float  # At its busiest.
    lag: float

    @property
    def writes(self) -> float:
        return self.per_second * self.lag


@dataclass(frozen=True, slots=True)
class Plan:
    scenario: Scenario
    availability: list[Availability]
    amplification: list[Amplification]
    deadlines: list[Deadline]
    concurrency: dict[float | None, Uses]  # Normally (None), and from each time at which that changes.
    detection: list[Detection]
    writes_at_risk: list[WritesAtRisk]
    findings: list[Finding]


def make_plan(scenario: Scenario) -> Plan:
    system = System(scenario)
    situations = [system.normal, *system.disturbed]
    concurrency = Concurrency(system)
    uses = {situation.time: concurrency.uses(situation) for situation in situations}
    times, detected = deadlines(system), detections(system)
    writes = [
        WritesAtRisk(method.name, max(each.rates[method.name] for each in situations), method.replication_lag)
        for method in system.methods
        if method.replication_lag is not None
    ]

    findings = [*deadline_findings(system, times), *detection_findings(system, detected)]
    findings += (
        Finding(Place(each.line, each.column, each.file), False, each.message) for each in scenario.warnings
    )
    wrong_already = {resource for resource, use in uses[None].items() if use.is_over()}
    for situation in situations:
        skipped = set() if situation.time is None else wrong_already
        findings += concurrency_findings(system, situation, uses[situation.time], skipped)
    return Plan(
        scenario,
        availabilities(system),
        amplifications(system),
        times,
        uses,
        detected,
        writes,
        sorted(set(findings)),
    )
