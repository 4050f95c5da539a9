from typing import NamedTuple

from ..scenario.model import Scenario
from .amplification import amplifications
from .availability import availabilities
from .concurrency import Concurrency, concurrency_findings
from .deadlines import deadline_findings, deadlines
from .detection import detection_findings, detections
from .system import Diagnostic, System


class WritesAtRisk(NamedTuple):
    """Those that were confirmed and not yet copied when a primary is lost."""

    method: str
    per_second: float  # At its busiest.
    lag: float

    @property
    def writes(self) -> float:
        return self.per_second * self.lag


class Plan:
    def __init__(self, scenario: Scenario) -> None:
        system = System(scenario)
        situations, concurrency = [system.normal, *system.disturbed], Concurrency(system)
        self.scenario = scenario
        self.availability = availabilities(system)
        self.amplification = amplifications(system)
        self.deadlines = deadlines(system)
        self.detection = detections(system)
        # Normally (None), and from each time at which that changes.
        self.concurrency = {situation.time: concurrency.uses(situation) for situation in situations}
        self.writes_at_risk = [
            WritesAtRisk(method.name, max(each.rates[method.name] for each in situations), lag)
            for method in system.methods
            if (lag := method.replication_lag) is not None
        ]

        findings = [*deadline_findings(system, self.deadlines), *detection_findings(self.detection)]
        findings += (Diagnostic(place, False, message) for place, message in scenario.warnings)
        wrong_already = {resource for resource, use in self.concurrency[None].items() if use.is_over()}
        for situation in situations:
            skipped = set() if situation.time is None else wrong_already
            findings += concurrency_findings(system, situation, self.concurrency[situation.time], skipped)
        self.findings = sorted(set(findings))
