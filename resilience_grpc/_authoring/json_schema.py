"""The JSON Schema of a policy file.

It accepts whatever the loader accepts, so an editor never marks a good file. What it cannot express, such
as a rule between two keys or the range of a quoted number, is left to `check`.
"""

from collections.abc import Iterable

from pydantic import BaseModel

from .._policy import values
from .._policy.http_routes import ROUTE_PATTERN
from .._policy.kinds import UNSET, Schema, any_case, any_word, either, matching, one_word, reference_to, whole
from .._policy.loader import METHOD_NAME, SERVICE_NAME, WILDCARD
from .._policy.schema import REQUIRED, PolicyFile
from .._policy.validation import Nesting
from .keys import Key, keys_of

_NAMES = {
    "services": f"(?:{SERVICE_NAME.pattern}|{WILDCARD.pattern})",
    "methods": METHOD_NAME.pattern,
    "routes": ROUTE_PATTERN.pattern,
    "targets": r"(?!<<$)[\s\S]*",
}
# A parser of YAML 1.2 leaves merge keys as they are.
_MERGE_KEY = {"^<<$": {"type": ["object", "array"]}}


def policy_schema() -> Schema:
    codes = (_code_spelling(word) for word, code in values.CODES.items() if code.name in values.ERRORS)
    definitions = {
        "off": one_word(["off", False], values.OFF_WORDS),
        "on": one_word([True], values.ON_WORDS),
        "duration": _amounts(values.SECONDS_IN) | {"examples": ["250ms", "1.5s", "1m30s"]},
        "size": _amounts(values.BYTES_IN) | {"examples": ["256KiB", "4MB"]},
        "code": either(
            {"enum": values.ERRORS},
            {"type": "integer", "minimum": 1, "maximum": len(values.ERRORS)},
            matching("|".join(codes)),
        ),
    }
    root = _section(PolicyFile, "#", definitions)
    root["patternProperties"][r"^\s*[xX]-"] = {"description": "Ignored: a place for anchors."}
    names_no_version = {"propertyNames": {"not": {"pattern": whole(f"{any_case('version')}|<<")}}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "resilience-grpc policy",
        **root,
        "type": "object",
        **either({"required": ["version"]}, {"not": names_no_version}),
        "definitions": definitions,
    }


def _amounts(units: Iterable[str]) -> Schema:
    return matching(rf"(?:{values.NUMBER}\s*(?:{any_word(units)})\s*)+")


def _code_spelling(word: str) -> str:
    return r"[\s_-]?".join(map(any_case, word)) if word.isalpha() else word


def _section(model: type[BaseModel], pointer: str, definitions: dict[str, Schema]) -> Schema:
    keys = keys_of(model)
    other_spellings = {
        f"^(?!{key.name}$){whole(any_case(key.name))[1:]}": {"$ref": f"{pointer}/properties/{key.name}"}
        for key in keys
    }
    return {
        "properties": {
            key.name: _group(key, key.nesting, definitions) if key.nesting else _setting(key) for key in keys
        },
        "patternProperties": other_spellings | _MERGE_KEY,
        "additionalProperties": False,
    }


def _setting(setting: Key) -> Schema:
    default = {REQUIRED: " Required.", UNSET: ""}.get(setting.default, f" Default: {setting.default}.")
    # Draft 7 ignores whatever stands beside a $ref.
    schema = {"allOf": [setting.kind.schema]} if "$ref" in setting.kind.schema else setting.kind.schema
    return {"description": setting.description + default, **schema}


def _group(group: Key, nesting: Nesting, definitions: dict[str, Schema]) -> Schema:
    model, by_name, is_mechanism = nesting
    section = reference_to(model.__name__)
    if model.__name__ not in definitions:
        definitions[model.__name__] = _section(model, section["$ref"], definitions)
    # The keys stay outside any anyOf, so that a misspelt one is reported as itself.
    schema: Schema
    if is_mechanism:
        schema = {"allOf": [section, either({"type": "object"}, values.OFF, values.ON)]}
    else:
        schema = {"type": ["object", "null"], "allOf": [section]}
    if by_name:
        schema = {
            "type": ["object", "null"],
            "patternProperties": {f"^{_NAMES[group.name]}$": schema} | _MERGE_KEY,
            "additionalProperties": False,
        }
    return {"description": group.description, **schema}
