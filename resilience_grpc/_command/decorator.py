"""Makes a command of a user's function."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from grpc import StatusCode

from .._client.attachment import Attachment
from .._client.errors import SyncFailure
from .._client.identity import propagated
from .._client.responses import PlainResponses
from .._core.client.call import ClientCall
from .._core.context import current_request
from .._core.plans.routes import Route
from .._core.unary.key import Invocation
from .._core.unary.pipeline import UnaryPipeline
from .._core.unary.promise import CANCELLED, Promise, Result
from .._core.unary.transport import Transport
from .._runtime import clock
from .._runtime.runners import wait_for
from .._runtime.spawning import follow_tasks
from .driver import Errors, Job
from .transports import LoopTransport, ThreadTransport

# What a run takes from one of these, such as a file, is not there for another run.
_SINGLE_USE = (Iterator, AsyncIterator)


def command(function: Callable[..., Any], name: str, business_errors: Errors, attachment: Attachment) -> Any:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator cannot be a command: its work is done after it has returned")
    route = Route(f"/{name}", False, attachment.target, is_command=True)
    registry, threads = attachment.registry, attachment.threads

    def job_of(run: Any, args: Any, kwargs: Any) -> Job:
        outer = current_request.get()
        follows_write = outer is not None and outer.may_have_written and not outer.is_over
        is_single_use = any(isinstance(each, _SINGLE_USE) for each in (*args, *kwargs.values()))
        return Job(
            functools.partial(run, function, args, kwargs), business_errors, follows_write, is_single_use
        )

    def start(transport: Transport, args: Any, kwargs: Any) -> Promise:
        plan = registry.client_plan(route)
        request = _request(function, args, kwargs) if plan.is_indirect else None
        invocation = Invocation(request, PlainResponses(), attachment, ambient=propagated)
        if plan.limiter is not None:
            threads.loops.end_calls_of_closed_loops()
        call = ClientCall(plan, None, clock.now(), attachment.writes)
        return UnaryPipeline(call, invocation, transport).start()

    @functools.wraps(function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        transport = ThreadTransport(attachment, job_of(_finished_value, args, kwargs))
        return _value_of(wait_for(start(transport, args, kwargs)))

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        transport = LoopTransport(attachment, job_of(_awaited_value, args, kwargs))
        return _value_of(await transport.outcome_of(start(transport, args, kwargs)))

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return awaited if is_async else blocking


# A run's request lasts as long as its function, even if its caller has stopped waiting.
async def _awaited_value(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    follow_tasks()
    request = current_request.get()
    assert request is not None
    request.task = asyncio.current_task()
    try:
        return await function(*args, **kwargs)
    finally:
        request.is_over, request.task = True, None


def _finished_value(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    request = current_request.get()
    assert request is not None
    try:
        value = function(*args, **kwargs)
    finally:
        request.is_over = True
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("a command that returns a coroutine must be `async def`; put @command nearest to it")
    return value


def _request(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a fallback handler or batcher is given: the only argument, or all of them by name."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return next(iter(bound.arguments.values())) if len(bound.arguments) == 1 else dict(bound.arguments)


def _value_of(result: Result) -> Any:
    if result.code is StatusCode.OK:
        return result.response
    raise SyncFailure(CANCELLED.code, CANCELLED.details) if result.error is None else result.error
