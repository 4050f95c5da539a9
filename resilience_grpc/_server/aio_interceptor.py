import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

import grpc

from .._core.context import current_request
from .._core.plans.registry import Registry
from .._core.server.call import RUN, ServerCall, Step
from .._runtime import clock
from .._runtime.grpcio_compat import quick_refusal
from .._runtime.loop_scheduler import ON_THIS_LOOP
from .._runtime.spawning import follow_tasks
from .._runtime.waiting import drive_in_task
from .aio_contexts import AsyncContext, ThreadContext, wait_or_respond
from .handlers import (
    arrive,
    arriving_call,
    behaviour_of,
    end,
    error_in_none,
    kept_status,
    of_same_kind,
    with_behaviour,
)
from .sync_behaviours import run_stream, run_unary


class AioServerInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, registry: Registry, is_outermost: bool = False, gives_way: bool = False) -> None:
        self.registry, self._is_outermost = registry, is_outermost
        self._gives_way = gives_way  # To another of ours, hidden inside an interceptor of the user's.
        self._follows_tasks = False

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None or (self._gives_way and arriving_call.get()):
            return handler
        if not self._follows_tasks:  # Only now is there sure to be a loop.
            self._follows_tasks = True
            follow_tasks()
        call, behaviour = arrive(self.registry, handler, handler_call_details), behaviour_of(handler)
        if not self._is_outermost:
            arriving_call.set((call, False))
        if (run := of_same_kind(behaviour, _run_coroutine, _run_generator)) is None:
            run = _run_stream_on_thread if handler.response_streaming else _run_unary_on_thread
            # A sync handler is next heard of on a thread, if ever. This task ends however the RPC does.
            asyncio.current_task().add_done_callback(lambda _: call.leave(clock.now()))  # type: ignore[union-attr]
            await drive_in_task(
                call, call.next(clock.now(), ON_THIS_LOOP, has_worker=False), has_worker=False
            )
        # An interceptor further out may count on the handler's shape, which then refuses as it starts.
        if self._is_outermost and call.admission.refusal is not None:
            return quick_refusal(partial(_run_coroutine, call, handler))
        return with_behaviour(handler, partial(run, call, handler), behaviour)


async def _run_coroutine(call: ServerCall, handler: Any, request: Any, context: Any) -> Any:
    try:
        if (step := _start(call, context)) is not RUN:
            await wait_or_respond(call, context, step)
        response = await behaviour_of(handler)(request, AsyncContext(context, call))
    except BaseException as error:
        await _fail(call, context, error)
        raise
    end(call, context, error_in_none(handler) if response is None else None)
    return response


async def _run_generator(call: ServerCall, handler: Any, request: Any, context: Any) -> AsyncIterator[Any]:
    # If the caller leaves while a message is being sent, grpcio does not come back to the generator.
    context.add_done_callback(lambda _: call.leave(clock.now()))
    try:
        await wait_or_respond(call, context, _start(call, context))
        async with aclosing(behaviour_of(handler)(request, AsyncContext(context, call))) as responses:
            async for response in responses:
                has_fault = call.send_message(clock.now())
                call.pause(clock.now())
                yield response
                call.resume()
                if has_fault:
                    await wait_or_respond(call, context, call.next(clock.now()))
    except BaseException as error:
        await _fail(call, context, error)
        raise
    end(call, context)


def _start(call: ServerCall, context: Any) -> Step:
    now = clock.now()
    current_request.set(call.request)
    call.request.task = asyncio.current_task()
    call.learn_deadline(context.time_remaining(), now)
    return call.next(now, ON_THIS_LOOP)


async def _fail(call: ServerCall, context: Any, error: BaseException) -> None:
    if not isinstance(error, Exception):
        call.leave(clock.now())
        call.close(grpc.StatusCode.CANCELLED, clock.now())
    elif not call.request.is_over:
        end(call, context, error)
        if status := kept_status(error, context):
            with suppress(grpc.aio.AbortError):  # Interceptors further out are owed the handler's own error.
                await context.abort(*status)


def _run_unary_on_thread(call: ServerCall, handler: Any, request: Any, context: Any) -> Any:
    return run_unary(call, handler, request, ThreadContext(context, call))


def _run_stream_on_thread(call: ServerCall, handler: Any, request: Any, context: Any) -> Iterator[Any]:
    # A generator, because grpcio makes this call on the event loop and only iterates on a thread.
    yield from run_stream(
        call,
        lambda *arguments: iter(behaviour_of(handler)(*arguments)),
        request,
        ThreadContext(context, call),
        is_aio=True,
    )
