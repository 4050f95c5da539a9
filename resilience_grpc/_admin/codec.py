"""Snapshots as messages, and back. The sender may be any release, so no value may break a reader.

An attribute travels in the field of the same name, which may end in its unit.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

from .._mechanisms.histogram import BINS, Histogram
from .._telemetry.snapshot import MethodSnapshot, ReplicaSnapshot, Snapshot
from .errors import AdminError
from .messages import SnapshotPart, Words
from .reading import Reading

PART_BYTES = 256 * 1024
MAX_TEXT = 2000
MAX_METHODS = 100_000
MAX_SNAPSHOT_BYTES = 128 * 1024 * 1024
_LONGEST_LIST = 500  # Within a message, which must fit in a part.
_LARGEST_FIGURE = 1e15

_Convert = Callable[[Any], Any]


class _Field(NamedTuple):
    name: str
    is_optional: bool
    encode: _Convert
    decode: _Convert


def encode_lists(snapshot: Snapshot) -> list[bytes]:
    """Every part of a snapshot but the last."""
    parts, part, size = [], SnapshotPart(), 0
    for entry in snapshot.methods + snapshot.replicas:
        entries = part.methods if isinstance(entry, MethodSnapshot) else part.replicas
        size += entries.add(**_encoded(entry)).ByteSize()
        if size >= PART_BYTES:
            parts.append(part.SerializeToString())
            part, size = SnapshotPart(), 0
    return [*parts, part.SerializeToString()] if part.methods or part.replicas else parts


def encode_process(reading: Reading) -> bytes:
    """The last part of a snapshot."""
    process = _encoded(reading) | _encoded(reading.snapshot) | {"interval_ms": round(reading.interval * 1000)}
    return bytes(SnapshotPart(process=process).SerializeToString())


def decode(parts: Iterable[Any]) -> Iterator[Reading]:
    methods: list[MethodSnapshot] = []
    replicas: list[ReplicaSnapshot] = []
    size = 0
    for part in parts:
        size += part.ByteSize()
        entries = len(methods) + len(part.methods) + len(replicas) + len(part.replicas)
        if size > MAX_SNAPSHOT_BYTES or entries > MAX_METHODS:
            raise AdminError(
                f"its snapshot is over {MAX_METHODS:,} methods and replicas or {MAX_SNAPSHOT_BYTES >> 20} MiB"
            )
        methods += (_record(MethodSnapshot, each) for each in part.methods)
        replicas += (_record(ReplicaSnapshot, each) for each in part.replicas)
        if part.HasField("process"):
            snapshot = _record(Snapshot, part.process, methods=tuple(methods), replicas=tuple(replicas))
            yield _record(Reading, part.process, snapshot=snapshot, interval=part.process.interval_ms / 1000)
            methods, replicas, size = [], [], 0


def sendable(text: str | None) -> str | None:
    """A path may hold a lone surrogate, which protobuf refuses, and one name must not spoil a snapshot."""
    return text and text[:MAX_TEXT].encode(errors="backslashreplace").decode()


def _encoded(record: object) -> dict[str, Any]:
    return {
        field.name: field.encode(value)
        for attribute, field in FIELDS[type(record)].items()
        if (value := getattr(record, attribute)) is not None
    }


def _record(kind: Any, message: Any, **values: Any) -> Any:
    for attribute, (name, is_optional, _, decode) in FIELDS[kind].items():
        is_absent = is_optional and not message.HasField(name)
        values[attribute] = None if is_absent else decode(getattr(message, name))
    return kind(**values)


def _finite(value: float) -> float:
    return value if abs(value) < _LARGEST_FIGURE else 0.0  # NaN fails the comparison too.


def _histogram(message: Any) -> Histogram:
    bins: Counter[int] = Counter()
    for index, count in message.bins.items():
        bins[min(index, BINS - 1)] += count
    return Histogram(dict(bins), _finite(message.total_seconds))


def _converters(kind: Any, field: Any) -> tuple[_Convert, _Convert]:
    """To a field's value and back, for an attribute of this type."""
    if field.enum_type:
        words = Words(field.enum_type)
        return words.number, words.word
    if get_origin(kind) is tuple:
        encode, decode = _converters(get_args(kind)[0], field)
        return lambda items: list(map(encode, items[:_LONGEST_LIST])), lambda items: tuple(map(decode, items))
    if get_origin(kind) is dict:
        encode, _ = _converters(get_args(kind)[1], field)
        return lambda table: {sendable(key): encode(value) for key, value in table.items()}, dict
    if kind is Histogram:
        return lambda latency: {"bins": latency.bins, "total_seconds": latency.total_seconds}, _histogram
    if dataclasses.is_dataclass(kind):
        _match(kind, field)
        return _encoded, partial(_record, kind)
    return sendable if kind is str else kind, _finite if kind is float else kind


def _match(record: Any, carrier: Any) -> None:
    sent, FIELDS[record] = carrier.message_type.fields_by_name, {}
    for each in dataclasses.fields(record):
        name = "id" if each.name == "process_id" else each.name
        if field := sent.get(name) or sent.get(f"{name}_seconds"):
            is_optional = NoneType in get_args(each.type)
            kind = get_args(each.type)[0] if is_optional else each.type
            FIELDS[record][each.name] = _Field(field.name, is_optional, *_converters(kind, field))


FIELDS: dict[type, dict[str, _Field]] = {}  # By record and attribute.
_PARTS = {Reading: "process", Snapshot: "process", MethodSnapshot: "methods", ReplicaSnapshot: "replicas"}
for _kind, _name in _PARTS.items():
    _match(_kind, SnapshotPart.DESCRIPTOR.fields_by_name[_name])
