"""The keys of a section, read from the classes that the loader validates with."""

import ast
import functools
import inspect
import itertools
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from .._policy import schema
from .._policy.kinds import Kind
from .._policy.schema import REQUIRED
from .._policy.validation import Nesting, fields_of


class Key(NamedTuple):
    name: str  # As a file writes it.
    nesting: Nesting | None  # Of a key that holds further keys. The others have a kind and a default.
    model: type[BaseModel]
    attribute: str
    field: FieldInfo

    @property
    def description(self) -> str:
        own = (_docstrings().get((owner.__name__, self.attribute)) for owner in self.model.__mro__)
        if text := next(filter(None, own), self.field.description):
            return text
        raise LookupError(f"{self.model.__name__}.{self.attribute} needs a description")

    @property
    def kind(self) -> Kind[Any]:
        return next(each for each in self.field.metadata if isinstance(each, Kind))

    @property
    def default(self) -> str:
        """As it would be written, or REQUIRED or UNSET."""
        return REQUIRED if REQUIRED in self.field.metadata else self.show(self.field.default)

    def show(self, value: Any) -> str:
        return self.kind.absent if value is None else self.kind.show(value)


@functools.cache
def keys_of(model: type[BaseModel]) -> list[Key]:
    pairs = zip(fields_of(model).items(), model.model_fields.items(), strict=True)
    return [Key(name, nesting, model, attribute, field) for (name, nesting), (attribute, field) in pairs]


@functools.cache
def _docstrings() -> dict[tuple[str, str], str]:
    """By class and attribute. pydantic can read them too, but would do so in every program's start-up."""
    module, found = ast.parse(inspect.getsource(schema)), {}
    for section in (each for each in module.body if isinstance(each, ast.ClassDef)):
        for pair in itertools.pairwise(section.body):
            match pair:
                case ast.AnnAssign(ast.Name(attribute)), ast.Expr(ast.Constant(str(text))):
                    found[section.name, attribute] = " ".join(text.split())
    return found
