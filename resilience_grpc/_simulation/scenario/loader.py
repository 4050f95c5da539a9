"""From a file to a `Scenario`, or to a `PolicyError` with every mistake in it and in its policies."""

import math
import os
from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, TypeVar

from ..._policy.loader import METHOD_NAME, SERVICE_NAME, read_file
from ..._policy.problems import START_OF_FILE, KeyPath, Place, PolicyError, Problems, nearest, quote
from ..._policy.schema import Section
from ..._policy.validation import Document
from ..._policy.values import format_duration
from ..._policy.yaml_reader import Mapping, read_yaml
from .model import Call, Condition, Fault, Latency, Period, Rpc, Scenario, Service, Traffic
from .policies import PolicyFiles
from .schema import CallEntry, FaultEntry, ScenarioFile, Spread, Timed, TrafficEntry

LIMITS = {"services": 100, "methods": 500, "calls": 2000, "traffic": 50, "faults": 50, "replicas": 2000}
MAX_DEPTH = 32
_WIDEST_SPREAD = 1000

_S = TypeVar("_S", bound=Section)


def load_scenario(path: str | os.PathLike[str]) -> Scenario:
    name = os.fspath(path)
    problems = Problems(name)
    root = read_yaml(read_file(path), problems)
    if not isinstance(root, Mapping):
        raise problems.fatal(START_OF_FILE, f"expected 'version: 1', services and traffic, not {quote(root)}")
    if "services" not in root and root.keys() & {"client", "server"}:
        raise problems.fatal(START_OF_FILE, "this is a policy; give a scenario that names it under 'policy'")
    return _Loader(name, root, problems).scenario()


