"""Runs a sync handler under its `ServerCall`, in a sync server or in an aio one.

The interceptor has arranged for `leave` at the end of the RPC.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import grpc

from .._core.context import Steps, current_request
from .._core.server.call import Respond, ServerCall
from .._runtime import clock
from .._runtime.waiting import drive_on_thread
from .handlers import Behaviour, behaviour_of, end, error_in_none, kept_status

_END = object()


def run_unary(call: ServerCall, handler: Any, request: Any, context: Any) -> Any:
    token = current_request.set(call.request)
    try:
        start(call, context)
        response = behaviour_of(handler)(request, context)
    except BaseException as error:
        _fail(call, context, error)
        raise
    finally:
        current_request.reset(token)
    end(call, context, error_in_none(handler) if response is None else None)
    return response


def run_stream(
    call: ServerCall, behaviour: Behaviour, request: Any, context: Any, is_aio: bool = False
) -> Iterator[Any]:
    steps = Steps(call.request)
    held = [_step(call, context, steps, _begin, call, behaviour, request, context)]
    return _responses(call, context, steps, held, is_aio)


def run_non_blocking(
    call: ServerCall, behaviour: Behaviour, request: Any, context: Any, send: Callable[[Any], None]
) -> None:
    """For handlers that return at once and send later, like the stock health `Watch`."""

    def send_response(response: Any) -> None:
        end(call, context) if response is None else call.send_message(clock.now())
        send(response)

    _step(call, context, Steps(call.request), _begin, call, behaviour, request, context, send_response)


def start(call: ServerCall, context: Any) -> None:
    """Raises if the call is answered without its handler."""
    now = clock.now()
    call.learn_deadline(context.time_remaining(), now)
    if isinstance(step := drive_on_thread(call, now), Respond):
        context.set_trailing_metadata(call.trailers(step.trailers, failed=True))
        context.abort(step.code, step.details)


def _begin(call: ServerCall, behaviour: Behaviour, request: Any, context: Any, *send: Any) -> Any:
    start(call, context)
    return behaviour(request, context, *send)


def _responses(call: ServerCall, context: Any, steps: Steps, held: list[Any], is_aio: bool) -> Iterator[Any]:
    """`held` has the handler's iterator. Like grpcio, we only drop it: other calls may be using it too."""

    def advance() -> Any:
        response = next(held[0], _END)
        return _END if response is None and not is_aio else response  # As a sync server takes it.

    try:
        while (response := _step(call, context, steps, advance)) is not _END:
            has_fault = call.send_message(clock.now())
            yield response
            if is_aio and call.has_caller_left:
                steps.run(advance)  # An aio server runs a generator one step past the end of its call.
            if has_fault:
                _step(call, context, steps, start, call, context)
        end(call, context)
    finally:
        steps.run(held.clear)


def _step(call: ServerCall, context: Any, steps: Steps, function: Behaviour, *arguments: Any) -> Any:
    """grpcio does not come back to a stream whose caller has left, so the call is paused between steps."""
    try:
        if not call.resume():
            context.abort(grpc.StatusCode.CANCELLED, "The call has ended")
        return steps.run(function, *arguments)
    except BaseException as error:
        _fail(call, context, error)
        raise
    finally:
        call.pause(clock.now())


def _fail(call: ServerCall, context: Any, error: BaseException) -> None:
    end(call, context, error)
    if status := kept_status(error, context):
        with suppress(Exception):  # Interceptors further out are owed the handler's own error.
            context.abort(*status)
