"""An aio channel with policies applied."""

from typing import Any, Self

import grpc

from ..endpoint import STREAM_STREAM, STREAM_UNARY, UNARY_STREAM, UNARY_UNARY, Attachment
from ..method import deserializer_in
from ..probers import AioProber
from .method import AioMethod


class _UnaryRequest(AioMethod):
    def __call__(
        self,
        request: Any,
        *,
        timeout: Any = None,
        metadata: Any = None,
        credentials: Any = None,
        wait_for_ready: Any = None,
        compression: Any = None,
    ) -> Any:
        return self.start(request, timeout, metadata, credentials, wait_for_ready, compression)


class _StreamRequest(AioMethod):
    def __call__(
        self,
        request_iterator: Any = None,
        timeout: Any = None,
        metadata: Any = None,
        credentials: Any = None,
        wait_for_ready: Any = None,
        compression: Any = None,
    ) -> Any:
        return self.start(request_iterator, timeout, metadata, credentials, wait_for_ready, compression)


# Client libraries, Google's among them, tell the shapes apart with isinstance.
class _UnaryUnary(AioMethod, grpc.aio.UnaryUnaryMultiCallable):  # type: ignore[type-arg]
    __call__ = AioMethod.start_unary


class _UnaryStream(_UnaryRequest, grpc.aio.UnaryStreamMultiCallable):  # type: ignore[type-arg]
    pass


class _StreamUnary(_StreamRequest, grpc.aio.StreamUnaryMultiCallable):  # type: ignore[type-arg]
    pass


class _StreamStream(_StreamRequest, grpc.aio.StreamStreamMultiCallable):  # type: ignore[type-arg]
    pass


class AioChannel(grpc.aio.Channel):
    def __init__(self, inner: grpc.aio.Channel, attachment: Attachment) -> None:
        self._inner = inner
        self._attachment = attachment
        self._prober = AioProber(inner, attachment)

    def unary_unary(self, method: str, *args: Any, **kwargs: Any) -> Any:
        inner = self._inner.unary_unary(method, *args, **kwargs)
        return _UnaryUnary(
            inner, self._attachment, method, UNARY_UNARY, deserializer_in(*args, **kwargs), self._prober
        )

    def unary_stream(self, method: str, *args: Any, **kwargs: Any) -> Any:
        inner = self._inner.unary_stream(method, *args, **kwargs)
        return _UnaryStream(inner, self._attachment, method, UNARY_STREAM, None, self._prober)

    def stream_unary(self, method: str, *args: Any, **kwargs: Any) -> Any:
        inner = self._inner.stream_unary(method, *args, **kwargs)
        return _StreamUnary(inner, self._attachment, method, STREAM_UNARY, None, self._prober)

    def stream_stream(self, method: str, *args: Any, **kwargs: Any) -> Any:
        inner = self._inner.stream_stream(method, *args, **kwargs)
        return _StreamStream(inner, self._attachment, method, STREAM_STREAM, None, self._prober)

    def get_state(self, try_to_connect: bool = False) -> grpc.ChannelConnectivity:
        return self._inner.get_state(try_to_connect)

    async def wait_for_state_change(self, last_observed_state: grpc.ChannelConnectivity) -> None:
        await self._inner.wait_for_state_change(last_observed_state)

    async def channel_ready(self) -> None:
        await self._inner.channel_ready()

    async def close(self, grace: float | None = None) -> None:
        self._prober.close()
        await self._inner.close(grace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)
