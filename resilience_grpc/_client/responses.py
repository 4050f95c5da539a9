"""What a method returns, as far as can be told without calling it."""

from typing import Any

from google.protobuf import descriptor_pool, message_factory

from .._policy.protobufs import protobuf_in
from .._policy.stubs import fill_stub
from .._policy.yaml_reader import plain_data

# Standard interceptors are not shown the deserialiser.
UNSEEN = object()


class MethodResponses:
    def __init__(self, method: str, deserializer: Any, request: Any) -> None:
        self._method = method
        self._deserializer = None if deserializer is UNSEEN and isinstance(request, bytes) else deserializer

    def check(self, response: Any) -> None:
        empty = self._empty()
        is_known = isinstance(empty, bytes) or protobuf_in(empty) is not None
        if response is None or (is_known and not isinstance(response, type(empty))):
            expected = "a response" if empty is None else type(empty).__name__
            raise TypeError(f"expected {expected}, not {type(response).__name__}")

    def may_be_none(self) -> bool:
        """Whether None could be a real response, and not the sign of one that could not be parsed."""
        return self._empty() is None

    def stub(self, written: dict[str, Any]) -> Any:
        empty = self._empty()
        if (message := protobuf_in(empty)) is not None:
            fill_stub(message, written)
            return empty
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
