"""The reference of every key, as Markdown."""

from collections.abc import Iterator

from pydantic import BaseModel

from .._policy.schema import Client, ClientSettings, PolicyFile, Server, ServerSettings
from .keys import REQUIRED, UNSET, Group, Setting, keys_of

REGENERATE = "resilience-grpc schema --markdown > docs/policy-reference.md"

_INTRODUCTION = f"""\
# Policy reference

<!-- Generated from resilience_grpc/_authoring/descriptions.py by: {REGENERATE} -->

Every key of a policy file. [Policy file](policy.md) has the rules for levels, shared state and values.
A mechanism takes its settings, `{{}}` for its defaults, or `off`, and is off until it is named.
"""
_AT_ANY_LEVEL = "Under `{side}.defaults`, a service, or a method in a service's `methods`."
_PARTS: list[tuple[str, str, type[BaseModel]]] = [
    ("File", "At the top of the file.", PolicyFile),
    ("Client", "Directly under `client`.", Client),
    ("Client settings", _AT_ANY_LEVEL.format(side="client"), ClientSettings),
    ("Server", "Directly under `server`.", Server),
    ("Server settings", _AT_ANY_LEVEL.format(side="server") + " Also under a route.", ServerSettings),
]
_HAVE_A_PART = {model for _, _, model in _PARTS}


def policy_reference() -> str:
    blocks = [_INTRODUCTION.rstrip()]
    for title, where, model in _PARTS:
        keys = keys_of(model)
        groups = [key for key in keys if isinstance(key, Group) and not _holds_levels(key)]
        blocks += [f"## {title}", where, _table([_row(key, "") for key in keys if key not in groups])]
        for group in groups:
            rows = list(_rows(group.nesting.model, f"{group.name}."))
            blocks += [f"### `{group.name}`", group.description, _table(rows)]
    return "\n\n".join(blocks) + "\n"


def _holds_levels(group: Group) -> bool:
    return group.nesting.by_name or group.nesting.model in _HAVE_A_PART


def _rows(model: type[BaseModel], prefix: str) -> Iterator[str]:
    for key in keys_of(model):
        yield _row(key, prefix)
        if isinstance(key, Group):
            yield from _rows(key.nesting.model, f"{prefix}{key.name}.")


def _row(key: Setting | Group, prefix: str) -> str:
    value, default = "section", ""
    if isinstance(key, Setting):
        value, default = (
            key.kind.label,
            key.default if key.default in (REQUIRED, UNSET) else f"`{key.default}`",
        )
    return f"| `{prefix}{key.name}` | {value} | {default} | {key.description} |"


def _table(rows: list[str]) -> str:
    return "\n".join(["| Key | Value | Default | Meaning |", "|---|---|---|---|", *rows])
