"""The standard aio interceptors: adapters from grpcio's continuation to a multicallable.

There are four because grpcio registers an object for one shape only.
"""

import asyncio
from functools import partial
from typing import Any

import grpc

from ..._runtime.grpcio_compat import look_into
from ..attachment import STREAM_STREAM, STREAM_UNARY, UNARY_STREAM, UNARY_UNARY, Attachment, Shape
from ..endpoint import Endpoint
from .method import AioMethod
from .pending_call import PendingCall


class _Interceptor:
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment

    def _intercept(self, shape: Shape, continuation: Any, details: Any, request: Any) -> Any:
        def invoke(request: Any, *, metadata: Any, compression: None, **options: Any) -> PendingCall:
            metadata = grpc.aio.Metadata(*(metadata or ()))
            attempt_details = grpc.aio.ClientCallDetails(details.method, metadata=metadata, **options)
            return PendingCall(continuation(attempt_details, request))

        endpoint = Endpoint(partial(look_into, continuation), invoke)
        method = AioMethod(asyncio.get_running_loop(), self._attachment, details.method, shape, endpoint)
        # By now grpcio has put the call's compression into its metadata.
        return method.start(
            request, details.timeout, details.metadata, details.credentials, details.wait_for_ready, None
        )


class _UnaryUnary(_Interceptor, grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return self._intercept(UNARY_UNARY, continuation, client_call_details, request)


class _UnaryStream(_Interceptor, grpc.aio.UnaryStreamClientInterceptor):
    async def intercept_unary_stream(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return self._intercept(UNARY_STREAM, continuation, client_call_details, request)


class _StreamUnary(_Interceptor, grpc.aio.StreamUnaryClientInterceptor):
    async def intercept_stream_unary(
        self, continuation: Any, client_call_details: Any, request_iterator: Any
    ) -> Any:
        return self._intercept(STREAM_UNARY, continuation, client_call_details, request_iterator)


class _StreamStream(_Interceptor, grpc.aio.StreamStreamClientInterceptor):
    async def intercept_stream_stream(
        self, continuation: Any, client_call_details: Any, request_iterator: Any
    ) -> Any:
        return self._intercept(STREAM_STREAM, continuation, client_call_details, request_iterator)


def is_ours(interceptor: object) -> bool:
    return isinstance(interceptor, _Interceptor)


def aio_interceptors(attachment: Attachment) -> list[grpc.aio.ClientInterceptor]:
    return [kind(attachment) for kind in (_UnaryUnary, _UnaryStream, _StreamUnary, _StreamStream)]
