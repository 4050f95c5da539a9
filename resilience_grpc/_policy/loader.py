"""From a file or text, and any overlays, to a `Policy`."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .contradictions import at_most, bounds_contradictions, report_contradictions
from .http_routes import RouteTable
from .layers import Layer, Layers
from .levels import Level, Side, lookup, merge, place_in
from .problems import START_OF_FILE, KeyPath, PolicyError, Problems, UserError, quote
from .schema import ClientSettings, PolicyFile, Replicas, ServerSettings, Target
from .validation import Document
from .values import is_off, is_on
from .yaml_reader import MAX_BYTES, Mapping, read_yaml

SIDES = ("client", "server")
_OTHER_KINDS = {
    "traffic": "this is a scenario, not a policy; give it to 'resilience-grpc plan' or 'simulate'",
    "methodConfig": "this is a gRPC service config, not a policy; convert it with 'resilience-grpc import'",
}
SERVICE_NAME = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
METHOD_NAME = re.compile(r"[A-Za-z0-9_-]+")
WILDCARD = re.compile(r"([A-Za-z0-9_-][A-Za-z0-9_.-]{0,199})?\*")
_SHARED = "rate_limit.shared"
_NEEDS_A_STORE = "a shared rate limit needs a store: pass store=URL, or --store URL to resilience-grpc run"
LEVELS = ("defaults", "services", "routes", "targets")

FilePath = str | os.PathLike[str]


class PolicyText(NamedTuple):
    name: str
    contents: str | bytes


@dataclass(frozen=True, slots=True)
class Policy:
    names: tuple[str, ...]  # Of the file and its overlays.
    file: PolicyFile  # Without the levels, which `client` and `server` hold in merged form.
    written: Mapping  # What `file` was made from.
    client: Side[ClientSettings]
    server: Side[ServerSettings]
    route_table: RouteTable

    @property
    def targets(self) -> dict[str, Target]:
        return self.file.client.targets

    def replicas_for(self, target: str | None) -> Replicas:
        return self.targets[target].replicas if target in self.targets else self.file.client.replicas

    def addresses_for(self, target: str) -> frozenset[str]:
        return self.targets[target].addresses if target in self.targets else frozenset()

    def route_for(self, http_method: str, path: str, prefix: str = "") -> str | None:
        """The most specific pattern under `server.routes` that matches, as it is written there."""
        return self.route_table.match(http_method, path, prefix)

    def route_level(self, pattern: str | None) -> Level[ServerSettings]:
        """The server's defaults for None, and for a pattern that a reload has removed."""
        return self.server.routes.get(pattern or "", self.server.defaults)


def read_at_most(path: FilePath, limit: int) -> bytes:
    """For a command's other inputs."""
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UserError(f"cannot read {name!r}: {error.strerror}") from None
    if len(data) > limit:
        raise UserError(f"{name!r} is larger than the limit of {limit >> 20} MiB")
    return data


def load_file(path: FilePath, overlays: Iterable[FilePath] = ()) -> Policy:
    return load_sources(read_files([path, *overlays]))


def read_files(paths: Iterable[FilePath]) -> list[PolicyText]:
    return [PolicyText(os.fspath(path), read_file(path)) for path in paths]


def read_file(path: FilePath) -> bytes:
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Problems(name).fatal(START_OF_FILE, f"cannot read the file: {error.strerror}") from error


def load_text(source: str | bytes, name: str = "<policy>", lacks_store: bool = False) -> Policy:
    return load_sources([PolicyText(name, source)], lacks_store)


def load_sources(sources: Sequence[PolicyText], lacks_store: bool = False) -> Policy:
    """The first is the policy, and the rest are its overlays."""
    problems = Problems(*(source.name for source in sources))
    policy, _ = load_sound_part(sources, problems)
    levels: list[Level[Any]] = [*policy.client.levels(), *policy.server.levels()] if lacks_store else []
    for level in levels:
        if lookup(level.settings, _SHARED) and (place := place_in(level.merged, _SHARED)):
            problems.add(place, _NEEDS_A_STORE)
    problems.raise_if_any()
    return policy


