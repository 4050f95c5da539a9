"""Loading, planning and running scenarios."""

from resilience_grpc._simulation.planning.availability import MONTH, YEAR
from resilience_grpc._simulation.planning.plan import Plan as make_plan
from resilience_grpc._simulation.planning.report import as_text, percentage
from resilience_grpc._simulation.planning.resources import Kind, Resource
from resilience_grpc._simulation.running import world
from resilience_grpc._simulation.running.report import as_data
from resilience_grpc._simulation.running.run import compare, simulate
from resilience_grpc._simulation.running.world import TooLarge
from resilience_grpc._simulation.scenario import schema
from resilience_grpc._simulation.scenario.loader import load_scenario

__all__ = [
    "MONTH",
    "YEAR",
    "Kind",
    "Resource",
    "TooLarge",
    "as_data",
    "as_text",
    "compare",
    "load_scenario",
    "make_plan",
    "mechanisms_of",
    "percentage",
    "schema",
    "simulate",
    "world",
]


def mechanisms_of(simulated):
    return [each for process in simulated._processes for each in process.registry.mechanisms().values()]