class _Loader:
    def __init__(self, name: str, root: Mapping, problems: Problems) -> None:
        self._name, self._problems = name, problems
        self._counts = dict.fromkeys(LIMITS, 0)
        self._document = Document(root, ScenarioFile, problems)
        self._file = ScenarioFile.model_validate(self._document.data)
        self._written_services: Mapping = self._document.data.get("services", Mapping())
        self._policies = PolicyFiles(Path(name).parent, self._document.data, problems)

    def scenario(self) -> Scenario:
        data = self._document.data
        self._require(self._document, (), data, START_OF_FILE, "version", "services", "traffic")
        services = {name: self._service(name) for name in self._file.services}
        found = (
            self._method(name, own) for name, entry in self._file.services.items() for own in entry.methods
        )
        methods = _callers_first({method.name: method for method in found}, self._problems)
        traffic = tuple(self._traffic())
        faults = tuple(self._faults(services))
        if mistakes := [*self._problems.found(), *self._policies.mistakes]:
            raise PolicyError(mistakes)
        warnings = tuple(self._policies.near_misses(services, methods))
        duration, delay = self._file.duration, self._file.network_delay
        return Scenario(self._name, duration, services, methods, traffic, faults, warnings, delay)

    def _service(self, name: str) -> Service:
        entry, written = self._file.services[name], self._written_services[name]
        place = self._written_services.key_places[name]
        self._count("services", 1, place)
        self._count("replicas", entry.replicas, place)
        self._count("methods", len(entry.methods), place)
        if not SERVICE_NAME.fullmatch(name):
            self._problems.add(place, f"{quote(name)} is not a service name such as 'shop.Payment'")
        self._require(self._document, ("services", name), written, place, "methods")
        normally = Condition(entry.availability, entry.replicas, entry.slots or math.inf)
        policy = self._policies.named_in(written)
        return Service(name, policy, entry.threads, normally, place, entry.target or None)

    def _method(self, service: str, name: str) -> Rpc:
        entry, siblings = (
            self._file.services[service].methods[name],
            self._written_services[service]["methods"],
        )
        written, place = siblings[name], siblings.key_places[name]
        if not METHOD_NAME.fullmatch(name):
            self._problems.add(place, f"{quote(name)} is not a method name such as 'Charge'")
        path = ("services", service, "methods", name)
        latency = self._latency(entry.latency, self._document, path, written) or Latency()
        calls = []
        for item, document, _ in self._entries(written, "calls", CallEntry, "method"):
            if (call := self._call(item.method, item.required, document.data)) is not None:
                calls.append(call)
        return Rpc(
            f"{service}/{name}", service, latency, tuple(calls), entry.parallel, entry.replication_lag, place
        )

    def _traffic(self) -> Iterator[Traffic]:
        entries = list(self._entries(self._document.data, "traffic", TrafficEntry, "method", "per_second"))
        for number, (entry, document, _) in enumerate(entries, 1):
            policy = self._policies.named_in(document.data)
            period = self._period(entry, document.data)
            if period.end >= self._file.duration:  # The same as leaving its duration out.
                period = Period(period.start)
            if (call := self._call(entry.method, True, document.data)) is not None:
                yield Traffic(
                    f"traffic {number}" if len(entries) > 1 else "traffic",
                    call,
                    entry.per_second,
                    entry.timeout,
                    entry.priority,
                    entry.distinct_requests,
                    policy,
                    period,
                )

    def _faults(self, services: dict[str, Service]) -> Iterator[Fault]:
        for entry, document, place in self._entries(self._document.data, "faults", FaultEntry, "service"):
            written = document.data
            changes = {key: getattr(entry, key) for key in Condition._fields if key in written}
            if "latency" in changes:
                changes["latency"] = self._latency(entry.latency, document, (), written)
            if not changes and not document.faulty:
                self._problems.add(
                    place, f"this fault changes nothing; set one of: {', '.join(Condition._fields)}"
                )
            if (service := services.get(entry.service)) is None:
                if entry.service and not self._was_dropped(("services", entry.service)):
                    self._unknown("service", entry.service, services, written.places["service"])
            elif not self._was_dropped(("services", service.name, "replicas")):
                self._check_replicas(entry, written, service)
            is_only_one = service is not None and service.normally.replicas == 1
            replica = None if is_only_one else entry.replica
            yield Fault(entry.service, changes, self._period(entry, written), place, replica)

    def _check_replicas(self, fault: FaultEntry, written: Mapping, service: Service) -> None:
        has_only = f"{service.name} has only {service.normally.replicas}"
        if fault.replica is not None and fault.replicas is not None:
            message = (
                "replicas: this fault is for one replica; write 'availability: 0%' to take that one down"
            )
            self._problems.add(written.places["replicas"], message)
        elif (fault.replicas or 0) > service.normally.replicas:
            self._problems.add(written.places["replicas"], f"replicas: {has_only}; give how many are left")
        elif (fault.replica or 0) > service.normally.replicas:
            self._problems.add(written.places["replica"], f"replica: {has_only}, numbered from 1")

    def _entries(
        self, parent: Mapping, key: str, model: type[_S], *required: str
    ) -> Iterator[tuple[_S, Document, Place]]:
        """A call may be written as only the name of its method."""
        for item, place in parent.listed(key):
            self._count(key, 1, place)
            written: Any = item
            if isinstance(item, str) and model is CallEntry:
                written = Mapping()
                written.put("method", item, place, place)
            if isinstance(written, Mapping):
                document = Document(written, model, self._problems)
                self._require(document, (), document.data, place, *required)
                yield model.model_validate(document.data), document, place
            else:
                self._problems.add(place, f"{key}: expected keys such as {required[0]!r}, not {quote(item)}")

    def _call(self, written_name: str, required: bool, written: Mapping) -> Call | None:
        if not written_name:
            return None
        name, place = written_name.removeprefix("/"), written.places["method"]  # As gRPC's logs have it.
        service, _, method = name.partition("/")
        services = self._file.services
        if service in services and method in services[service].methods:
            return Call(name, required, place)
        if not self._was_dropped(("services", service, "methods", method)):
            known = [f"{owner}/{each}" for owner, entry in services.items() for each in entry.methods]
            self._unknown("method", name, known, place)
        return None

    def _latency(
        self, spread: Spread | None, document: Document, path: KeyPath, written: Mapping
    ) -> Latency | None:
        if spread is None:
            return None
        if isinstance(keys := written["latency"], Mapping):
            self._require(document, (*path, "latency"), keys, written.places["latency"], "p50")
            if "p50" not in keys:
                return None
        p99 = spread.p50 if spread.p99 is None else spread.p99
        if not spread.p50 <= p99 <= _WIDEST_SPREAD * spread.p50:
            self._problems.add(keys.places["p99"], f"p99: expected from 1 to {_WIDEST_SPREAD:,} times p50")
            return None
        return Latency.through(spread.p50, p99)

    def _period(self, entry: Timed, written: Mapping) -> Period:
        if entry.start >= self._file.duration and not self._was_dropped(("duration",)):
            ends = format_duration(self._file.duration)
            self._problems.add(
                written.places["start"], f"start: the run is over by then; its duration is {ends}"
            )
        return Period(entry.start, entry.start + entry.duration)

    def _require(self, document: Document, path: KeyPath, written: Mapping, place: Place, *keys: str) -> None:
        for key in keys:
            if not written.get(key) and not any(
                each[: len(path) + 1] == (*path, key) for each in document.faulty
            ):
                self._problems.add(
                    place, "'version: 1' is missing" if key == "version" else f"{key!r} is missing"
                )

    def _was_dropped(self, path: KeyPath) -> bool:
        """What was dropped as a mistake must not come back as a second, false one."""
        return any(path[:length] in self._document.faulty for length in range(1, len(path) + 1))

    def _unknown(self, kind: str, name: str, known: Collection[str], place: Place) -> None:
        meant = nearest(name, known)
        example = f", and name it like {next(iter(known))!r}" if known else ""
        advice = f"did you mean {meant!r}?" if meant else f"describe it under 'services'{example}"
        self._problems.add(place, f"unknown {kind} {quote(name)}; {advice}")

    def _count(self, kind: str, more: int, place: Place) -> None:
        self._counts[kind] += more
        if self._counts[kind] > LIMITS[kind]:
            raise self._problems.fatal(
                place, f"{kind}: more than the limit of {LIMITS[kind]:,} in one scenario"
            )


def _callers_first(methods: dict[str, Rpc], problems: Problems) -> dict[str, Rpc]:
    """Reports a cycle, or a chain of calls that is too long."""
    callers: dict[str, list[str]] = {name: [] for name in methods}
    for method in methods.values():
        for call in method.calls:
            callers[call.method].append(method.name)
    try:
        order = list(TopologicalSorter(callers).static_order())
    except CycleError as error:
        cycle = error.args[1]
        caller, callee = cycle[-2:]
        place = next(call.place for call in methods[caller].calls if call.method == callee)
        problems.add(place, f"these calls form a cycle, so a request would never end: {' > '.join(cycle)}")
        return methods

    depths: dict[str, int] = {}
    for name in order:
        depths[name] = 1 + max((depths[caller] for caller in callers[name]), default=0)
        if depths[name] == MAX_DEPTH + 1:
            problems.add(
                methods[name].place, f"{name} is deeper than the limit of {MAX_DEPTH} calls in a chain"
            )
    return {name: methods[name] for name in order}
