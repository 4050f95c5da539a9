"""Where a command's function runs: where its caller is, or elsewhere if that caller must be able to leave."""

import asyncio
import functools
import math
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import copy_context
from typing import Any

from grpc import StatusCode

from .._client.attachment import Attachment
from .._client.errors import CommandTimeout, SyncFailure
from .._client.sync.answer import SyncAnswer
from .._client.sync.blocking import run_blocking
from .._core.client.attempt import Attempt
from .._core.client.call import ClientCall
from .._core.context import RequestContext, current_request
from .._core.refusals import causes_of
from .._core.unary.promise import CANCELLED, Promise, Result, settled
from .._runtime.loop_scheduler import LoopScheduler
from .._runtime.runners import OnLoop, OnThreads, result_of
from .._runtime.scope import restore
from .driver import Job, Run, TakePermit, drive

# A caller whose time is up waits this much longer, so that its next call usually finds the permit free.
_QUICK_CLEAN_UP = 0.05


def _with_error(failure: Result) -> Result:
    if failure.error is not None:
        return failure
    kind = CommandTimeout if failure.code is StatusCode.DEADLINE_EXCEEDED else SyncFailure
    return failure._replace(error=kind(failure.code, failure.details))


class _Wait(asyncio.Future[None]):
    """Passes a cancellation on at once, as a task does. A loop that shuts down then cancels nothing twice."""

    def __init__(self, pass_on: Callable[[], None]) -> None:
        super().__init__()
        self._pass_on = pass_on

    def cancel(self, msg: Any = None) -> bool:
        if is_cancelled := super().cancel(msg):
            self._pass_on()
        return is_cancelled


class LoopTransport(OnLoop):
    """With no deadline a function runs in its caller's task, where it meets cancellation as it would bare."""

    with_error = staticmethod(_with_error)
    _due: tuple[TakePermit, RequestContext | None, Promise] | None = None  # A run for the caller to make.
    _changed: asyncio.Future[None] | None = None
    _returned: Result | None = None  # By a task of its own, some turns of the loop before the caller hears.

    def __init__(self, attachment: Attachment, job: Job) -> None:
        super().__init__(LoopScheduler(asyncio.get_running_loop(), attachment.threads), attachment.threads)
        self._job = job
        self._tasks: dict[Promise, Any] = {}  # In which it is running, for this caller alone.

    def send(self, call: ClientCall) -> Promise:
        plan = call.plan
        may_leave = min(call.deadline, plan.attempt_timeout) < math.inf or plan.hedge_after is not None

        def launch(take_permit: TakePermit) -> Promise:
            if may_leave or call.is_shared:
                return self.run(functools.partial(self._run, take_permit, not call.is_shared), nullcontext)
            self._due = take_permit, current_request.get(), (work := Promise())
            self._wake()
            return work

        self._job.restrict(call)
        return self._keep_open(drive(call, self.scheduler, launch, self._job), None)

    async def outcome_of(self, promise: Promise) -> Result:
        """A caller that is cancelled waits for the function's clean-up, as if it had called it directly."""
        promise.when_settled(self._wake)
        try:
            while promise.result is None:
                if self._due is None:
                    self._changed = _Wait(self._stop_tasks)
                    await self._changed
                elif (unheard := await self._run_here(promise)) is not None:
                    return unheard
            if promise.result is CANCELLED:
                raise asyncio.CancelledError
            if self._tasks and (promise.result.error is not None or promise.result.degraded):
                await asyncio.wait(self._tasks.values(), timeout=_QUICK_CLEAN_UP)
            return promise.result
        except asyncio.CancelledError as cancellation:
            if self._returned is not None and promise.result is not CANCELLED:
                _put_off(cancellation)  # The work is done, and its result must not be lost.
                return self._returned
            promise.cancel()
            if not self._tasks or (caught := await _result_of_last([*self._tasks.values()])) is None:
                raise
            return caught

    def _wake(self, _: object = None) -> None:
        changed, self._changed = self._changed, None
        if changed is not None and not (changed.done() or self.lane.is_closed()):
            changed.set_result(None)

    def _stop_tasks(self) -> None:
        for task in self._tasks.values():
            self._stop(task)

    async def _run_here(self, promise: Promise) -> Result | None:
        """Its result, if the call has been given up meanwhile."""
        task = asyncio.current_task()
        assert self._due is not None and task is not None
        (take_permit, request, work), self._due = self._due, None
        token, cancellations = current_request.set(request), task.cancelling()
        try:
            result = await self.result_of(functools.partial(self._run, take_permit, False), nullcontext)
        finally:
            restore(token, request)
        causes = () if result.error is None else causes_of(result.error)
        is_clean_up = any(isinstance(each, asyncio.CancelledError) for each in causes)
        if is_clean_up and task.cancelling() > cancellations:
            promise.cancel()  # Its clean-up has failed, which is no reason for a retry or a fallback.
        return None if work.settle(result) else result

    async def _run(self, take_permit: TakePermit, is_own_task: bool) -> Any:
        if (release := take_permit()) is None:
            raise asyncio.CancelledError
        running = self._keep_open(Promise(), asyncio.current_task())
        running.when_settled(lambda _: release())
        if is_own_task:
            self._tasks[running] = asyncio.current_task()
        try:
            value = await self._job.function()
            if is_own_task and self._tasks[running] not in self._stopped:
                self._returned = Result(StatusCode.OK, value)
            return value
        finally:
            self._tasks.pop(running, None)
            running.cancel()

    def _keep_open(self, promise: Promise, owner: object) -> Promise:
        """So that it is cancelled if the loop closes."""
        self.scheduler.open_calls[promise] = owner
        promise.when_settled(lambda _: self.scheduler.open_calls.pop(promise, None))
        return promise


def _put_off(cancellation: asyncio.CancelledError) -> None:
    """Until the task's next wait, unless by then it has left the timeout that caused it."""
    task = asyncio.current_task()
    assert task is not None
    requests = task.cancelling()

    def cancel_again() -> None:
        if task.cancelling() >= requests:
            task.uncancel()
            task.cancel(*cancellation.args[:1])

    task.get_loop().call_soon(cancel_again)


async def _result_of_last(tasks: list[asyncio.Task[Result]]) -> Result | None:
    """If it has caught its cancellation."""
    await asyncio.wait(tasks)
    return None if tasks[-1].cancelled() else tasks[-1].result()


class ThreadTransport(OnThreads):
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
            # In the caller's context, which the function may change.
            token = current_request.set(run.request)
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
