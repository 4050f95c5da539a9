"""A sync channel with policies applied."""

from collections.abc import Callable
from time import monotonic
from typing import Any, Self

import grpc

from ..._core.client.fast_path import PlainCall
from ..._core.context import current_request
from ..._core.plans.plans import ClientPlan
from ..._core.wire import with_header
from ..endpoint import (
    STREAM_STREAM,
    STREAM_UNARY,
    UNARY_STREAM,
    UNARY_UNARY,
    Attachment,
    Raised,
    after_first,
    same_request,
    sender,
)
from ..errors import SyncCancelled
from ..method import deserializer_in
from ..probers import SyncProber
from .blocking import run_blocking
from .method import SyncMethod


class _MultiCallable(SyncMethod):
    def __init__(self, inner: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._inner = inner
        self._call_inner = inner.__call__  # Calling the object itself would build a dict of the keywords.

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
            return self.block(plan, self._call_inner, False, *arguments)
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
        return self._wait_plainly(False, request, timeout, metadata, credentials, wait_for_ready, compression)

    def with_call(
        self,
        request: Any,
        timeout: Any = None,
        metadata: Any = None,
        credentials: Any = None,
        wait_for_ready: Any = None,
        compression: Any = None,
    ) -> Any:
        return self._wait_plainly(True, request, timeout, metadata, credentials, wait_for_ready, compression)

    def future(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        return self.start(self._inner.future, request, *_options(*args, **kwargs))

    def _wait_plainly(
        self,
        with_call: bool,
        request: Any,
        timeout: Any,
        metadata: Any,
        credentials: Any,
        wait_for_ready: Any,
        compression: Any,
    ) -> Any:
        plan = self._plan if self._epoch is self._registry.epoch else self.plan()
        if not plan.is_fast:
            return self._wait(with_call, request, timeout, metadata, credentials, wait_for_ready, compression)
        if metadata is not None:
            metadata = with_header(metadata, None)
        call = PlainCall(plan, timeout, monotonic())
        has_call = with_call or call.request is not None
        invoke = self._inner.with_call if has_call else self._call_inner
        if (terms := call.set_out()) is not None:
            try:
                first = invoke(
                    request,
                    timeout=terms[0],
                    metadata=metadata if terms[1] is None else with_header(metadata, terms[1]),
                    credentials=credentials,
                    wait_for_ready=plan.wait_for_ready if wait_for_ready is None else wait_for_ready,
                    compression=compression,
                )
                has_trailers = call.request is not None and first[1].trailing_metadata()
                if not has_trailers and call.succeed(monotonic()):
                    return first if has_call is with_call else first[0]
            except BaseException as error:
                first = Raised(error)
        send = sender(invoke, plan, same_request(request), metadata, credentials, wait_for_ready, compression)
        if terms is not None:
            send, first = after_first(first, send), None
        result = run_blocking(call, send, has_call)
        return result if has_call is with_call else result[0]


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
