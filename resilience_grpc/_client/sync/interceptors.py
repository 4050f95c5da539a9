"""The standard sync interceptor: an adapter from grpcio's continuation to a multicallable."""

import logging
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import grpc

from ..endpoint import STREAM_STREAM, STREAM_UNARY, UNARY_STREAM, UNARY_UNARY, Attachment, Shape
from .method import SyncMethod

_log = logging.getLogger("resilience_grpc")
_OPTIONS = ("timeout", "metadata", "credentials", "wait_for_ready", "compression")


class _Details(
    namedtuple("_Details", "method timeout metadata credentials wait_for_ready compression"),
    grpc.ClientCallDetails,
):
    pass


def _is_for_future(continuation: Callable[..., Any]) -> bool:
    # grpcio does not say, but its continuation is a closure of the method that the user called.
    # Were that to change, futures would block and still be right.
    return ".future." in getattr(continuation, "__qualname__", "")


class SyncInterceptor(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._has_warned = False

    def intercept_unary_unary(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return self._intercept(UNARY_UNARY, continuation, client_call_details, request)

    def intercept_unary_stream(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return self._intercept(UNARY_STREAM, continuation, client_call_details, request)

    def intercept_stream_unary(
        self, continuation: Any, client_call_details: Any, request_iterator: Any
    ) -> Any:
        return self._intercept(STREAM_UNARY, continuation, client_call_details, request_iterator)

    def intercept_stream_stream(
        self, continuation: Any, client_call_details: Any, request_iterator: Any
    ) -> Any:
        return self._intercept(STREAM_STREAM, continuation, client_call_details, request_iterator)

    def _intercept(self, shape: Shape, continuation: Any, details: Any, request: Any) -> Any:
        method = SyncMethod(self._attachment, details.method, shape)
        options = [getattr(details, name, None) for name in _OPTIONS]

        def start(request: Any, **options: Any) -> Any:
            return continuation(_Details(details.method, **options), request)

        def block(request: Any, **options: Any) -> tuple[Any, Any]:
            outcome = start(request, **options)
            return outcome.result(), outcome

        if shape.streams_responses or _is_for_future(continuation):
            return method.start(start, request, *options)
        plan = method.plan()
        if plan.hedge_after is not None and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "Blocking calls to %r are not hedged: a standard interceptor cannot cancel the loser. "
                "Use intercept_channel(), or future().",
                plan.method,
            )
        if plan.is_indirect:
            return method.block_indirect(plan, block, None, request, *options)[1]
        return method.block(plan, block, True, request, *options)[1]
