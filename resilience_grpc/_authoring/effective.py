"""The value that each key has for a method, and the line that gave it."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from .._policy.levels import RIVALS, Level, place_in
from .._policy.loader import LEVELS, Policy
from .._policy.problems import Place
from .._policy.values import is_off
from .._policy.yaml_reader import Mapping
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
    values = _values(settings, level.merged)
    for value in _with_modes(values, policy, level.merged, policy.written.section(side)):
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
    written = policy.written.section(side)
    return _with_modes(_values(getattr(policy.file, side), written, leaving_out=LEVELS), policy, written)


def target_values(policy: Policy, name: str) -> Iterator[Value]:
    """The keys of a target that are not levels."""
    target, written = policy.targets[name], policy.written["client"]["targets"][name]
    values = _values(target, written, leaving_out=LEVELS if target.addresses else (*LEVELS, "addresses"))
    yield from sorted(values, key=lambda value: value.key != "addresses")


def _values(
    settings: BaseModel, written: Any, leaving_out: Collection[str] = (), prefix: str = ""
) -> Iterator[Value]:
    for key in keys_of(type(settings)):
        name, value = prefix + key.name, getattr(settings, key.attribute)
        if name in leaving_out:
            continue
        if key.nesting and value is not None:
            yield from _values(value, written, prefix=f"{name}.")
        else:
            yield Value(name, OFF if key.nesting else key.show(value), place_in(written, name))


def _written_at(level: Level[Any], key: str) -> Place | None:
    return place_in(next(level.writers_of(key)).written, key)


def _replaced(level: Level[Any], value: Value) -> Value:
    rival = RIVALS[value.key]
    # The rival may since have been turned off itself.
    writer = next(layer for layer in level.writers_of(rival) if not is_off(layer.written[rival]))
    return value._replace(place=place_in(writer.written, rival), remark=f"replaced by {rival}")


def _with_modes(values: Iterator[Value], policy: Policy, *sections: Mapping) -> Iterator[Value]:
    """A `mode` that is not set is that of the first section that sets one, or else the file's."""
    nearest = next((each for each in sections if "mode" in each), policy.written)
    for value in values:
        if value.key.rpartition(".")[2] == "mode" and value.place is None:
            yield Value(value.key, nearest.get("mode", "enforce").strip().lower(), place_in(nearest, "mode"))
        else:
            yield value
