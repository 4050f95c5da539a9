"""A sync channel with policies applied."""

from collections.abc import Callable
from typing import Any, Self

import grpc

from .._core.plans import ClientPlan
from .._core.request import current_request
from .errors import SyncCancelled
from .invocation import STREAM_STREAM, STREAM_UNARY, UNARY_STREAM, UNARY_UNARY, Attachment
from .method import deserializer_in
from .probers import SyncProber
from .sync_method import SyncMethod


class _MultiCallable(SyncMethod):
    def __init__(self, inner: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def _wait(self, with_call: bool, *arguments: Any) -> Any:
        plan = self.plan()
        if plan.is_indirect:
            pair = self.block_indirect(plan, self._inner.with_call, self._inner.future, *arguments)
        elif plan.hedge_after is not None and self.may_wait_for_futures:
            pair = self._wait_hedged(plan, *arguments)
        elif with_call or current_request.get() is not None:
            # A handler's calls need their trailers, to pass the attempt count up.
            pair = self.block(plan, self._inner.with_call, True, *arguments)
        else:
            return self.block(plan, self._inner, False, *arguments)
        return pair if with_call else pair[0]

    def _wait_hedged(self, plan: ClientPlan, *arguments: Any) -> tuple[Any, Any]:
        driver = self.drive(plan, self._inner.future, *arguments)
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
        self._prober = SyncProber(inner, attachment)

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

    def subscribe(
        self, callback: Callable[[grpc.ChannelConnectivity], None], try_to_connect: bool = False
    ) -> None:
        self._inner.subscribe(callback, try_to_connect=try_to_connect)

    def unsubscribe(self, callback: Callable[[grpc.ChannelConnectivity], None]) -> None:
        self._inner.unsubscribe(callback)

    def close(self) -> None:
        self._prober.close()
        self._inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)
