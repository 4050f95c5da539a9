"""A sync channel with policies applied."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import grpc

from ..._core.client.call import ClientCall
from ..._core.unary.fallback import keep_response
from ..._core.wire import with_header
from ..._runtime import clock
from ..._runtime.grpcio_compat import independent_future, protect_lock_of_call, protect_lock_of_channel
from ..attachment import STREAM_STREAM, STREAM_UNARY, UNARY_STREAM, UNARY_UNARY, Attachment, Shape
from ..endpoint import Endpoint, Options, send
from ..handled import handled
from ..method import Methods, looking_beneath
from ..probers import Prober, ask_sync
from .method import SyncMethod


class _UnaryUnary(SyncMethod, grpc.UnaryUnaryMultiCallable):  # type: ignore[type-arg]
    def __call__(
        self,
        request: Any,
        timeout: Any = None,
        metadata: Any = None,
        credentials: Any = None,
        wait_for_ready: Any = None,
        compression: Any = None,
        *,
        _with_call: bool = False,
    ) -> Any:
        if metadata is not None:
            metadata = with_header(metadata, None)
        options = metadata, credentials, wait_for_ready, compression
        call = self.new_call(timeout, metadata)
        try:
            if not self._hints.hints and call.begin_fast(self._connection, wait_for_ready or self._config):
                return self._block_fast(call, _with_call, request, options)
            return self.block(call, _with_call, request, options)
        except BaseException:
            call.close(clock.now())
            raise

    def with_call(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        return self.__call__(request, *args, **kwargs, _with_call=True)

    def future(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        return self.start(request, *_arguments(*args, **kwargs))

    def _block_fast(self, call: ClientCall, with_call: bool, request: Any, options: Options) -> Any:
        endpoint = self.endpoint if call.balancer is None else self.endpoint_for(call.lease)
        timeout, header = call.terms(call.started_at)
        has_call = with_call or call.request is not None
        invoke = endpoint.with_call if has_call else endpoint.call
        if call.plan.is_cached:
            self._find_cache_key(call, request, options)
        try:
            result = send(invoke, call.plan, request, timeout, header, options)
        except Exception as error:
            failures = [error]  # It is handled outside this block, or later errors would be chained to it.
        else:
            if call.cache_key is not None:
                keep_response(call.plan, call.cache_key, result[0] if has_call else result, clock.now())
            call.succeed_fast(result[1].trailing_metadata() if call.request else None, clock.now())
            return result if has_call is with_call else result[0]
        pair = self.take_over(call, request, options, failures.pop())
        return pair if with_call else pair[0]


class _UnaryStream(SyncMethod, grpc.UnaryStreamMultiCallable):  # type: ignore[type-arg]
    def __call__(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        return self.start(request, *_arguments(*args, **kwargs))


class _StreamUnary(SyncMethod, grpc.StreamUnaryMultiCallable):  # type: ignore[type-arg]
    def __call__(self, request_iterator: Any, *args: Any, _with_call: bool = False, **kwargs: Any) -> Any:
        timeout, options = _arguments(*args, **kwargs)
        return self.block(self.new_call(timeout, options[0]), _with_call, request_iterator, options)

    def with_call(self, request_iterator: Any, *args: Any, **kwargs: Any) -> Any:
        return self.__call__(request_iterator, *args, **kwargs, _with_call=True)

    def future(self, request_iterator: Any, *args: Any, **kwargs: Any) -> Any:
        return self.start(request_iterator, *_arguments(*args, **kwargs))


class _StreamStream(SyncMethod, grpc.StreamStreamMultiCallable):  # type: ignore[type-arg]
    def __call__(self, request_iterator: Any, *args: Any, **kwargs: Any) -> Any:
        return self.start(request_iterator, *_arguments(*args, **kwargs))


def _arguments(
    timeout: Any = None,
    metadata: Any = None,
    credentials: Any = None,
    wait_for_ready: Any = None,
    compression: Any = None,
) -> tuple[Any, Options]:
    return timeout, (with_header(metadata, None), credentials, wait_for_ready, compression)


_KINDS: dict[Shape, type[SyncMethod]] = {
    UNARY_UNARY: _UnaryUnary,
    UNARY_STREAM: _UnaryStream,
    STREAM_UNARY: _StreamUnary,
    STREAM_STREAM: _StreamStream,
}


def sync_endpoint(
    channel: Any, attachment: Attachment, shape: Shape, method: str, *args: Any, **kwargs: Any
) -> Endpoint:
    inner = getattr(channel, shape.name)(handled(method), *args, **kwargs)
    # Calling the object itself, and not its `__call__`, would build a dict of the keywords.
    look_beneath, invoke = looking_beneath(channel, *args, **kwargs), inner.__call__
    if shape.streams_responses:
        return Endpoint(look_beneath, invoke)

    def independent(*args: Any, **kwargs: Any) -> Any:
        started = independent_future(inner, attachment.threads.run_on_worker)(*args, **kwargs)
        # On bare grpcio, no other thread needs the lock of a blocking call.
        protect_lock_of_call(started)
        return started

    # A channel that only delegates may offer no more than its user needs.
    with_call = attachment.complete(inner) if attachment.complete else inner.with_call
    return Endpoint(look_beneath, invoke, with_call, getattr(inner, "future", None), independent)


class SyncChannel(grpc.Channel):
    def __init__(self, inner: grpc.Channel, attachment: Attachment) -> None:
        protect_lock_of_channel(inner)
        self._inner = inner
        self._attachment = attachment
        self._methods = Methods(inner)
        threads = attachment.threads
        self._prober = Prober(inner, attachment, partial(ask_sync, threads), lambda: threads.chores)

    def unary_unary(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._methods.get(self._method, UNARY_UNARY, method, *args, **kwargs)

    def unary_stream(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._methods.get(self._method, UNARY_STREAM, method, *args, **kwargs)

    def stream_unary(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._methods.get(self._method, STREAM_UNARY, method, *args, **kwargs)

    def stream_stream(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._methods.get(self._method, STREAM_STREAM, method, *args, **kwargs)

    def subscribe(
        self, callback: Callable[[grpc.ChannelConnectivity], None], try_to_connect: bool = False
    ) -> None:
        self._inner.subscribe(callback, try_to_connect=try_to_connect)

    def unsubscribe(self, callback: Callable[[grpc.ChannelConnectivity], None]) -> None:
        self._inner.unsubscribe(callback)

    def close(self) -> None:
        self._attachment.close()  # First, or a queued call would be handed the permit of a cancelled one.
        self._inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def _method(self, shape: Shape, method: str, *args: Any, **kwargs: Any) -> SyncMethod:
        attachment = self._attachment

        def endpoint_on(channel: Any) -> Endpoint:
            return sync_endpoint(channel, attachment, shape, method, *args, **kwargs)

        return _KINDS[shape](attachment, method, shape, endpoint_on(self._inner), self._prober, endpoint_on)
