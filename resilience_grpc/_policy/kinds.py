"""A kind of value: how it is read, what it is called, its JSON Schema, and how it is written back.

The schemas describe a value as an editor's YAML parser presents it, so `off` may be text or false, and a
number may be quoted. Their patterns keep to what both Python and JavaScript understand.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_origin

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

T = TypeVar("T")
Schema = dict[str, Any]
UNSET = "unset"


@dataclass(frozen=True, eq=False)
class Kind(Generic[T]):
    """Calling it parses a value. In `Annotated`, it parses that field."""

    parse: Callable[[object], T]
    label: str
    schema: Schema
    show: Callable[[Any], str]
    absent: str = UNSET  # How None is shown.

    def __call__(self, value: object) -> T:
        return self.parse(value)

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        if get_origin(source) is frozenset:  # pydantic then parses the items, and says which one is wrong.
            return core_schema.no_info_before_validator_function(self.parse, handler(source))
        return core_schema.no_info_plain_validator_function(self.parse)


def kind(
    label: str, schema: Schema, show: Callable[[Any], str] = str
) -> Callable[[Callable[[object], T]], Kind[T]]:
    """Decorates the function that parses a value, or raises ValueError."""
    return lambda parse: Kind(parse, label, schema, show)


def any_case(word: str) -> str:
    return "".join(
        f"[{letter}{letter.upper()}]" if letter.isalpha() else re.escape(letter) for letter in word
    )


def any_word(words: Iterable[str]) -> str:
    return "|".join(map(any_case, sorted(words)))


def whole(pattern: str) -> str:
    return rf"^\s*(?:{pattern})\s*$"


def matching(pattern: str) -> Schema:
    return {"type": "string", "pattern": whole(pattern)}


def either(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def one_word(offered: list[Any], words: Iterable[str]) -> Schema:
    """The enum is what an editor offers, and the pattern is everything that is accepted."""
    return either({"enum": offered}, matching(any_word(words)))


def reference_to(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
