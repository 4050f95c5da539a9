"""What both servers need to know about grpcio's method handlers and errors."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

import grpc

from .._core.registry import Registry
from .._core.routes import Route
from .._core.server_call import KEPT_CODES, ServerCall

Behaviour = Callable[..., Any]

_KINDS: dict[tuple[bool, bool], tuple[str, Callable[..., Any]]] = {
    (False, False): ("unary_unary", grpc.unary_unary_rpc_method_handler),
    (False, True): ("unary_stream", grpc.unary_stream_rpc_method_handler),
    (True, False): ("stream_unary", grpc.stream_unary_rpc_method_handler),
    (True, True): ("stream_stream", grpc.stream_stream_rpc_method_handler),
}
_OK = grpc.StatusCode.OK
# An aio handler may have set the code as a number.
_CODES: dict[object, grpc.StatusCode] = {
    None: _OK,
    **{name: code for code in grpc.StatusCode for name in (code, code.value[0])},
}


def arrive(registry: Registry, handler: Any, details: Any) -> ServerCall:
    route = Route(details.method, bool(handler.request_streaming or handler.response_streaming))
    now = monotonic()
    call = ServerCall(registry.server_plan(route), details.invocation_metadata, now)
    call.screen(now)
    return call


def behaviour_of(handler: Any) -> Any:
    return getattr(handler, _KINDS[bool(handler.request_streaming), bool(handler.response_streaming)][0])


def rewrap(handler: Any, call: ServerCall, wrap: Callable[[ServerCall, Behaviour, bool], Behaviour]) -> Any:
    _, make_handler = _KINDS[bool(handler.request_streaming), bool(handler.response_streaming)]
    behaviour = wrap(call, behaviour_of(handler), bool(handler.response_streaming))
    return make_handler(behaviour, handler.request_deserializer, handler.response_serializer)


def refusing_handler(refuse: Behaviour) -> Any:
    # Whatever the method's shape: a request-streaming handler runs without waiting for a message.
    return grpc.stream_unary_rpc_method_handler(refuse)


def end(call: ServerCall, context: Any, error: Exception | None = None) -> None:
    """Comes before the status goes out, so that the caller's next call finds the permit free."""
    code = _CODES.get(context.code(), grpc.StatusCode.UNKNOWN)
    if error is not None and code is _OK:
        code = status[0] if (status := kept_status(error, context)) else grpc.StatusCode.UNKNOWN
    if call.request.calls and _caller_has_gone(context):
        call.request.cancel()  # The handler noticed before grpcio told us.
    call.finish(monotonic(), code)
    trailers = call.trailers(context.trailing_metadata(), code is not _OK)
    if trailers is not None:
        context.set_trailing_metadata(trailers)


def _caller_has_gone(context: Any) -> bool:
    if hasattr(context, "is_active"):
        return not context.is_active()
    try:
        task = asyncio.current_task()
    except RuntimeError:  # A sync handler in an aio server.
        return False
    return task is not None and task.cancelling() > 0


def kept_status(error: Exception, context: Any) -> tuple[grpc.StatusCode, str] | None:
    """The status to pass up for a downstream error that the handler did not catch, if it is one to keep."""
    if not isinstance(error, grpc.Call | grpc.aio.AioRpcError) or _CODES.get(context.code()) is not _OK:
        return None
    code = error.code()
    return (code, error.details() or "") if code in KEPT_CODES else None
