"""The entries that policy files write, and the order in which they apply to a call."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .problems import START_OF_FILE, KeyPath, Place, printable
from .yaml_reader import Mapping


class Subject(NamedTuple):
    """What an entry is about. With every field empty, that is every call."""

    target: str | None = None
    service: str = ""  # A name or a wildcard.
    method: str = ""
    route: str = ""

    @property
    def name(self) -> str:
        """`defaults`, `package.Service`, `package.Service/Method` or a route's pattern."""
        return self.route or "/".join(filter(None, (self.service, self.method))) or "defaults"

    def __str__(self) -> str:
        return printable(self.name if self.target is None else f"{self.name} at target {self.target}")


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    """One entry of one file: a `defaults`, a service, a method or a route."""

    subject: Subject
    path: KeyPath
    place: Place  # Of its name.
    written: Mapping

    @property
    def is_for_every_service(self) -> bool:
        return self.subject[1:] in (("", "", ""), ("*", "", ""))


Stack = tuple[Layer, ...]  # Each goes over those before it.


def is_wildcard(service: str) -> bool:
    return service.endswith("*")


def matches(name: str, service: str) -> bool:
    """Whether a name or wildcard in a policy covers a service."""
    return service.startswith(name[:-1]) if is_wildcard(name) else service == name


class Layers:
    """Every entry under `client` or `server`, from a file and its overlays."""

    def __init__(self, side: str, files: Iterable[Mapping]) -> None:
        self._by_subject: dict[Subject, list[Layer]] = {}
        # The names of the methods, by target and service. A dict keeps the order of the files.
        self._names: defaultdict[str | None, dict[str, dict[str, None]]] = defaultdict(dict, {None: {}})
        self._add(Subject(), (side, "defaults"), START_OF_FILE, Mapping())
        for file in files:
            section = file.section(side)
            self._add_section(None, (side,), section)
            for target, _, written in section.entries("targets"):
                self._add_section(target, (side, "targets", target), written)
            for pattern, place, written in section.entries("routes"):
                self._add(Subject(route=pattern), (side, "routes", pattern), place, written)
        wildcards = (name for names in self._names.values() for name in names if is_wildcard(name))
        self._prefix_lengths = sorted({len(name) - 1 for name in wildcards})

    def __iter__(self) -> Iterator[Layer]:
        return (layer for layers in self._by_subject.values() for layer in layers)

    def stack(self, subject: Subject) -> Stack:
        """Defaults, services from the widest name to the exact one, then methods. Then a target's, likewise.

        An overlay's entry comes straight after the same entry of the files before it.
        """
        names = self._names_for(subject.service)
        order: list[Subject] = []
        for target in dict.fromkeys((None, subject.target)):
            order += (Subject(target), *(Subject(target, name) for name in names))
            if subject.method:
                order += (Subject(target, name, subject.method) for name in names)
        if subject.route:
            order.append(subject)
        return tuple(layer for each in order for layer in self._by_subject.get(each, ()))

    def subjects(self) -> Iterator[Subject]:
        """Enough subjects that the stack of any call is the stack of one of them."""
        for target, own in self._names.items():
            yield Subject(target)
            reaches_others = Subject(target) in self._by_subject or any(map(is_wildcard, own))
            for service in self._names[None] | own if reaches_others else own:
                yield Subject(target, service)
                yield from (Subject(target, service, each) for each in self.methods_of(service, target))
        yield from (subject for subject in self._by_subject if subject.route)

    def methods_of(self, service: str, target: str | None = None) -> list[str]:
        """Those that have an entry, under the service's own name or under a wildcard."""
        sections = [self._names.get(each, {}) for each in (None, target)]
        names = self._names_for(service)
        return list({method: None for each in sections for name in names for method in each.get(name, ())})

    def _names_for(self, service: str) -> list[str]:
        if not service:
            return []
        # A wildcard stands for the services that nothing narrower names.
        stem = service.removesuffix("*")
        wildcards = [f"{stem[:length]}*" for length in self._prefix_lengths if length <= len(stem)]
        return wildcards if service in wildcards else [*wildcards, service]

    def _add_section(self, target: str | None, path: KeyPath, section: Mapping) -> None:
        names = self._names[target]
        if "defaults" in section:
            place = section.key_places["defaults"]
            self._add(Subject(target), (*path, "defaults"), place, section["defaults"])
        for service, place, written in section.entries("services"):
            service_path = (*path, "services", service)
            self._add(Subject(target, service), service_path, place, written.without("methods"))
            methods = names.setdefault(service, {})
            for method, place, own in written.entries("methods"):
                self._add(Subject(target, service, method), (*service_path, "methods", method), place, own)
                methods[method] = None

    def _add(self, subject: Subject, path: KeyPath, place: Place, written: Mapping) -> None:
        self._by_subject.setdefault(subject, []).append(Layer(subject, path, place, written))
