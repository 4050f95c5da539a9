"""The caller may change its message before a retry. The bytes of the first attempt serve as the copy."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import DecodeError, Message


def serializing_early(
    serializer: Callable[[Any], bytes], interceptors: list[object]
) -> Callable[[Any], bytes | None]:
    """`interceptors` is the channel's own list, which may grow. They must see the message itself."""

    def serialize(request: Any) -> bytes | None:
        if interceptors or not isinstance(request, Message):
            return None
        try:
            return serializer(request)
        except Exception:
            return None  # grpcio will say what is wrong with it.

    return serialize


def restored(request: Message, data: bytes, attempt: object) -> Message:
    try:
        return type(request).FromString(data)
    except DecodeError:  # protobuf writes messages that are nested more deeply than it reads.
        return request
