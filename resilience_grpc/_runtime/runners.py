"""Runs a user's function, sync or async, for a caller of either kind. Each is one half of a `Transport`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from typing import Any

from grpc import StatusCode

from .._core.hooks import is_interruption
from .._core.scheduler import Scheduler
from .._core.unary.promise import CANCELLED, Promise, Result, settled
from .._core.unary.transport import Guard
from .loop_scheduler import LoopScheduler
from .threads import Threads
from .wakeup import Wakeup

Function = Callable[[], Any]

_LONGEST_CLEAN_UP = 10.0  # A rollback may hang on the very connection that the function hung on.


def result_of(function: Function, guard: Guard) -> Result:
    try:
        with guard():
            return Result(StatusCode.OK, function())
    except BaseException as error:
        if is_interruption(error):
            raise
        return Result(StatusCode.UNKNOWN, error=error)


def wait_for(promise: Promise) -> Result:
    if promise.result is None:
        wakeup = Wakeup()
        try:
            promise.when_settled(wakeup.wake)
            wakeup.wait()
        except BaseException:
            promise.cancel()
            raise
    assert promise.result is not None
    return promise.result


class OnThreads:
    lane: Hashable = "threads"
    # The caller's own thread is free to do the work, and may have a connection that only it can use.
    _is_inline = False

    def __init__(self, scheduler: Scheduler, threads: Threads) -> None:
        self.scheduler = scheduler
        self._threads = threads

    def run(self, function: Function, guard: Guard) -> Promise:
        finish = partial(run_to_end, function)
        if self._is_inline and not inspect.iscoroutinefunction(function):
            return settled(result_of(finish, guard))
        promise, context = Promise(), copy_context()
        try:
            self._threads.workers.run(lambda: promise.settle(context.run(result_of, finish, guard)))
        except RuntimeError as error:
            promise.settle(Result(StatusCode.UNKNOWN, error=error))
        return promise


class OnLoop:
    # They are cleaning up, which another cancellation would end.
    _stopped: tuple[asyncio.Task[Any], ...] = ()

    def __init__(self, scheduler: LoopScheduler, threads: Threads) -> None:
        self.lane, self.scheduler = scheduler.loop, scheduler
        self._threads = threads

    def run(self, function: Function, guard: Guard) -> Promise:
        """Settling the promise first cancels the work."""
        promise, task = Promise(), self.lane.create_task(self.result_of(function, guard))
        task.add_done_callback(
            lambda _: promise.settle(CANCELLED if task.cancelled() or task.exception() else task.result())
        )
        promise.when_settled(lambda _: self._stop(task))
        return promise

    def _stop(self, task: asyncio.Task[Any]) -> None:
        if self.lane.is_closed() or task.done() or task in self._stopped:
            return
        self._stopped += (task,)
        task.cancel()
        timer = self.lane.call_later(_LONGEST_CLEAN_UP, task.cancel)
        task.add_done_callback(partial(self._forget, timer))

    def _forget(self, timer: asyncio.TimerHandle, task: asyncio.Task[Any]) -> None:
        timer.cancel()
        self._stopped = tuple(each for each in self._stopped if each is not task)

    async def result_of(self, function: Function, guard: Guard) -> Result:
        try:
            if not inspect.iscoroutinefunction(function):
                # It may block, and the loop has other calls to serve.
                result = await self._on_worker(partial(copy_context().run, result_of, function, guard))
                if not inspect.isawaitable(result.response):
                    return result
                function, guard = (lambda: result.response), nullcontext
            with guard():
                return Result(StatusCode.OK, await function())
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError | GeneratorExit) or is_interruption(error):
                raise
            return Result(StatusCode.UNKNOWN, error=error)

    def _on_worker(self, work: Callable[[], Result]) -> Awaitable[Result]:
        over: Future[Result] = Future()

        def run() -> None:
            if over.set_running_or_notify_cancel():
                over.set_result(work())

        self._threads.workers.run(run)
        return asyncio.wrap_future(over)


def run_to_end(function: Function) -> Any:
    value = function()
    return asyncio.run(asyncio.wait_for(value, None)) if inspect.isawaitable(value) else value
