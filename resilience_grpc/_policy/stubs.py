"""A fallback's `response`, from the text of a policy to a message or to plain data."""

import base64
from typing import Any

from google.protobuf import (
    any_pb2,
    duration_pb2,
    empty_pb2,
    field_mask_pb2,
    json_format,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)
from google.protobuf.message import Message

from . import values
from .yaml_reader import Plain, plain_data

_ANY, _EMPTY, _STRUCT = "google.protobuf.Any", "google.protobuf.Empty", "google.protobuf.Struct"
_SCHEMALESS = frozenset(f"google.protobuf.{name}" for name in ("ListValue", "Struct", "Value"))
_WRAPPERS = wrappers_pb2.DESCRIPTOR.name
_WELL_KNOWN = {
    descriptor.full_name: descriptor
    for module in (any_pb2, duration_pb2, empty_pb2, field_mask_pb2, struct_pb2, timestamp_pb2, wrappers_pb2)
    for descriptor in module.DESCRIPTOR.message_types_by_name.values()
}
# Proto JSON writes these as one string, and its parser refuses their fields.
_STRINGS: dict[str, Any] = {
    kind.DESCRIPTOR.full_name: kind
    for kind in (duration_pb2.Duration, field_mask_pb2.FieldMask, timestamp_pb2.Timestamp)
}
_CONTENTS: dict[str, tuple[type, ...]] = {
    "bool_value": (bool,),
    "fields": (dict,),
    "list_value": (list,),
    "number_value": (int, float),
    "string_value": (str,),
    "struct_value": (dict,),
    "values": (list,),
}


class _Types:
    """What an Any may hold: a type from the response's own pool, or a well-known one that it lacks."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool

    def FindMessageTypeByName(self, name: str) -> Any:  # Named as json_format calls it.
        try:
            return self._pool.FindMessageTypeByName(name)
        except KeyError:
            return _WELL_KNOWN[name]


def fill_stub(message: Message, written: dict[str, Any]) -> Message:
    """Raises ValueError, which names the field, if the data does not fit."""
    if not written:
        return message
    descriptor: Any = message.DESCRIPTOR
    types: Any = _Types(descriptor.file.pool)
    try:
        if (spelt_out := _from_own_fields(written, descriptor.full_name)) is not None:
            message.MergeFromString(spelt_out.SerializeToString())
        else:
            json_format.ParseDict(_typed_whole(written, descriptor, types), message, descriptor_pool=types)
    # protobuf's parser lets the last two escape when a well-known type is given the wrong kind of value.
    except (json_format.ParseError, ValueError, OverflowError, TypeError, AttributeError) as error:
        raise ValueError(" ".join(str(error).split())) from None
    return message


def _from_own_fields(written: dict[str, Any], name: str) -> Any:
    """A well-known message whose fields are written out, which proto JSON does not allow. Or else None."""
    if name == _ANY and "type_url" in written and written.keys() <= {"type_url", "value"}:
        packed = base64.b64decode(written.get("value") or "", validate=True)
        return any_pb2.Any(type_url=str(written["type_url"]), value=packed)
    if name not in _STRINGS or list(written) == ["value"]:
        return None
    message = _STRINGS[name]()
    for key, value in written.items():
        if key not in message.DESCRIPTOR.fields_by_name:
            raise ValueError(f'{name} has no field named "{key}"')
        if key == "paths":
            if not (isinstance(value, list) and all(isinstance(path, str) for path in value)):
                raise ValueError(f"paths of {name} must be a list of field names")
            message.paths.extend(map(str, value))
            continue
        try:
            setattr(message, key, int(value))
        except (TypeError, ValueError):
            raise ValueError(f"{key} of {name} must be a whole number within its range") from None
    if "paths" not in written:
        message.ToJsonString()  # Refuses a time that is out of range.
    return message


def _typed_whole(written: dict[str, Any], descriptor: Any, types: _Types) -> Any:
    """A response is always a mapping, so a well-known type whose JSON is not one comes under a key."""
    name = descriptor.full_name
    if name in _WELL_KNOWN and len(written) == 1:
        [(key, value)] = written.items()
        field = _fields_of(descriptor).get(key) if name in _SCHEMALESS else None
        if name == _STRUCT and not isinstance(value, dict):
            return plain_data(written)
        if field is not None:
            return _typed_content(value, field, types)
        if key == "value":
            return _typed_message(value, descriptor, types)
    return _typed_message(written, descriptor, types)


def _typed_content(written: Any, field: Any, types: _Types) -> Any:
    """The JSON of a Struct, ListValue or Value, from the one field that holds its content."""
    if field.name == "null_value":
        return None
    content = plain_data(written) if field.name == "number_value" else _typed_field(written, field, types)
    if type(content) not in _CONTENTS[field.name]:
        raise ValueError(f"{field.name} of {field.containing_type.full_name} cannot hold {content!r}")
    return content


def _typed_message(written: Any, descriptor: Any, types: _Types) -> Any:
    name = descriptor.full_name
    if name in _SCHEMALESS:
        return plain_data(written)
    is_under_value = isinstance(written, dict) and list(written) == ["value"]
    if descriptor.file.name == _WRAPPERS:
        return _typed_field(written["value"] if is_under_value else written, descriptor.fields[0], types)
    if not isinstance(written, dict):
        return written
    if name in _STRINGS:
        return written["value"] if is_under_value else _from_own_fields(written, name).ToJsonString()
    if name == _ANY:
        return _typed_any(written, types)
    fields = _fields_of(descriptor)
    return {
        key: _typed_field(value, fields[key], types) if key in fields else value
        for key, value in written.items()
    }


def _typed_any(written: dict[str, Any], types: _Types) -> dict[str, Any]:
    if not written:
        return {}
    fields = dict(written)
    if not isinstance(url := fields.pop("@type", None), str):
        raise ValueError('an Any needs "@type", the name of the message that it holds')
    prefix, _, name = url.rpartition("/")
    try:
        held = types.FindMessageTypeByName(name)
    except KeyError:
        raise ValueError(f'"@type" names {name}, which is not among the loaded message types') from None
    content = _typed_whole(fields, held, types)
    # Without a prefix, Unpack would not recognise the type.
    typed = {"@type": f"{prefix or 'type.googleapis.com'}/{name}"}
    if name in _WELL_KNOWN and name != _EMPTY:
        return typed | {"value": content}
    if not isinstance(content, dict):
        raise ValueError(f"{name} cannot hold {content!r}")
    return typed | content


def _typed_field(written: Any, field: Any, types: _Types) -> Any:
    # Proto JSON takes numbers as text, so `title: 1984` and `count: 3` both work as they are.
    if isinstance(written, list):
        return [_typed_field(item, field, types) for item in written]
    if (nested := field.message_type) is not None:
        if nested.GetOptions().map_entry and isinstance(written, dict):
            entry = nested.fields_by_name["value"]
            return {key: _typed_field(value, entry, types) for key, value in written.items()}
        return _typed_message(written, nested, types)
    if field.type == field.TYPE_BOOL and (values.is_on(written) or values.is_off(written)):
        return values.is_on(written)
    return str(written) if isinstance(written, Plain) else written


def _fields_of(descriptor: Any) -> dict[str, Any]:
    return {name: field for field in descriptor.fields for name in (field.name, field.json_name)}
