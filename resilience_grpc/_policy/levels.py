"""Merges defaults, service and method into the settings that a method really gets."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .problems import KeyPath, Place
from .schema import Section
from .values import is_off
from .yaml_reader import Mapping

S = TypeVar("S", bound=Section)

RIVALS = {"retry": "hedge", "hedge": "retry"}


@dataclass(frozen=True, slots=True)
class Level(Generic[S]):
    """One level of the file, with what it inherits merged in."""

    path: KeyPath
    parent: "Level[S] | None"
    written: Mapping
    merged: dict[str, Any]
    settings: S

    @classmethod
    def under(cls, parent: "Level[S] | None", path: KeyPath, written: Mapping, model: type[S]) -> "Level[S]":
        inherited = dict(parent.merged) if parent else {}
        own = {key: value for key, value in written.items() if key != "methods"}
        for key, rival in RIVALS.items():
            if key in own and not is_off(own[key]):
                inherited.pop(rival, None)
        merged = _merge(inherited, own)
        return cls(path, parent, written, merged, model.model_validate(merged))

    @property
    def name(self) -> str:
        """`defaults`, `package.Service`, `package.Service/Method` or a route's pattern."""
        return "/".join(map(str, self.path[2::2])) or "defaults"

    def place_of(self, key: str) -> Place | None:
        """Where this level itself writes a dotted key."""
        return place_in(self.written, key)

    def origin_of(self, key: str) -> "Level[S] | None":
        """The nearest level that writes a dotted key."""
        if self.place_of(key):
            return self
        return self.parent.origin_of(key) if self.parent else None

    def comes_from_defaults(self, key: str) -> bool:
        origin = self.origin_of(key)
        return origin is not None and origin.parent is None

    def shares_with_service(self, mechanism: str) -> bool:
        """Whether this level's methods use the service's one breaker, budget or limit.

        One object cannot follow two sets of numbers, so a method that changes them gets its own,
        unless the file asks for `per: service`.
        """
        settings = getattr(self.settings, mechanism)
        if settings is None or settings.per == "method":
            return False
        if self.parent is None or self.parent.parent is None or "per" in settings.model_fields_set:
            return True
        shared = getattr(self.parent.settings, mechanism)
        return shared is not None and vars(settings) == vars(shared)


def place_in(mapping: Any, key: str) -> Place | None:
    *sections, last = key.split(".")
    for section in sections:
        mapping = mapping.get(section) if isinstance(mapping, Mapping) else None
    return mapping.key_places[last] if isinstance(mapping, Mapping) and last in mapping else None


def _merge(inherited: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = dict(inherited)
    for key, value in own.items():
        below = merged.get(key)
        # A stub response is data, and one method's fields would not fit another's message.
        merges = isinstance(below, dict) and isinstance(value, dict) and key != "response"
        merged[key] = _merge(merged[key], value) if merges else value
    return merged


class Side(Generic[S]):
    """All the levels under `client` or `server`."""

    def __init__(self, name: str, data: Mapping, model: type[S]) -> None:
        self.defaults = Level.under(None, (name, "defaults"), data.get("defaults", Mapping()), model)
        self.services: dict[str, Level[S]] = {}
        self.methods: dict[tuple[str, str], Level[S]] = {}
        for service, written in data.get("services", {}).items():
            level = self.services[service] = Level.under(
                self.defaults, (name, "services", service), written, model
            )
            for method, own in written.get("methods", {}).items():
                self.methods[service, method] = Level.under(
                    level, (*level.path, "methods", method), own, model
                )
        self.routes = {
            pattern: Level.under(self.defaults, (name, "routes", pattern), written, model)
            for pattern, written in data.get("routes", {}).items()
        }

    def levels(self) -> list[Level[S]]:
        return [self.defaults, *self.services.values(), *self.methods.values(), *self.routes.values()]

    def level_for(self, service: str, method: str, target: str | None = None) -> Level[S]:
        return self.methods.get((service, method)) or self.services.get(service) or self.defaults
