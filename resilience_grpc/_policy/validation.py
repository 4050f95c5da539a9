"""Checks a document against a schema, and keeps what is sound so that later checks can still run."""

import functools
import typing
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from .problems import START_OF_FILE, KeyPath, Place, Problems, nearest, quote, suggestion
from .values import is_on
from .yaml_reader import Mapping, Sequence, duplicate_key

_EXPECTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "frozen_set_type": "a list",
    "tuple_type": "a list",
}


class Nesting(NamedTuple):
    model: type[BaseModel]
    by_name: bool  # The keys are the user's names, and each value is a `model`.
    optional: bool


class Document:
    """`data` has only known keys with valid values. `faulty` has the paths of those that were dropped."""

    def __init__(self, root: Mapping, model: type[BaseModel], problems: Problems) -> None:
        self._problems = problems
        self.faulty: set[KeyPath] = set()
        self.data = self._known_keys(root, model, ())
        try:
            model.model_validate(self.data)
        except ValidationError as error:
            self._drop_invalid_values(error)

    def _known_keys(self, written: Mapping, model: type[BaseModel], path: KeyPath) -> Mapping:
        known = Mapping()
        fields = fields_of(model)
        for spelling, value in written.items():
            key, key_place = spelling.strip().lower(), written.key_places[spelling]
            if not path and key.startswith("x-"):
                continue  # A home for anchors.
            if key not in fields:
                self._problems.add(key_place, f"unknown key {quote(spelling)}; {self._advice(key, model)}")
                if (meant := nearest(key, fields)) and meant not in written:
                    self.faulty.add((*path, meant))
            elif key in known:
                self._problems.add(key_place, duplicate_key(spelling, known.key_places[key]))
            else:
                if nesting := fields[key]:
                    value = self._nested(value, nesting, (*path, key))
                known.put(key, value, key_place, written.places[spelling])
        return known

    def _nested(self, value: Any, nesting: Nesting, path: KeyPath) -> Any:
        # A section whose lines are all commented out is empty. A mechanism left so could mean on or off.
        if is_on(value) if nesting.optional else value is None:
            return Mapping()
        if not isinstance(value, Mapping):
            return value
        if not nesting.by_name:
            return self._known_keys(value, nesting.model, path)
        entries = Mapping()
        for name, entry in value.items():
            checked = self._nested(entry, nesting._replace(by_name=False), (*path, name))
            entries.put(name, checked, value.key_places[name], value.places[name])
        return entries

    def _advice(self, key: str, model: type[BaseModel]) -> str:
        fields = fields_of(model)
        for name, nesting in fields.items():
            if (
                nesting
                and not nesting.by_name
                and key in fields_of(nesting.model)
                and not nearest(key, fields)
            ):
                return f"did you mean to put it under {name!r}?"
        return suggestion(key, fields)

    def _drop_invalid_values(self, error: ValidationError) -> None:
        doomed = []
        for detail in error.errors(include_url=False):
            parent, path, place = self._locate(detail["loc"])
            if detail["type"] in _EXPECTED:
                cause = f"expected {_EXPECTED[detail['type']]}, not {quote(detail['input'])}"
            else:
                cause = detail["msg"].removeprefix("Value error, ")
            key = str(path[-1])
            self._problems.add(place, f"{key if key.isidentifier() else quote(key)}: {cause}")
            self.faulty.add(path)
            doomed.append((parent, key))
        for parent, key in doomed:
            parent.pop(key, None)

    def _locate(self, location: KeyPath) -> tuple[Mapping, KeyPath, Place]:
        """The innermost mapping on the way to a value, the path to its key, and the value's place."""
        parent, place = self.data, START_OF_FILE
        path: KeyPath = ()
        value: Any = self.data
        for step in location:
            if isinstance(value, Mapping) and isinstance(step, str) and step in value:
                parent, path, place, value = value, (*path, step), value.places[step], value[step]
            elif isinstance(value, Sequence) and isinstance(step, int):
                place = value.places[step]
                break
        return parent, path, place


@functools.cache
def fields_of(model: type[BaseModel]) -> dict[str, Nesting | None]:
    """By the keys that a file writes."""
    return {field.alias or name: _nesting(field.annotation) for name, field in model.model_fields.items()}


def _nesting(annotation: Any) -> Nesting | None:
    arguments = typing.get_args(annotation)
    for candidate in (annotation, *arguments):
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            return Nesting(candidate, typing.get_origin(annotation) is dict, type(None) in arguments)
    return None
