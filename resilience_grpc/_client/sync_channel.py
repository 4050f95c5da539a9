"""A sync channel with policies applied."""

from collections.abc import Callable
from typing import Any, Self

import grpc

from .._core.request import current_request
from .errors import SyncCancelled
from .invocation import STREAM_STREAM, STREAM_UNARY, UNARY_STREAM, UNARY_UNARY, Attachment, Shape
from .sync_method import SyncMethod


class _MultiCallable(SyncMethod):
    def __init__(self, inner: Any, attachment: Attachment, method: str, shape: Shape) -> None:
        super().__init__(attachment, method, shape)
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def _wait(self, with_call: bool, *arguments: Any) -> Any:
        plan = self.plan()
        # A callback runs on the thread that would deliver the hedges' replies, so it cannot wait for them.
        if plan.hedge_after is not None and not self._threads.in_user_callback:
            pair = self._wait_hedged(*arguments)
        elif with_call or current_request.get() is not None:
            # A handler's calls need their trailers, to pass the attempt count up.
            pair = self.block(plan, self._inner.with_call, True, *arguments)
        else:
            return self.block(plan, self._inner, False, *arguments)
        return pair if with_call else pair[0]

    def _wait_hedged(self, *arguments: Any) -> tuple[Any, Any]:
        driver = self.drive(self._inner.future, *arguments)
        try:
            outcome = driver.wait_for_outcome()
        finally:
            driver.cancel()
        if isinstance(outcome, SyncCancelled):
            raise outcome
        return outcome.result(), outcome


class _UnaryUnary(_MultiCallable, grpc.UnaryUnaryMultiCallable):  # type: ignore[type-arg]
    def __call__(
        self,
        request: Any,
        timeout: Any = None,
        metadata: Any = None,
        credentials: Any = None,
        wait_for_ready: Any = None,
        compression: Any = None,
    ) -> Any:
        return self._wait(False, request, timeout, metadata, credentials, wait_for_ready, compression)

    def with_call(
        self,
        request: Any,
        timeout: Any = None,
        metadata: Any = None,
        credentials: Any = None,
        wait_for_ready: Any = None,
        compression: Any = None,
    ) -> Any:
        return self._wait(True, request, timeout, metadata, credentials, wait_for_ready, compression)

    def future(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        return self.start(self._inner.future, request, *_options(*args, **kwargs))


class _UnaryStream(_MultiCallable, grpc.UnaryStreamMultiCallable):  # type: ignore[type-arg]
    def __call__(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        return self.start(self._inner, request, *_options(*args, **kwargs))


class _StreamUnary(_MultiCallable, grpc.StreamUnaryMultiCallable):  # type: ignore[type-arg]
    def __call__(self, request_iterator: Any, *args: Any, **kwargs: Any) -> Any:
        return self._wait(False, request_iterator, *_options(*args, **kwargs))

    def with_call(self, request_iterator: Any, *args: Any, **kwargs: Any) -> Any:
        return self._wait(True, request_iterator, *_options(*args, **kwargs))

    def future(self, request_iterator: Any, *args: Any, **kwargs: Any) -> Any:
        return self.start(self._inner.future, request_iterator, *_options(*args, **kwargs))


class _StreamStream(_MultiCallable, grpc.StreamStreamMultiCallable):  # type: ignore[type-arg]
    def __call__(self, request_iterator: Any, *args: Any, **kwargs: Any) -> Any:
        return self.start(self._inner, request_iterator, *_options(*args, **kwargs))


def _options(
    timeout: Any = None,
    metadata: Any = None,
    credentials: Any = None,
    wait_for_ready: Any = None,
    compression: Any = None,
) -> tuple[Any, ...]:
    return timeout, metadata, credentials, wait_for_ready, compression


class SyncChannel(grpc.Channel):
    def __init__(self, inner: grpc.Channel, attachment: Attachment) -> None:
        self._inner = inner
        self._attachment = attachment

    def unary_unary(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return _UnaryUnary(
            self._inner.unary_unary(method, *args, **kwargs), self._attachment, method, UNARY_UNARY
        )

    def unary_stream(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return _UnaryStream(
            self._inner.unary_stream(method, *args, **kwargs), self._attachment, method, UNARY_STREAM
        )

    def stream_unary(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return _StreamUnary(
            self._inner.stream_unary(method, *args, **kwargs), self._attachment, method, STREAM_UNARY
        )

    def stream_stream(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return _StreamStream(
            self._inner.stream_stream(method, *args, **kwargs), self._attachment, method, STREAM_STREAM
        )

    def subscribe(
        self, callback: Callable[[grpc.ChannelConnectivity], None], try_to_connect: bool = False
    ) -> None:
        self._inner.subscribe(callback, try_to_connect=try_to_connect)

    def unsubscribe(self, callback: Callable[[grpc.ChannelConnectivity], None]) -> None:
        self._inner.unsubscribe(callback)

    def close(self) -> None:
        self._inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)
