"""The policy files that a scenario names."""

import difflib
from collections.abc import Collection, Iterator
from pathlib import Path

from ..._policy.loader import Policy, load_text, read_file
from ..._policy.problems import Place, PolicyError, Problem, Problems, quote
from ..._policy.yaml_reader import Mapping
from .model import Method, Service

_NEARLY_THE_SAME = 0.85


class PolicyFiles:
    """Loads each once. A faulty one is kept in `mistakes`, and the empty policy stands in for it."""

    def __init__(self, folder: Path, problems: Problems) -> None:
        self.empty = load_text("version: 1")
        self.loaded: dict[Path, Policy] = {}
        self.mistakes: list[Problem] = []
        self._folder, self._problems = folder, problems

    def named_in(self, written: Mapping, otherwise: Policy) -> Policy:
        if "policy" not in written:
            return otherwise
        path = self._folder / written["policy"].strip()
        if path not in self.loaded:
            self.loaded[path] = self._load(path, written.places["policy"])
        return self.loaded[path]

    def _load(self, path: Path, place: Place) -> Policy:
        try:
            source = read_file(path)
        except PolicyError as error:
            cause = error.problems[0].message
            self._problems.add(place, f"policy {quote(path.name)}: {cause}; looked in {path.parent}")
            return self.empty
        try:
            return load_text(source, str(path))
        except PolicyError as error:
            self.mistakes += error.problems
            return self.empty

    def near_misses(
        self, services: dict[str, Service], methods: dict[str, Method]
    ) -> Iterator[tuple[Place, str]]:
        """A name spelt differently in the two files would silently get the policy's defaults."""
        for path, policy in self.loaded.items():
            sides = policy.client, policy.server
            named = {name for side in sides for name in side.services}
            for service in services.values():
                if meant := _meant(service.name, named, services):
                    yield service.place, f"{path.name} has settings for {meant}, and none for {service.name}"
            for method in methods.values():
                prefix = f"{method.service}/"
                named = {name for side in sides for owner, name in side.methods if owner == method.service}
                own = {name.removeprefix(prefix) for name in methods if name.startswith(prefix)}
                if meant := _meant(method.name.removeprefix(prefix), named, own):
                    yield (
                        method.place,
                        f"{path.name} has settings for {prefix}{meant}, and none for {method.name}",
                    )


def _meant(name: str, in_policy: set[str], in_scenario: Collection[str]) -> str | None:
    if name in in_policy:
        return None
    # Without the package, which makes any two services look alike and is easily left out.
    unused = {_bare(each): each for each in sorted(in_policy) if each not in in_scenario}
    matches = difflib.get_close_matches(_bare(name), unused, n=1, cutoff=_NEARLY_THE_SAME)
    return unused[matches[0]] if matches else None


def _bare(name: str) -> str:
    return name.rpartition(".")[2].lower()
