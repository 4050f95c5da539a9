"""The reference of every key, as Markdown."""

from collections.abc import Iterable, Iterator

from pydantic import BaseModel

from .._policy.kinds import UNSET
from .._policy.schema import REQUIRED, Client, ClientSettings, PolicyFile, Server, ServerSettings, Target
from .._policy.validation import Nesting
from .keys import Key, keys_of

REGENERATE = "resilience-grpc schema --markdown > docs/policy-reference.md"

_INTRODUCTION = f"""\
# Policy reference

<!-- Generated from resilience_grpc/_policy/schema.py by: {REGENERATE} -->

This page lists every key of a policy file. [Policy file](policy.md) explains how levels, targets and overlays
combine, and how values are written. A mechanism such as `retry` is off until you name it, unless its
description says otherwise. Give it its settings, `{{}}` for its defaults, or `off`. A key that several
sections share is described once. Later ones list it under "As above", with its default there.
"""
_AT_ANY_LEVEL = "These keys go under `{side}.defaults`, a service, or a method in a service's `methods`."
_PARTS: list[tuple[str, str, type[BaseModel]]] = [
    ("File", "These keys go at the top of the file.", PolicyFile),
    ("Client", "These keys go directly under `client`.", Client),
    ("Target", "These keys go under a name in `client.targets`.", Target),
    (
        "Client settings",
        _AT_ANY_LEVEL.format(side="client") + " The same goes within a target.",
        ClientSettings,
    ),
    ("Server", "These keys go directly under `server`.", Server),
    ("Server settings", _AT_ANY_LEVEL.format(side="server") + " They also go under a route.", ServerSettings),
]
_HAVE_A_PART = {model for _, _, model in _PARTS}


def policy_reference() -> str:
    blocks, described = [_INTRODUCTION.rstrip()], set[tuple[str, str]]()
    for title, where, model in _PARTS:
        keys = keys_of(model)
        groups = [key for key in keys if key.nesting and not _holds_levels(key.nesting)]
        groups = [] if model is Target else groups  # Its `replicas` are the client's.
        blocks += [f"## {title}", where, *_table([("", key) for key in keys if key not in groups], described)]
        for group in groups:
            inner = _keys_within(group, "")
            blocks += [f"### `{group.name}`", group.description, *_table(inner, described)]
    return "\n\n".join(blocks) + "\n"


def _holds_levels(nesting: Nesting) -> bool:
    return nesting.by_name or nesting.model in _HAVE_A_PART


def _keys_within(group: Key, prefix: str) -> Iterator[tuple[str, Key]]:
    prefix += f"{group.name}."
    for key in keys_of(group.nesting.model) if group.nesting else ():
        yield prefix, key
        yield from _keys_within(key, prefix)


def _table(keys: Iterable[tuple[str, Key]], described: set[tuple[str, str]]) -> Iterator[str]:
    """A key that means what it does in an earlier table is only named."""
    rows, repeats = [], []
    for prefix, key in keys:
        value, default = "section", ""
        if not key.nesting:
            value = key.kind.label
            default = key.default if key.default in (REQUIRED, UNSET) else f"`{key.default}`"
        if (key.name, key.description) in described:
            repeats.append(f"`{prefix}{key.name}`" + (default and f" ({default})"))
        else:
            described.add((key.name, key.description))
            rows.append(f"| `{prefix}{key.name}` | {value} | {default} | {key.description} |")
    if rows:
        yield "\n".join(["| Key | Value | Default | Meaning |", "|---|---|---|---|", *rows])
    if repeats:
        yield f"As above: {', '.join(repeats)}."
