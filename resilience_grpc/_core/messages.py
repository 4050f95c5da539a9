"""A message as it was when first sent. Callers may reuse the object, and a retry must not see that."""

import io
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.message import Message

from .._policy.protobufs import protobuf_in

_PICKLING_HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__")
_KNOWN_TO_KEEP_ALL = sys.stdlib_module_names | {
    "attr",
    "google",
    "numpy",
    "proto",
    "pydantic",
    "pydantic_core",
}


class _FaithfulPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        for base in type(value).__mro__:
            for hook in filter(None, map(vars(base).get, _PICKLING_HOOKS)):
                module = getattr(hook, "__module__", None) or base.__module__
                if module.partition(".")[0] not in _KNOWN_TO_KEEP_ALL:
                    raise pickle.PicklingError(f"{base.__name__} may leave something out when it is pickled")
        return NotImplemented


def pickled(value: Any) -> bytes:
    """Raises for an object that chooses what to pickle, since it may leave out a token or a tenant."""
    _FaithfulPickler(data := io.BytesIO()).dump(value)
    return data.getvalue()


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
        if type(message) is object:  # A sentinel, which is nothing but its identity.
            return Frozen(b"", lambda _: message)
        if (wrapped := protobuf_in(message)) is not None:
            return Frozen(wrapped.SerializePartialToString(), type(message).deserialize)
        # Only these bytes, made here, are ever unpickled.
        return Frozen(pickled(message), pickle.loads)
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