def load_sound_part(sources: Sequence[PolicyText], problems: Problems) -> tuple[Policy, set[KeyPath]]:
    """The policy less its mistakes, and the paths of those. Raises only if a file cannot be read at all."""
    documents = _documents(sources, problems)
    files = [document.data for document in documents]
    faulty = {path for document in documents for path in document.faulty}
    if "version" not in files[0] and ("version",) not in documents[0].faulty:
        problems.add(START_OF_FILE, "'version: 1' is missing")
    for data in files:
        _drop_impossible_names(data, problems)

    client = Side(Layers("client", files), ClientSettings, problems)
    server = Side(Layers("server", files), ServerSettings, problems)
    report_contradictions(client, faulty, problems)
    report_contradictions(server, faulty, problems)
    for layer in client.layers:
        _report_entry(layer, problems)

    written = functools.reduce(merge, map(_without_levels, files))
    if targets := _targets(files, written.section("client")):
        written["client"].put("targets", targets, START_OF_FILE, START_OF_FILE)
    file = PolicyFile.model_validate(written)
    if (shedding := file.server.load_shedding) is not None:
        for flaw in bounds_contradictions(shedding, "load_shedding"):
            problems.add(written["server"].key_places["load_shedding"], flaw.message)
    _report_replicas(file.client.replicas, written.section("client"), problems)
    for name, target in file.client.targets.items():
        _report_replicas(target.replicas, targets[name], problems)
    names = tuple(source.name for source in sources)
    return Policy(names, file, written, client, server, _route_table(server, problems)), faulty


def _documents(sources: Sequence[PolicyText], problems: Problems) -> list[Document]:
    documents, errors = [], []
    for name, contents in sources:
        try:
            documents.append(_document(contents, problems.about(name)))
        except PolicyError as error:
            errors.append(error)  # The other files may have mistakes too.
    if errors:
        raise PolicyError(dict.fromkeys([*problems.found(), *errors[-1].problems]))
    return documents


def _document(contents: str | bytes, problems: Problems) -> Document:
    root = read_yaml(contents, problems)
    if root is None:
        raise problems.fatal(START_OF_FILE, "the file is empty; the shortest policy is 'version: 1'")
    if not isinstance(root, Mapping):
        raise problems.fatal(START_OF_FILE, f"expected keys such as 'version: 1', not {quote(root)}")
    for key, advice in _OTHER_KINDS.items():
        if key in root and not root.keys() & set(SIDES):
            raise problems.fatal(START_OF_FILE, advice)
    return Document(root, PolicyFile, problems)


def _report_entry(layer: Layer, problems: Problems) -> None:
    """The mistakes that lie in one client entry, whatever it is merged with."""
    written = layer.written
    if layer.subject.method and not is_off(written.get("health_check", "off")):
        problems.add(
            written.key_places["health_check"],
            "health_check asks about a whole service; move it to the service",
        )
    if is_on(written.get("read_only")) and is_off(written.get("idempotent")):
        problems.add(
            written.key_places["read_only"],
            "'read_only: true' makes a call safe to run twice, and 'idempotent: false' says that it is not; "
            "keep read_only if the call changes nothing, and otherwise remove it",
        )


def _without_levels(data: Mapping) -> Mapping:
    rest = data.without()
    rest.update({side: data[side].without(*LEVELS) for side in SIDES if side in data})
    return rest


def _targets(files: list[Mapping], client: Mapping) -> Mapping:
    """Without their levels. Each starts from `client.replicas`."""
    targets, shared = Mapping(), client.without(*client.keys() - {"replicas"})
    for data in files:
        for name, place, entry in data.section("client").entries("targets"):
            targets.put(name, merge(targets.get(name, shared), entry.without(*LEVELS)), place, place)
    return targets


def _report_replicas(replicas: Replicas, owner: Mapping, problems: Problems) -> None:
    if eject := replicas.eject:
        for keys, message, _ in at_most("eject.for", eject.duration, "eject.max_for", eject.max_for):
            problems.add(next(filter(None, (place_in(owner["replicas"], key) for key in keys))), message)


def _route_table(server: Side[ServerSettings], problems: Problems) -> RouteTable:
    table = RouteTable()
    for pattern, level in server.routes.items():
        try:
            table.add(pattern)
        except ValueError as error:
            problems.add(level.layers[-1].place, str(error))
    return table


def _drop_impossible_names(data: Mapping, problems: Problems) -> None:
    """A name that no call can have would silently match nothing."""
    for section in (*map(data.section, SIDES), *data.section("client").section("targets").values()):
        for service, place, written in section.entries("services"):
            if not (SERVICE_NAME.fullmatch(service) or WILDCARD.fullmatch(service)):
                problems.add(place, _not_a_service(service))
                del section["services"][service]
            for method, place, _ in written.entries("methods"):
                if not METHOD_NAME.fullmatch(method):
                    problems.add(place, f"{quote(method)} is not a method name such as 'GetBook'")
                    del written["methods"][method]
        if (routes := section.section("routes")).pop("", None) is not None:
            problems.add(routes.key_places[""], "'' is not a route such as '/books/*'")


def _not_a_service(name: str) -> str:
    if "*" in name and "/" not in name:
        return f"{quote(name)} is not a wildcard such as 'package.*', which has one * at its end"
    return (
        f"{quote(name)} is not a service name such as 'package.Service'; methods go under "
        "'methods', and settings for every service under 'defaults'"
    )
