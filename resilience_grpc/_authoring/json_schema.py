"""The JSON Schema of a policy file.

It accepts whatever the loader accepts, so an editor never marks a good file. What it cannot express, such
as a rule between two keys or the range of a quoted number, is left to `check`.
"""

from pydantic import BaseModel

from .._policy.http_routes import ROUTE_PATTERN
from .._policy.loader import METHOD_NAME, SERVICE_NAME, WILDCARD
from .._policy.schema import PolicyFile
from .keys import REQUIRED, UNSET, Group, Setting, keys_of
from .kinds import DEFINITIONS, OFF, ON, Schema, any_case, either, reference_to, whole

_NAMES = {
    "services": f"(?:{SERVICE_NAME.pattern}|{WILDCARD.pattern})",
    "methods": METHOD_NAME.pattern,
    "routes": ROUTE_PATTERN.pattern,
    "targets": r"(?!<<$)[\s\S]*",
}
# A parser of YAML 1.2 leaves merge keys as they are.
_MERGE_KEY = {"^<<$": {"type": ["object", "array"]}}


def policy_schema() -> Schema:
    definitions = dict(DEFINITIONS)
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


def _section(model: type[BaseModel], pointer: str, definitions: dict[str, Schema]) -> Schema:
    keys = keys_of(model)
    other_spellings = {
        f"^(?!{key.name}$){whole(any_case(key.name))[1:]}": {"$ref": f"{pointer}/properties/{key.name}"}
        for key in keys
    }
    return {
        "properties": {
            key.name: _group(key, definitions) if isinstance(key, Group) else _setting(key) for key in keys
        },
        "patternProperties": other_spellings | _MERGE_KEY,
        "additionalProperties": False,
    }


def _setting(setting: Setting) -> Schema:
    default = {REQUIRED: " Required.", UNSET: ""}.get(setting.default, f" Default: {setting.default}.")
    # Draft 7 ignores whatever stands beside a $ref.
    schema = {"allOf": [setting.kind.schema]} if "$ref" in setting.kind.schema else setting.kind.schema
    return {"description": setting.description + default, **schema}


def _group(group: Group, definitions: dict[str, Schema]) -> Schema:
    model, by_name, is_mechanism = group.nesting
    section = reference_to(model.__name__)
    if model.__name__ not in definitions:
        definitions[model.__name__] = _section(model, section["$ref"], definitions)
    # The keys stay outside any anyOf, so that a misspelt one is reported as itself.
    schema: Schema
    if is_mechanism:
        schema = {"allOf": [section, either({"type": "object"}, OFF, ON)]}
    else:
        schema = {"type": ["object", "null"], "allOf": [section]}
    if by_name:
        schema = {
            "type": ["object", "null"],
            "patternProperties": {f"^{_NAMES[group.name]}$": schema} | _MERGE_KEY,
            "additionalProperties": False,
        }
    return {"description": group.description, **schema}
