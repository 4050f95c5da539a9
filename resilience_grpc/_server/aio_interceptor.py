import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from functools import partial
from time import monotonic
from typing import Any

import grpc

from .._core.registry import Registry
from .._core.request import current_request
from .._core.server_call import REFUSAL_CODE, ServerCall
from .._runtime.waiting import wait_in_task
from .aio_contexts import AsyncContext, ThreadContext
from .handlers import Behaviour, arrive, behaviour_of, end, kept_status, refusing_handler, rewrap
from .sync_behaviours import run_stream, run_unary


class AioServerInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None:
            return None
        call = arrive(self._registry, handler, handler_call_details)
        if call.refusal is None and not _is_async(behaviour_of(handler)):
            # A sync handler is next heard of on a thread, if ever. This task ends however the RPC does.
            task = asyncio.current_task()
            assert task is not None
            await _admit(call, task)
        if call.refusal is not None:
            return refusing_handler(partial(_refuse, call))
        return rewrap(handler, call, _wrap)


def _is_async(behaviour: Behaviour) -> bool:
    return inspect.iscoroutinefunction(behaviour) or inspect.isasyncgenfunction(behaviour)


def _wrap(call: ServerCall, behaviour: Behaviour, streams_responses: bool) -> Behaviour:
    """Keeps the handler's kind, by which grpcio decides how to run it."""
    if call.is_admitted:
        return partial(_run_stream_on_thread if streams_responses else _run_unary_on_thread, call, behaviour)
    return partial(
        _run_coroutine if inspect.iscoroutinefunction(behaviour) else _run_generator, call, behaviour
    )


async def _admit(call: ServerCall, rpc: Any) -> None:
    rpc.add_done_callback(lambda _: call.abandon(monotonic()))
    while (ticket := call.admit(monotonic())) is not None:
        await wait_in_task(ticket)


async def _refuse(call: ServerCall, request: Any, context: Any) -> None:
    await context.abort(REFUSAL_CODE, *call.answer_refusal(monotonic()))


async def _start(call: ServerCall, context: Any) -> AsyncContext:
    await _admit(call, context)
    if not call.start(context.time_remaining(), monotonic()):
        await _refuse(call, None, context)
    current_request.set(call.request)
    return AsyncContext(context, call)


async def _fail(call: ServerCall, context: Any, error: Exception) -> None:
    end(call, context, error)
    if status := kept_status(error, context):
        await context.abort(*status)


async def _run_coroutine(call: ServerCall, behaviour: Behaviour, request: Any, context: Any) -> Any:
    proxy = await _start(call, context)
    try:
        response = await behaviour(request, proxy)
    except Exception as error:
        await _fail(call, context, error)
        raise
    end(call, context)
    return response


async def _run_generator(
    call: ServerCall, behaviour: Behaviour, request: Any, context: Any
) -> AsyncIterator[Any]:
    proxy = await _start(call, context)
    try:
        async with aclosing(behaviour(request, proxy)) as responses:
            async for response in responses:
                call.request.start_fresh_count()
                yield response
    except Exception as error:
        await _fail(call, context, error)
        raise
    end(call, context)


def _run_unary_on_thread(call: ServerCall, behaviour: Behaviour, request: Any, context: Any) -> Any:
    return run_unary(call, behaviour, request, ThreadContext(context, call))


def _run_stream_on_thread(
    call: ServerCall, behaviour: Behaviour, request: Any, context: Any
) -> Iterator[Any]:
    # A generator, because grpcio makes this call on the event loop and only iterates on a thread.
    yield from run_stream(
        call, lambda *arguments: iter(behaviour(*arguments)), request, ThreadContext(context, call)
    )
