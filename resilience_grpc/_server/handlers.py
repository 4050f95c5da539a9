"""What both servers need to know about grpcio's method handlers and errors."""

from collections.abc import Callable
from time import monotonic
from typing import Any

import grpc

from .._core.registry import Registry, Route
from .._core.server_call import KEPT_CODES, ServerCall

Behaviour = Callable[..., Any]

_KINDS: dict[tuple[bool, bool], tuple[str, Callable[..., Any]]] = {
    (False, False): ("unary_unary", grpc.unary_unary_rpc_method_handler),
    (False, True): ("unary_stream", grpc.unary_stream_rpc_method_handler),
    (True, False): ("stream_unary", grpc.stream_unary_rpc_method_handler),
    (True, True): ("stream_stream", grpc.stream_stream_rpc_method_handler),
}


def arrive(registry: Registry, handler: Any, details: Any) -> ServerCall:
    route = Route(details.method, bool(handler.request_streaming or handler.response_streaming))
    return ServerCall(registry.server_plan(route), details.invocation_metadata, monotonic())


def rewrap(handler: Any, call: ServerCall, wrap: Callable[[ServerCall, Behaviour, bool], Behaviour]) -> Any:
    name, make_handler = _KINDS[bool(handler.request_streaming), bool(handler.response_streaming)]
    behaviour = wrap(call, getattr(handler, name), bool(handler.response_streaming))
    return make_handler(behaviour, handler.request_deserializer, handler.response_serializer)


def refusing_handler(refuse: Behaviour) -> Any:
    # Whatever the method's shape: a request-streaming handler runs without waiting for a message.
    return grpc.stream_unary_rpc_method_handler(refuse)


def has_failed(context: Any) -> bool:
    # An aio handler may have set the code as a number.
    return context.code() not in (None, grpc.StatusCode.OK, 0)


def add_trailers(call: ServerCall, context: Any, failed: bool) -> None:
    trailers = call.trailers(context.trailing_metadata(), failed)
    if trailers is not None:
        context.set_trailing_metadata(trailers)


def kept_status(error: Exception, context: Any) -> tuple[grpc.StatusCode, str] | None:
    """The status to pass up for a downstream error that the handler did not catch, if it is one to keep."""
    if not isinstance(error, grpc.Call | grpc.aio.AioRpcError) or has_failed(context):
        return None
    code = error.code()
    return (code, error.details() or "") if code in KEPT_CODES else None
