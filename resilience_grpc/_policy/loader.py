"""From a file or text to a `Policy`."""

import os
import re
from dataclasses import dataclass
from typing import Any

from .contradictions import (
    bounds_contradictions,
    client_contradictions,
    replicas_contradictions,
    report_contradictions,
    server_contradictions,
)
from .http_routes import RouteTable
from .levels import Level, Side
from .problems import START_OF_FILE, KeyPath, Problems, quote
from .schema import ClientSettings, PolicyFile, Replicas, ServerSettings
from .validation import Document
from .yaml_reader import MAX_BYTES, Mapping, read_yaml

SIDES = ("client", "server")
_OTHER_KINDS = {
    "traffic": "this is a scenario, not a policy; give it to 'resilience-grpc plan' or 'simulate'",
    "methodConfig": "this is a gRPC service config, not a policy; convert it with 'resilience-grpc import'",
}
SERVICE_NAME = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
METHOD_NAME = re.compile(r"[A-Za-z0-9_-]+")


@dataclass(frozen=True, slots=True)
class Policy:
    file: PolicyFile  # Without the services and routes, which `client` and `server` hold in merged form.
    client: Side[ClientSettings]
    server: Side[ServerSettings]
    written: Mapping
    route_table: RouteTable

    def replicas_for(self, target: str | None) -> Replicas:
        return self.file.client.replicas

    def route_for(self, http_method: str, path: str) -> str | None:
        """The most specific pattern under `server.routes` that matches, as it is written there."""
        return self.route_table.match(http_method, path)

    def route_level(self, pattern: str | None) -> Level[ServerSettings]:
        """The server's defaults for None, and for a pattern that a reload has removed."""
        return self.server.routes.get(pattern or "", self.server.defaults)


def load_file(path: str | os.PathLike[str]) -> Policy:
    return load_text(read_file(path), os.fspath(path))


def read_file(path: str | os.PathLike[str]) -> bytes:
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Problems(name).fatal(START_OF_FILE, f"cannot read the file: {error.strerror}") from error


def load_text(source: str | bytes, name: str = "<policy>") -> Policy:
    problems = Problems(name)
    policy, _ = load_sound_part(source, problems)
    problems.raise_if_any()
    return policy


def load_sound_part(source: str | bytes, problems: Problems) -> tuple[Policy, set[KeyPath]]:
    """The policy less its mistakes, and the paths of those. Raises only if nothing can be read."""
    root = read_yaml(source, problems)
    if root is None:
        raise problems.fatal(START_OF_FILE, "the file is empty; the shortest policy is 'version: 1'")
    if not isinstance(root, Mapping):
        raise problems.fatal(START_OF_FILE, f"expected keys such as 'version: 1', not {quote(root)}")

    for key, advice in _OTHER_KINDS.items():
        if key in root and not root.keys() & set(SIDES):
            raise problems.fatal(START_OF_FILE, advice)

    document = Document(root, PolicyFile, problems)
    data = document.data
    if "version" not in data and ("version",) not in document.faulty:
        problems.add(START_OF_FILE, "'version: 1' is missing")
    client = Side("client", data.get("client", Mapping()), ClientSettings)
    server = Side("server", data.get("server", Mapping()), ServerSettings)
    report_contradictions(client, client_contradictions, document.faulty, problems)
    report_contradictions(server, server_contradictions, document.faulty, problems)
    for side in SIDES:
        _report_impossible_names(data.get(side, {}).get("services", Mapping()), problems)
    for level in client.methods.values():
        if level.settings.health_check and (place := level.place_of("health_check")):
            problems.add(place, "health_check asks about a whole service; move it to the service")
    file = PolicyFile.model_validate(data | {side: _without_services(data.get(side, {})) for side in SIDES})
    if (shedding := file.server.load_shedding) is not None:
        for contradiction in bounds_contradictions(shedding, "load_shedding"):
            problems.add(data["server"].key_places["load_shedding"], contradiction.message)
    for contradiction in replicas_contradictions(file.client.replicas):
        problems.add(data["client"].key_places["replicas"], contradiction.message)
    routes = _route_table(data.get("server", {}).get("routes", Mapping()), problems)
    return Policy(file, client, server, data, routes), document.faulty


def _route_table(routes: Mapping, problems: Problems) -> RouteTable:
    table = RouteTable()
    for pattern in routes:
        try:
            table.add(pattern)
        except ValueError as error:
            problems.add(routes.key_places[pattern], str(error))
    return table


def _without_services(side: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in side.items() if key not in ("services", "routes")}


def _report_impossible_names(services: Mapping, problems: Problems) -> None:
    """A name that no call can have would silently match nothing."""
    for service, written in services.items():
        if not SERVICE_NAME.fullmatch(service):
            problems.add(
                services.key_places[service],
                f"{quote(service)} is not a service name such as 'package.Service'; methods go under "
                "'methods', and settings for every service under 'defaults'",
            )
        methods = written.get("methods", Mapping())
        for method in methods:
            if not METHOD_NAME.fullmatch(method):
                problems.add(
                    methods.key_places[method], f"{quote(method)} is not a method name such as 'GetBook'"
                )
