"""The keys of a scenario file, with their types and defaults.

A key that must be written has a default here all the same, and the loader reports its absence.
"""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from ..._policy import values
from ..._policy.problems import quote
from ..._policy.schema import Rate, Section
from ..._policy.values import CountOrOff, Duration, DurationOrOff, DurationOrZero, Priority, Switch

LONGEST_RUN = 3600


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
        raise ValueError(f"expected a name, not {quote(value)}")
    return value.strip()


def _run_length(value: object) -> int:
    seconds = round(values.duration(value), 9)
    if seconds % 1 or seconds > LONGEST_RUN:
        raise ValueError(f"expected whole seconds, from 1s to the limit of 1h, not {quote(value)}")
    return int(seconds)


def _spread(value: object) -> object:
    return value if isinstance(value, dict) else Spread.model_construct(p50=values.duration_or_zero(value))


class Spread(Section):
    p50: DurationOrZero = 0.0
    p99: Annotated[float | None, PlainValidator(values.duration_or_zero)] = None


Text = Annotated[str, PlainValidator(_text)]
Files = Annotated[tuple[Text, ...], BeforeValidator(values.as_list)]
Latency = Annotated[Spread | None, BeforeValidator(_spread)]
# The loader checks each entry of a list on its own, so that one mistake does not hide the next.
Entries = Any


class CallEntry(Section):
    method: Text = ""
    required: Switch = True


class MethodEntry(Section):
    latency: Latency = None
    calls: Entries = None
    parallel: Switch = False
    replication_lag: DurationOrOff = None


class ServiceEntry(Section):
    policy: Text = ""
    overlays: Files = ()
    target: Text = ""
    replicas: Annotated[int, PlainValidator(values.whole_number(1, 1000))] = 1
    availability: Annotated[float, PlainValidator(values.ratio(0, 1))] = 1.0
    threads: CountOrOff = None
    slots: CountOrOff = None
    methods: dict[str, MethodEntry] = Field(default_factory=dict)


class Timed(Section):
    start: DurationOrZero = 0.0
    duration: Duration = math.inf


class TrafficEntry(Timed):
    method: Text = ""
    per_second: Rate = 0.0
    timeout: DurationOrOff = None
    priority: Annotated[Priority | None, PlainValidator(values.choice(values.PRIORITIES))] = None
    distinct_requests: CountOrOff = None
    policy: Text = ""
    overlays: Files = ()


class FaultEntry(Timed):
    service: Text = ""
    replica: Annotated[int | None, PlainValidator(values.whole_number(1, 1000))] = None
    errors: Annotated[float | None, PlainValidator(values.ratio(0, 1))] = None
    availability: Annotated[float | None, PlainValidator(values.ratio(0, 1))] = None
    replicas: Annotated[int | None, PlainValidator(values.whole_number(0, 1000))] = None
    slots: Annotated[int | None, PlainValidator(values.whole_number(0, 1_000_000))] = None
    latency: Latency = None


class ScenarioFile(Section):
    version: Annotated[int, PlainValidator(values.version)] = 1
    policy: Text = ""
    overlays: Files = ()
    duration: Annotated[int, PlainValidator(_run_length)] = 60
    network_delay: DurationOrZero = 0.0
    services: dict[str, ServiceEntry] = Field(default_factory=dict)
    traffic: Entries = None
    faults: Entries = None
