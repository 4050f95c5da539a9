"""A fallback's `response`, from the text of a policy to a message or to plain data."""

import json
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from . import values
from .yaml_reader import Plain

_SCHEMALESS = frozenset(f"google.protobuf.{name}" for name in ("Any", "ListValue", "Struct", "Value"))
_WRAPPERS = "google/protobuf/wrappers.proto"


def fill_stub(message: Message, written: dict[str, Any]) -> Message:
    """Raises ValueError, which names the field, if the data does not fit."""
    descriptor: Any = message.DESCRIPTOR
    try:
        if written:
            data = _typed_message(written, descriptor)
            json_format.ParseDict(data, message, descriptor_pool=descriptor.file.pool)
    except (json_format.ParseError, TypeError) as error:
        raise ValueError(" ".join(str(error).split())) from None
    return message


def plain_data(written: Any) -> Any:
    """With no schema to go by, an unquoted scalar that JSON would read as a number or a boolean is one."""
    if isinstance(written, dict):
        return {key: plain_data(value) for key, value in written.items()}
    if isinstance(written, list):
        return [plain_data(item) for item in written]
    if isinstance(written, Plain):
        try:
            return json.loads(written.lower())
        except ValueError:
            return str(written)
    return written


def _typed_message(written: Any, descriptor: Descriptor) -> Any:
    if descriptor.full_name in _SCHEMALESS:
        return plain_data(written)
    if descriptor.file.name == _WRAPPERS:
        is_spelt_out = isinstance(written, dict) and list(written) == ["value"]
        return _typed_field(written["value"] if is_spelt_out else written, descriptor.fields[0])
    if not isinstance(written, dict):
        return written
    fields = {name: field for field in descriptor.fields for name in (field.name, field.json_name)}
    return {
        key: _typed_field(value, fields[key]) if key in fields else value for key, value in written.items()
    }


def _typed_field(written: Any, field: Any) -> Any:
    # Proto JSON takes numbers as text, so `title: 1984` and `count: 3` both work as they are.
    if isinstance(written, list):
        return [_typed_field(item, field) for item in written]
    if (nested := field.message_type) is not None:
        if nested.GetOptions().map_entry and isinstance(written, dict):
            return {
                key: _typed_field(value, nested.fields_by_name["value"]) for key, value in written.items()
            }
        return _typed_message(written, nested)
    if field.type == FieldDescriptor.TYPE_BOOL and (values.is_on(written) or values.is_off(written)):
        return values.is_on(written)
    return str(written) if isinstance(written, Plain) else written
