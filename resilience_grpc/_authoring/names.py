"""Names of services and methods in a policy, and in messages about it."""

from collections.abc import Collection
from typing import Any

from .._policy.levels import Level
from .._policy.problems import nearest


def names_commands(level: Level[Any]) -> bool:
    """Whether the name is a command's and not gRPC's. `isolation` under `defaults` says nothing of it."""
    return bool(getattr(level.settings, "isolation", None)) and level.is_set_by_name("isolation")


def suggest(name: str, known: Collection[str]) -> str:
    """The end of a message, which is empty if nothing is near."""
    match = nearest(name, known)
    return f"; did you mean {match!r}?" if match else ""


def suggest_service(name: str, known: Collection[str]) -> str:
    # The usual mistake is a missing or wrong package, which can be most of the name.
    bare = name.rpartition(".")[2].lower()
    namesakes = [service for service in known if service.rpartition(".")[2].lower() == bare]
    if namesakes:
        return suggest(name, namesakes) or f"; did you mean {namesakes[0]!r}?"
    return suggest(name, known)
