"""A message as it was when first sent. Callers may reuse the object, and a retry must not see that."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.message import Message

from .._policy.protobufs import protobuf_in


class Frozen(NamedTuple):
    data: bytes
    restore: Callable[[bytes], Any]

    def thaw(self) -> Any:
        return self.restore(self.data)


def freeze(message: Any) -> Frozen | None:
    """None for a message that cannot be copied."""
    try:
        if isinstance(message, Message):
            return Frozen(message.SerializePartialToString(), type(message).FromString)
        if isinstance(message, bytes):
            return Frozen(message, bytes)
        if (wrapped := protobuf_in(message)) is not None:
            return Frozen(wrapped.SerializePartialToString(), type(message).deserialize)
        # Only these bytes, made here, are ever unpickled.
        return Frozen(pickle.dumps(message), pickle.loads)
    except Exception:
        return None


def copier(message: Any) -> Callable[[], Any]:
    """Makes copies of a message as it is now. One that cannot be copied stands for itself."""
    frozen = freeze(message)

    def copy() -> Any:
        try:
            return message if frozen is None else frozen.thaw()
        except Exception:
            return message

    return copy


def copy_of(message: Any) -> Any:
    return copier(message)()
