"""Merges the entries that apply to a call into the settings that it really gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from .layers import Layer, Layers, Stack, Subject
from .problems import START_OF_FILE, KeyPath, Place, Problems
from .schema import ClientSettings, Section
from .values import is_off, is_on
from .yaml_reader import Mapping

S = TypeVar("S", bound=Section)

RIVALS = {"retry": "hedge", "hedge": "retry"}
# Each is merged and checked as the file loads, so that no call can meet a contradiction later.
MAX_COMBINATIONS = 100_000


@dataclass(frozen=True, slots=True, eq=False)
class Level(Generic[S]):
    """The settings of the calls that one stack of entries applies to."""

    subject: Subject
    parent: "Level[S] | None"
    layers: Stack  # Those that it adds to its parent's.
    merged: Mapping
    settings: S
    service: "Level[S] | None"  # Of a method: what the service's unnamed methods get.

    @property
    def path(self) -> KeyPath:
        """Of its topmost entry. It starts with the side."""
        return self.layers[-1].path

    def lineage(self) -> "Iterator[Level[S]]":
        level: Level[S] | None = self
        while level is not None:
            yield level
            level = level.parent

    def place_of(self, key: str) -> Place | None:
        """Where this level itself writes a dotted key."""
        return next(filter(None, (place_in(layer.written, key) for layer in reversed(self.layers))), None)

    def origin_of(self, key: str) -> "Level[S] | None":
        """The nearest level that writes a dotted key."""
        return next((level for level in self.lineage() if level.place_of(key)), None)

    def writers_of(self, key: str) -> Iterator[Layer]:
        """The entries that write a dotted key, starting with the one that wins."""
        layers = (layer for level in self.lineage() for layer in reversed(level.layers))
        return (layer for layer in layers if place_in(layer.written, key))

    def comes_from_defaults(self, key: str) -> bool:
        writer = next(self.writers_of(key), None)
        return writer is not None and writer.is_for_every_service

    def is_set_by_name(self, key: str) -> bool:
        """Whether a service or a method writes a dotted key, even if a target's defaults go over it."""
        return any(not layer.is_for_every_service for layer in self.writers_of(key))

    def names_commands(self) -> bool:
        """Whether the name is a command's and not gRPC's. `isolation` under `defaults` says nothing of it."""
        return bool(getattr(self.settings, "isolation", None)) and self.is_set_by_name("isolation")

    def limit_for_streams(self, key: str) -> float | None:
        """A time limit meant for every call must not cut a watch that is meant to last, so it is skipped."""
        for level in self.lineage():
            seconds: float | None = lookup(level.settings, key)
            if seconds is None or not level.comes_from_defaults(key):
                return seconds
        return None

    def shares_with_service(self, mechanism: str) -> bool:
        """Whether this level's methods use the service's one breaker, budget or limit.

        One object cannot follow two sets of numbers, so a method that changes them gets its own,
        unless the file asks for `per: service`.
        """
        settings = getattr(self.settings, mechanism)
        if settings is None or settings.per == "method":
            return False
        if self.service is None or "per" in settings.model_fields_set:
            return True
        shared = getattr(self.service.settings, mechanism)
        return shared is not None and vars(settings) == vars(shared)


def lookup(settings: Any, key: str) -> Any:
    """The value of a dotted key, or None if its mechanism is off."""
    for name in key.split("."):
        settings = None if settings is None else getattr(settings, name)
    return settings


def key_that_makes_a_read(settings: ClientSettings, is_stream: bool = False) -> str | None:
    keys = ("read_only",) if is_stream else ("read_only", "collapse", "fallback.cache_for")
    return next((key for key in keys if lookup(settings, key) and settings.read_only is not False), None)


def overrules_proto(level: Level[ClientSettings]) -> bool:
    """Whether the policy makes a write of a method whose proto says NO_SIDE_EFFECTS."""
    is_marked_unsafe = level.settings.idempotent is False and level.is_set_by_name("idempotent")
    return level.settings.read_only is False or is_marked_unsafe


def place_in(mapping: Any, key: str) -> Place | None:
    *sections, last = key.split(".")
    for section in sections:
        mapping = mapping.get(section) if isinstance(mapping, Mapping) else None
    return mapping.key_places[last] if isinstance(mapping, Mapping) and last in mapping else None


def merge(inherited: Mapping, own: Mapping) -> Mapping:
    """The one rule for levels, targets and overlays. Each value keeps the place that gave it."""
    merged = inherited.without(*(rival for key, rival in RIVALS.items() if not is_off(own.get(key, "off"))))
    for key, value in own.items():
        below = merged.get(key)
        # These name the fields of messages, and one method's would not fit another's.
        merges = isinstance(below, Mapping) and isinstance(value, Mapping) and key not in ("response", "set")
        merged.put(key, merge(merged[key], value) if merges else value, own.key_places[key], own.places[key])
    return merged


def _merge_entry(inherited: Mapping, own: Mapping) -> Mapping:
    """A call that may not run twice is no read, so `idempotent: false` ends an inherited `read_only`."""
    merged = merge(inherited, own)
    if is_off(own.get("idempotent")) and "read_only" not in own and is_on(merged.get("read_only")):
        merged.put("read_only", "false", own.key_places["idempotent"], own.places["idempotent"])
    return merged


class Side(Generic[S]):
    """All the levels under `client` or `server`."""

    def __init__(self, layers: Layers, model: type[S], problems: Problems) -> None:
        self.layers, self._model = layers, model
        stacks = {subject: layers.stack(subject) for subject in _subjects(layers, problems)}
        self._by_stack: dict[Stack, Level[S]] = {}
        for subject in sorted(stacks, key=lambda each: len(stacks[each])):
            if stacks[subject] not in self._by_stack:
                self._by_stack[stacks[subject]] = self._level(subject, stacks[subject])
        self.named = {subject: self._by_stack[stack] for subject, stack in stacks.items()}
        self.defaults = self.named[Subject()]
        self.routes = {subject.route: level for subject, level in self.named.items() if subject.route}

    def levels(self) -> list[Level[S]]:
        return list(self._by_stack.values())

    def level_for(self, service: str, method: str, target: str | None = None) -> Level[S]:
        return self._by_stack[self.layers.stack(Subject(target, service, method))]

    def _level(self, subject: Subject, stack: Stack) -> Level[S]:
        inherited = next((size for size in range(len(stack) - 1, 0, -1) if stack[:size] in self._by_stack), 0)
        parent = self._by_stack.get(stack[:inherited])
        merged = parent.merged if parent else Mapping()
        for layer in stack[inherited:]:
            merged = _merge_entry(merged, layer.written)
        service = self.level_for(subject.service, "", subject.target) if subject.method else None
        # Kept out of `merged`, so that a nearer `read_only: false` finds the `idempotent` that was written.
        implied = {"idempotent": "true"} if is_on(merged.get("read_only")) else {}
        settings = self._model.model_validate(merged | implied)
        return Level(subject, parent, stack[inherited:], merged, settings, service)


def _subjects(layers: Layers, problems: Problems) -> list[Subject]:
    most = MAX_COMBINATIONS + sum(1 for _ in layers)
    subjects = list(islice(layers.subjects(), most + 1))
    if len(subjects) > most:
        raise problems.fatal(
            START_OF_FILE,
            f"targets and wildcards combine with the named services and methods in more than the limit of "
            f"{MAX_COMBINATIONS:,} ways",
        )
    return subjects
