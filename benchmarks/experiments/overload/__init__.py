"""Overload on real sockets, and traffic that only looks like it."""

from .clients import client_limit, throttle
from .computing import cpu_bound, cpu_burst, cpu_calm
from .fan_out import fan_out
from .harmless import hanging_method, health, slower_dependency
from .streams import streams
from .waiting import calm, capacity_change, creep, goodput, priority, storm

PARTS = (
    *(goodput, priority, calm, capacity_change, storm, creep),
    *(cpu_bound, cpu_burst, cpu_calm, fan_out, streams),
    *(hanging_method, slower_dependency, health, client_limit, throttle),
)
