"""The value that each key has for a method, and the line that gave it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from .._policy.levels import RIVALS, Level, place_in
from .._policy.loader import Policy
from .._policy.problems import Place
from .._policy.values import is_off
from .keys import keys_of

OFF = "off"


class Value(NamedTuple):
    key: str  # Dotted.
    text: str
    place: Place | None  # None for a default.
    remark: str = ""


def level_values(policy: Policy, level: Level[Any]) -> Iterator[Value]:
    # Places come from the merged level: one further out may write a key in vain, under `off` or a rival.
    side, settings = str(level.path[0]), level.settings
    mode = (
        Value("mode", settings.mode, place_in(level.merged, "mode"))
        if settings.mode
        else _side_mode(policy, side)
    )
    values = (Value(key, text, place_in(level.merged, key)) for key, text in _flatten(settings))
    for value in _with_modes(values, mode):
        section = value.key.partition(".")[0]
        if section == "retry_budget" and not (settings.retry or settings.hedge):
            continue
        if value.key in RIVALS and value.place is None and level.origin_of(value.key):
            yield _replaced(level, value)
        elif value.key == "idempotent" and settings.read_only:
            yield value._replace(place=place_in(level.merged, "read_only"), remark="implied by read_only")
        elif value.key == "read_only" and value.place and value.place != _written_at(level, value.key):
            yield value._replace(remark="turned off by 'idempotent: false'")
        elif value.key == "trust_priority" and value.place is None:
            yield next(each for each in side_values(policy, side) if each.key == value.key)
        else:
            yield value


def side_values(policy: Policy, side: str) -> Iterator[Value]:
    """The keys directly under `client` or `server`."""
    flat = _flatten(getattr(policy.file, side), leaving_out=("defaults", "services", "routes", "targets"))
    values = (Value(key, text, place_in(policy.written, f"{side}.{key}")) for key, text in flat)
    return _with_modes(values, _side_mode(policy, side))


def target_values(policy: Policy, name: str) -> Iterator[Value]:
    """The keys of a target that are not levels."""
    target = policy.targets[name]
    if target.addresses:
        yield Value("addresses", f"[{', '.join(sorted(target.addresses))}]", target.addresses_place)
    for key, text in _flatten(target.replicas):
        yield Value(f"replicas.{key}", text, place_in(target.written_replicas, key))


def _flatten(settings: BaseModel, leaving_out: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    for key in keys_of(type(settings)):
        value = getattr(settings, key.attribute)
        if key.name in leaving_out:
            continue
        if not key.nesting:
            yield key.name, key.show(value)
        elif value is None:
            yield key.name, OFF
        else:
            yield from ((f"{key.name}.{inner}", text) for inner, text in _flatten(value))


def _written_at(level: Level[Any], key: str) -> Place | None:
    return place_in(next(level.writers_of(key)).written, key)


def _replaced(level: Level[Any], value: Value) -> Value:
    rival = RIVALS[value.key]
    # The rival may since have been turned off itself.
    writer = next(layer for layer in level.writers_of(rival) if not is_off(layer.written[rival]))
    return value._replace(place=place_in(writer.written, rival), remark=f"replaced by {rival}")


def _side_mode(policy: Policy, side: str) -> Value:
    if mode := getattr(policy.file, side).mode:
        return Value("mode", mode, place_in(policy.written, f"{side}.mode"))
    return Value("mode", policy.file.mode or "enforce", place_in(policy.written, "mode"))


def _with_modes(values: Iterator[Value], otherwise: Value) -> Iterator[Value]:
    for value in values:
        is_unset_mode = value.key.rpartition(".")[2] == "mode" and value.place is None
        yield otherwise._replace(key=value.key) if is_unset_mode else value
