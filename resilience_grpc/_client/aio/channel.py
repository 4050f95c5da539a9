"""An aio channel with policies applied."""

import asyncio
from functools import partial
from typing import Any, Self

import grpc

from ..._runtime import clock
from ..._runtime.grpcio_compat import loop_of, own_interceptors
from ..._runtime.loop_scheduler import LoopScheduler
from ..._runtime.threads import Threads
from ..attachment import STREAM_STREAM, STREAM_UNARY, UNARY_STREAM, UNARY_UNARY, Attachment, Shape
from ..endpoint import Endpoint
from ..handled import handled
from ..method import Methods, looking_beneath
from ..probers import Prober, Tasks
from .kept_request import serializing_early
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


_KINDS: dict[Shape, type[AioMethod]] = {
    UNARY_UNARY: _UnaryUnary,
    UNARY_STREAM: _UnaryStream,
    STREAM_UNARY: _StreamUnary,
    STREAM_STREAM: _StreamStream,
}


def aio_endpoint(
    channel: Any, attachment: Attachment, shape: Shape, method: str, *args: Any, **kwargs: Any
) -> Endpoint:
    inner = getattr(channel, shape.name)(handled(method), *args, **kwargs)
    invoke = attachment.complete(inner) if attachment.complete else inner.__call__
    endpoint = Endpoint(looking_beneath(channel, *args, **kwargs), invoke)
    serializer = args[0] if args else kwargs.pop("request_serializer", None)
    is_protobuf = shape is UNARY_UNARY and getattr(serializer, "__name__", None) == "SerializeToString"
    if is_protobuf and (interceptors := own_interceptors(channel)) is not None:
        endpoint.serialize = serializing_early(serializer, interceptors)
        endpoint.call_with_bytes = channel.unary_unary(method, None, *args[1:], **kwargs).__call__
    return endpoint


class AioChannel(grpc.aio.Channel):
    def __init__(self, inner: grpc.aio.Channel, attachment: Attachment) -> None:
        self._inner = inner
        self._attachment = attachment
        self._methods = Methods(inner)
        self._tasks = Tasks()
        self._prober = Prober(
            inner, attachment, self._tasks.ask, partial(_running_scheduler, attachment.threads)
        )

    def unary_unary(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._methods.get(self._method, UNARY_UNARY, method, *args, **kwargs)

    def unary_stream(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._methods.get(self._method, UNARY_STREAM, method, *args, **kwargs)

    def stream_unary(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._methods.get(self._method, STREAM_UNARY, method, *args, **kwargs)

    def stream_stream(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._methods.get(self._method, STREAM_STREAM, method, *args, **kwargs)

    def get_state(self, try_to_connect: bool = False) -> grpc.ChannelConnectivity:
        return self._inner.get_state(try_to_connect)

    async def wait_for_state_change(self, last_observed_state: grpc.ChannelConnectivity) -> None:
        await self._inner.wait_for_state_change(last_observed_state)

    async def channel_ready(self) -> None:
        await self._inner.channel_ready()

    async def close(self, grace: float | None = None) -> None:
        if grace is not None and grace < 0:
            await self._inner.close(grace)  # grpcio has the say on this.
        self._attachment.close()
        started_at = clock.now()
        # grpcio knows only of attempts. A call between two of them needs its channel for a while yet.
        if grace and (calls := self._open_calls()):
            await asyncio.wait([_end_of(call) for call in calls], timeout=grace)
        # Callers come after the work that they share, and must hear first that they were cancelled.
        for call in reversed(self._open_calls()):
            call.cancel()
        await self._inner.close(grace and max(0.0, started_at + grace - clock.now()))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def _method(self, shape: Shape, method: str, *args: Any, **kwargs: Any) -> AioMethod:
        attachment = self._attachment

        def endpoint_on(channel: Any) -> Endpoint:
            return aio_endpoint(channel, attachment, shape, method, *args, **kwargs)

        endpoint = endpoint_on(self._inner)
        return _KINDS[shape](
            loop_of(self._inner), attachment, method, shape, endpoint, self._prober, endpoint_on
        )

    def _open_calls(self) -> list[Any]:
        calls = self._attachment.threads.loops.calls_on(loop_of(self._inner) or asyncio.get_running_loop())
        return [call for call, attachment in calls.items() if attachment is self._attachment]


def _running_scheduler(threads: Threads) -> LoopScheduler | None:
    """A stub made before its loop runs starts probing with its first call."""
    loop = asyncio._get_running_loop()
    return None if loop is None else LoopScheduler(loop, threads)


def _end_of(call: Any) -> asyncio.Future[None]:
    end = asyncio.get_running_loop().create_future()
    call.when_over(lambda: end.set_result(None))
    return end
