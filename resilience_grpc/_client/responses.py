"""What a method returns, as far as can be told without calling it."""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message

from .._policy.stubs import fill_stub, plain_data

# Standard interceptors are not shown the deserialiser.
UNSEEN = object()


class MethodResponses:
    def __init__(self, method: str, deserializer: Any, request: Any) -> None:
        self._method = method
        self._deserializer = None if deserializer is UNSEEN and isinstance(request, bytes) else deserializer

    def check(self, response: Any) -> None:
        empty = self._empty()
        if response is None or (isinstance(empty, Message | bytes) and not isinstance(response, type(empty))):
            expected = "a response" if empty is None else type(empty).__name__
            raise TypeError(f"expected {expected}, not {type(response).__name__}")

    def may_be_none(self) -> bool:
        """Whether None could be a real response, and not the sign of one that could not be parsed."""
        return self._empty() is None

    def stub(self, written: dict[str, Any]) -> Any:
        empty = self._empty()
        if isinstance(empty, Message):
            return fill_stub(empty, written)
        if written or empty is None:
            raise TypeError("the method is not known to return a protobuf message")
        return empty

    def _empty(self) -> Any:
        try:
            if self._deserializer is not UNSEEN:
                return b"" if self._deserializer is None else self._deserializer(b"")
            pool: Any = descriptor_pool.Default()
            method = pool.FindMethodByName(self._method.replace("/", "."))
            return message_factory.GetMessageClass(method.output_type)()
        except Exception:
            return None


class PlainResponses:
    """A command may return anything."""

    def check(self, response: Any) -> None:
        pass

    def stub(self, written: dict[str, Any]) -> Any:
        return plain_data(written)
