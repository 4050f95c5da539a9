"""The keys of a section, read from the classes that the loader validates with."""

import functools
import typing
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pydantic import BaseModel, PlainValidator
from pydantic.fields import FieldInfo

from .._policy.validation import Nesting, fields_of
from .descriptions import describe
from .kinds import Kind, kind_of, list_of

REQUIRED = "required"
UNSET = "unset"


class Setting(NamedTuple):
    name: str
    description: str
    kind: Kind
    default: str  # As it would be written, or REQUIRED or UNSET.

    def show(self, value: Any) -> str:
        return UNSET if value is None and self.default == UNSET else self.kind.show(value)


class Group(NamedTuple):
    name: str
    description: str
    nesting: Nesting


@functools.cache
def keys_of(model: type[BaseModel]) -> tuple[Setting | Group, ...]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    return tuple(
        Group(name, describe(model, name), nesting)
        if nesting
        else _setting(name, describe(model, name), fields[name])
        for name, nesting in fields_of(model).items()
    )


def value_of(section: BaseModel, key: str) -> Any:
    fields = type(section).model_fields
    return getattr(section, next((name for name, field in fields.items() if field.alias == key), key))


def _setting(name: str, description: str, field: FieldInfo) -> Setting:
    if typing.get_origin(field.annotation) is frozenset:
        [item] = typing.get_args(field.annotation)
        kind = list_of(kind_of(_parser(item.__metadata__)))
        return Setting(name, description, kind, kind.show(field.default))
    parse = _parser(field.metadata)
    kind = kind_of(parse)
    # A default that could not be written in a file only stands for the key's absence.
    if field.default is None:
        default = "off" if _reads_as(parse, "off", None) else UNSET
    else:
        default = kind.show(field.default)
        default = default if _reads_as(parse, default, field.default) else REQUIRED
    return Setting(name, description, kind, default)


def _parser(metadata: Iterable[Any]) -> Any:
    return next(each.func for each in metadata if isinstance(each, PlainValidator))


def _reads_as(parse: Callable[[object], Any], text: str, value: Any) -> bool:
    try:
        return bool(parse(text) == value)
    except ValueError:
        return False
