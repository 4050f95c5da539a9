"""YAML to mappings, lists and text that remember where they stood.

Scalars stay text, and the schema gives them their type. YAML's own guesses would read `010` as 8,
`1:30` as 90 and a method named `On` as true.
"""

import json
from collections.abc import Iterator
from typing import Any

import yaml

from .problems import START_OF_FILE, Place, Problems, quote

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 500_000

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_STANDARD_TAGS = frozenset(
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq", "merge")
)
_SYNTAX_HINTS = {
    "cannot start any token": " (a tab used to indent, a ``` fence, or a value that needs quotes)",
    "scanning an alias": " (put quotes around a name that starts with *)",
    "nesting depth": f" (the limit is {MAX_DEPTH} levels)",
    "tab character": " (indent with spaces)",
}


class Plain(str):
    """A scalar written without quotes. Only data that has no schema needs to know."""

    __slots__ = ()


class Mapping(dict[str, Any]):
    __slots__ = ("key_places", "places")

    def __init__(self) -> None:
        self.key_places: dict[str, Place] = {}
        self.places: dict[str, Place] = {}

    def put(self, key: str, value: Any, key_place: Place, place: Place) -> None:
        self[key] = value
        self.key_places[key] = key_place
        self.places[key] = place

    def section(self, key: str) -> "Mapping":
        """Empty if it is not written."""
        return self.get(key) or Mapping()

    def entries(self, key: str) -> list[tuple[str, Place, "Mapping"]]:
        """The sections under a key, with their names and the places of those."""
        entries = self.section(key)
        return [(name, entries.key_places[name], written) for name, written in entries.items()]

    def listed(self, key: str) -> list[tuple[Any, Place]]:
        """The items under a key, with their places. A single one may be written without its list."""
        if isinstance(value := self.get(key), Sequence):
            return list(zip(value, value.places, strict=True))
        return [] if value is None else [(value, self.places[key])]

    def without(self, *keys: str) -> "Mapping":
        """A shallow copy."""
        rest = Mapping()
        rest.update(self)
        rest.key_places, rest.places = self.key_places.copy(), self.places.copy()
        for key in keys:
            rest.pop(key, None)
        return rest


class Sequence(list[Any]):
    __slots__ = ("places",)

    def __init__(self) -> None:
        self.places: list[Place] = []


def read_yaml(source: str | bytes, problems: Problems) -> Any:
    """The file's one document, or None if it has none."""
    # Lone surrogates pass through here so that the parser can say where they are.
    data = source.encode(errors="surrogatepass") if isinstance(source, str) else source
    if len(data) > MAX_BYTES:
        raise problems.fatal(START_OF_FILE, f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return _Reader(yaml.parse(data, _Parser), problems).document()
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        hint = next((hint for sign, hint in _SYNTAX_HINTS.items() if sign in cause), "")
        if (pasted := data.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            hint += f"; line {_place_of_byte(data, pasted).line} has a no-break space in it"
        raise problems.fatal(_place(error.problem_mark, problems), f"invalid YAML: {cause}{hint}") from None
    except yaml.reader.ReaderError as error:
        place = _place_of_byte(data, error.position)
        raise problems.fatal(place, f"unreadable text ({error.reason}); save the file as UTF-8") from None


def plain_data(written: Any) -> Any:
    """With no schema to go by, an unquoted scalar that JSON would read as a number or a boolean is one."""
    if isinstance(written, dict):
        return {key: plain_data(value) for key, value in written.items()}
    if isinstance(written, list):
        return [plain_data(item) for item in written]
    if isinstance(written, Plain):
        try:
            return json.loads(written.lower())
        except ValueError:
            return str(written)
    return written


def _place_of_byte(data: bytes, offset: int) -> Place:
    return Place(data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset))


def _place(mark: Any, problems: Problems) -> Place:
    return Place(mark.line + 1, mark.column + 1, problems.file)


class _Reader:
    """Builds values from parser events, so that a limit stops the parse as soon as it is passed."""

    def __init__(self, events: Iterator[Any], problems: Problems) -> None:
        self._events = events
        self._problems = problems
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), depth=1)
                if found is None:
                    found = value
                elif value is not None:
                    self._problems.add(
                        _place(event.start_mark, self._problems), "a second YAML document; a file holds one"
                    )
        return found

    def _value(self, event: Any, depth: int) -> Any:
        place = _place(event.start_mark, self._problems)
        if depth > MAX_DEPTH:
            raise self._problems.fatal(place, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._problems.fatal(place, f"no anchor {quote(event.anchor)} ends before this alias")
            value, size = self._anchors[event.anchor]
            self._count(size, place)
            return value

        if event.tag is not None and event.tag not in _STANDARD_TAGS:
            self._problems.add(place, f"the YAML tag {quote(event.tag)} is not supported")
        values_before = self._values
        self._count(1, place)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else None if event.value in _NULLS else Plain(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(depth)
        else:
            value = self._mapping(depth)
        if event.anchor is not None:
            self._anchors[event.anchor] = (value, self._values - values_before)
        return value

    def _count(self, values: int, place: Place) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise self._problems.fatal(
                place, f"more than the limit of {MAX_VALUES:,} keys and values, with aliases expanded"
            )

    def _sequence(self, depth: int) -> Sequence:
        items = Sequence()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth + 1))
            items.places.append(_place(event.start_mark, self._problems))
        return items

    def _mapping(self, depth: int) -> Mapping:
        mapping = Mapping()
        merged: list[Mapping] = []
        while not isinstance(key_event := next(self._events), yaml.MappingEndEvent):
            key, key_place = self._value(key_event, depth + 1), _place(key_event.start_mark, self._problems)
            event = next(self._events)
            value, place = self._value(event, depth + 1), _place(event.start_mark, self._problems)
            if not isinstance(key, str):
                self._problems.add(key_place, f"a key must be text, not {quote(key)}")
            elif isinstance(key, Plain) and key[0].isspace():
                # YAML takes it for part of the key, which then lands in a section further out.
                self._problems.add(key_place, f"{quote(key)} is indented with a no-break or wide space")
            elif key == "<<":
                sources = value if isinstance(value, list) else [value]
                merged += [source for source in sources if isinstance(source, Mapping)]
                if not all(isinstance(source, Mapping) for source in sources):
                    self._problems.add(place, "'<<' merges a mapping or a list of mappings")
            elif key in mapping:
                self._problems.add(key_place, duplicate_key(key, mapping.key_places[key]))
            else:
                mapping.put(str(key), value, key_place, key_place if value is None else place)
        for source in merged:
            for key, value in source.items():
                if key not in mapping:
                    mapping.put(key, value, source.key_places[key], source.places[key])
        return mapping


def duplicate_key(key: str, first: Place) -> str:
    return f"duplicate key {quote(key)}; it is also on line {first.line}"
