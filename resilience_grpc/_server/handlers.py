"""What both servers need to know about grpcio's method handlers and errors."""

import inspect
from collections import namedtuple
from collections.abc import Callable
from contextvars import ContextVar
from operator import attrgetter
from types import CodeType
from typing import Any

import grpc

from .._core.plans.registry import Registry
from .._core.plans.routes import Route
from .._core.refusals import final_refusal_behind
from .._core.server.call import KEPT_CODES, ServerCall
from .._runtime import clock

Behaviour = Callable[..., Any]

# grpcio runs the interceptors of an RPC in one context, where the executor and the trailer guard find this.
# The flag says that the call is being refused by a handler that waits for nothing.
arriving_call: ContextVar[tuple[ServerCall, bool] | None] = ContextVar("resilience_arriving", default=None)

_OPTIONS = ("experimental_non_blocking", "experimental_thread_pool")

_OK, _UNKNOWN = grpc.StatusCode.OK, grpc.StatusCode.UNKNOWN
# An aio handler may have set the code as a number.
_CODES: dict[object, grpc.StatusCode] = {
    None: _OK,
    **{name: code for code in grpc.StatusCode for name in (code, code.value[0])},
}


class _Handler(
    namedtuple(
        "_Handler",
        "request_streaming response_streaming request_deserializer response_serializer "
        "unary_unary unary_stream stream_unary stream_stream",
    ),
    grpc.RpcMethodHandler,  # type: ignore[type-arg]
):
    """A named tuple like grpcio's own, whose `_replace` other interceptors use."""

    __slots__ = ()


# Every call makes these tuples, and their own constructors are several times slower.
_new_tuple = tuple.__new__
_shared_fields = attrgetter(*_Handler._fields[:4])


def arrive(registry: Registry, handler: Any, details: Any) -> ServerCall:
    streaming = bool(handler.request_streaming or handler.response_streaming)
    plan = registry.server_plan(_new_tuple(Route, (details.method, streaming, None, False, False, None)))
    call = ServerCall(plan, details.invocation_metadata, clock.now())
    if handler.response_streaming:
        call.request.is_streaming = True
    return call


def behaviour_of(handler: Any) -> Any:
    if handler.request_streaming:
        return handler.stream_stream if handler.response_streaming else handler.stream_unary
    return handler.unary_stream if handler.response_streaming else handler.unary_unary


def with_behaviour(handler: Any, behaviour: Any, original: Behaviour) -> Any:
    # Interceptors further out log its name, and read the marks that decorators have left on it.
    if marks := getattr(original, "__dict__", None):
        vars(behaviour).update((name, mark) for name, mark in marks.items() if name not in _OPTIONS)
    behaviour.__name__ = getattr(original, "__name__", "handler")
    behaviour.__qualname__ = getattr(original, "__qualname__", "handler")
    if (servicer := getattr(original, "__self__", None)) is not None:
        behaviour.__self__ = servicer
    if handler.request_streaming:
        shapes = (
            (None, None, None, behaviour) if handler.response_streaming else (None, None, behaviour, None)
        )
    else:
        shapes = (
            (None, behaviour, None, None) if handler.response_streaming else (behaviour, None, None, None)
        )
    return _new_tuple(_Handler, _shared_fields(handler) + shapes)


def of_same_kind(behaviour: Behaviour, coroutine: Behaviour, generator: Behaviour) -> Behaviour | None:
    """An aio server runs a function by its kind. None for one that is not async."""
    # A servicer's `async def` is by far the usual case, and `inspect` is slow to say so.
    code = getattr(behaviour, "__code__", None)
    is_plain_coroutine = type(code) is CodeType and code.co_flags & inspect.CO_COROUTINE
    if is_plain_coroutine or inspect.iscoroutinefunction(behaviour):
        return coroutine
    return generator if inspect.isasyncgenfunction(behaviour) else None


def with_options(behaviour: Behaviour, original: Behaviour) -> Behaviour:
    """Those that a sync server reads from a handler's function."""
    for option in _OPTIONS:
        if hasattr(original, option):
            setattr(behaviour, option, getattr(original, option))
    return behaviour


def has_failed(context: Any) -> bool:
    return _CODES.get(context.code()) is not _OK


def end(call: ServerCall, context: Any, error: BaseException | None = None) -> None:
    """Comes before the status goes out, so that the caller's next call finds the permit free."""
    code = _CODES.get(context.code(), _UNKNOWN)
    if error is not None and code is _OK:
        code = status[0] if (status := kept_status(error, context)) else _UNKNOWN
        call.request.note_exception(error)
    if call.request.calls and hasattr(context, "is_active") and not context.is_active():
        call.request.cancel()  # The handler noticed before grpcio told us.
    call.close(code, clock.now())
    trailers = call.trailers(context.trailing_metadata(), code is not _OK)
    if trailers is not None:
        context.set_trailing_metadata(trailers)


def error_in_none(handler: Any) -> Exception | None:
    """For a handler whose response is None: why grpcio will fail to send it, if it will."""
    serializer = handler.response_serializer
    try:
        if handler.response_streaming or (serializer is not None and serializer(None) is not None):
            return None
    except Exception as error:
        return error
    return TypeError("the handler returned None")


def kept_status(error: BaseException, context: Any) -> tuple[grpc.StatusCode, str] | None:
    """The status to pass up for a downstream error that the handler did not catch, if it is one to keep."""
    if has_failed(context):
        return None
    if (refusal := final_refusal_behind(error)) is not None:
        code, details = refusal.code_of_cause, refusal.details_of_cause
    elif isinstance(error, grpc.Call | grpc.aio.AioRpcError):
        code, details = error.code(), error.details() or ""
    else:
        return None
    return (code, details) if code in KEPT_CODES else None
