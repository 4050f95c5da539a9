"""Runs a user's function under the client policies: inline, on its own pool, or in a task."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import nullcontext
from contextvars import copy_context
from typing import Any

from grpc import StatusCode

from .._client.attachment import Attachment
from .._client.errors import CommandTimeout, SyncFailure
from .._client.identity import propagated
from .._client.responses import PlainResponses
from .._client.sync.answer import SyncAnswer
from .._client.sync.blocking import run_blocking
from .._core.client.attempt import Attempt
from .._core.client.call import ClientCall
from .._core.context import current_request
from .._core.plans.routes import Route
from .._core.unary.key import Invocation
from .._core.unary.pipeline import UnaryPipeline
from .._core.unary.promise import CANCELLED, Promise, Result, settled
from .._core.unary.transport import Transport
from .._runtime import clock
from .._runtime.loop_scheduler import LoopScheduler
from .._runtime.runners import OnLoop, OnThreads, result_of, wait_for
from .._runtime.spawning import follow_tasks
from .driver import Errors, Job, Run, TakePermit, drive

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
        transport = _ThreadTransport(attachment, job_of(_finished_value, args, kwargs))
        return _value_of(wait_for(start(transport, args, kwargs)))

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        transport = _LoopTransport(attachment, job_of(_awaited_value, args, kwargs))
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


def _with_error(failure: Result) -> Result:
    if failure.error is not None:
        return failure
    kind = CommandTimeout if failure.code is StatusCode.DEADLINE_EXCEEDED else SyncFailure
    return failure._replace(error=kind(failure.code, failure.details))


class _LoopTransport(OnLoop):
    with_error = staticmethod(_with_error)
    _task: asyncio.Task[Result] | None = None  # In which the function is running, for this caller alone.

    def __init__(self, attachment: Attachment, job: Job) -> None:
        super().__init__(LoopScheduler(asyncio.get_running_loop(), attachment.threads), attachment.threads)
        self._job = job

    def send(self, call: ClientCall) -> Promise:
        def launch(take_permit: TakePermit) -> Promise:
            return self.run(functools.partial(self._run, call, take_permit), nullcontext)

        self._job.restrict(call)
        return self._keep_open(drive(call, self.scheduler, launch, self._job), None)

    async def outcome_of(self, promise: Promise) -> Result:
        """A caller that is cancelled waits for the function's clean-up, as if it had called it directly."""
        over = asyncio.Event()
        promise.when_settled(lambda _: over.set())
        try:
            await over.wait()
            if promise.result is None or promise.result is CANCELLED:
                raise asyncio.CancelledError
            return promise.result
        except asyncio.CancelledError:
            promise.cancel()
            if (task := self._task) is None:
                raise
            await asyncio.wait([task])
            if task.cancelled():
                raise
        return task.result()  # It has caught the cancellation.

    async def _run(self, call: ClientCall, take_permit: TakePermit) -> Any:
        if (release := take_permit()) is None:
            raise asyncio.CancelledError
        task = asyncio.current_task()
        self._task, running = None if call.is_shared else task, self._keep_open(Promise(), task)
        running.when_settled(lambda _: release())
        try:
            return await self._job.function()
        finally:
            self._task = None if self._task is task else self._task
            running.cancel()

    def _keep_open(self, promise: Promise, owner: object) -> Promise:
        """So that it is cancelled if the loop closes."""
        self.scheduler.open_calls[promise] = owner
        promise.when_settled(lambda _: self.scheduler.open_calls.pop(promise, None))
        return promise


class _ThreadTransport(OnThreads):
    with_error = staticmethod(_with_error)

    def __init__(self, attachment: Attachment, job: Job) -> None:
        super().__init__(attachment.scheduler, attachment.threads)
        self._attachment, self._job = attachment, job

    def send(self, call: ClientCall) -> Promise:
        self._job.restrict(call)
        if not (call.plan.is_isolated or call.is_shared):
            self._is_inline = True
            return settled(self._run_inline(call))
        return drive(call, self.scheduler, functools.partial(self._launch, call), self._job)

    def _launch(self, call: ClientCall, take_permit: TakePermit) -> Promise:
        plan, work, context = call.plan, Promise(), copy_context()

        def run() -> None:
            if (release := take_permit()) is None:
                return
            guard = plan.flights.running if plan.flights else nullcontext
            result = work.result or context.run(result_of, self._job.function, guard)
            release()
            work.settle(result)

        try:
            if plan.is_isolated and plan.limiter is not None:
                self._threads.pool(plan.limiter, plan.method).run(run, plan.limiter.limit)
            else:
                self._threads.workers.run(run)
        except RuntimeError as error:
            work.settle(Result(StatusCode.UNKNOWN, error=error))
        return work

    def _run_inline(self, call: ClientCall) -> Result:
        def send(attempt: Attempt) -> tuple[Any, SyncAnswer]:
            run = Run(attempt, self._job)
            call.on_interrupt(run.request.cancel)
            token = current_request.set(
                run.request
            )  # In the caller's context, which the function may change.
            try:
                result = run.judged(result_of(self._job.function, nullcontext))
            finally:
                current_request.reset(token)
            trailers = run.reply(result).trailers
            if result.error is not None:
                raise SyncFailure(result.code, "", result.error, trailers=trailers)
            return result.response, SyncAnswer(None, trailers=trailers)

        try:
            return Result(StatusCode.OK, run_blocking(call, send, True, self._attachment)[0])
        except SyncFailure as failure:
            return Result(failure.code(), error=failure.exception())
        except BaseException as error:
            return Result(StatusCode.UNKNOWN, error=error)
