"""A user's function, treated as a method: each run is an attempt, and what it raises is a status."""

import math
from collections.abc import Callable
from contextvars import Context
from functools import partial

from grpc import StatusCode

from .._core.client.account import NORMAL
from .._core.client.attempt import Attempt, Reply
from .._core.client.call import ClientCall
from .._core.client.driver import Driver
from .._core.context import RequestContext
from .._core.raised import reply_in
from .._core.refusals import Refusal
from .._core.scheduler import Scheduler
from .._core.unary.promise import CANCELLED, EXPIRED, Promise, Result, settled
from .._core.unary.sharing import scope_under
from .._core.wire import KEY, format_trailers, read_header

Errors = tuple[type[BaseException], ...]


class Run:
    """One attempt. It stands to the calls made inside it as a server's request does."""

    def __init__(self, attempt: Attempt, business_errors: Errors) -> None:
        header = read_header(((KEY, attempt.header),))
        self.request = RequestContext(
            header.attempt, header.sealed, header.priority if header.priority is not None else NORMAL
        )
        self.request.deadline = math.inf if attempt.timeout is None else attempt.started_at + attempt.timeout
        self.scope: Context = scope_under(self.request)
        self._business_errors = business_errors

    def judged(self, result: Result) -> Result:
        return result if result.error is None else result._replace(code=self._code_of(result.error))

    def reply(self, result: Result) -> Reply:
        trailer = self.request.trailer(failed=result.code is not StatusCode.OK)
        is_local = result.error is not None and not isinstance(result.error, Exception)
        return Reply(result.code, trailer and format_trailers(trailer), is_local)

    def _code_of(self, error: BaseException) -> StatusCode:
        if isinstance(error, self._business_errors):
            return StatusCode.FAILED_PRECONDITION
        if (reply := reply_in(error)) is not None:
            return reply.code
        if isinstance(error, TimeoutError):
            return StatusCode.DEADLINE_EXCEEDED
        return StatusCode.UNAVAILABLE if isinstance(error, ConnectionError) else StatusCode.UNKNOWN


class CommandDriver(Driver[Promise]):
    """For a function that runs elsewhere, on a pool or in a task, so that its caller can walk away.

    `launch` starts it. For an isolated one it is given a `release` to call when its thread is free again.
    """

    def __init__(
        self,
        call: ClientCall,
        scheduler: Scheduler,
        launch: Callable[[Callable[[], None]], Promise],
        business_errors: Errors,
        refused: Callable[[Refusal], BaseException],
        keeps_permit: bool,
    ) -> None:
        super().__init__(call, scheduler)
        self._start_run, self._business_errors = launch, business_errors
        self._refused, self._keeps_permit = refused, keeps_permit
        self.promise = Promise()
        self.promise.when_settled(lambda result: self.end_early(None, timed_out=result is EXPIRED))

    def _send(self, attempt: Attempt) -> Promise:
        release = self.take_permit(attempt) if self._keeps_permit else lambda: None
        if self.outcome is not None:
            release()
            return settled(CANCELLED)
        run, handle = Run(attempt, self._business_errors), Promise()
        work = run.scope.copy().run(self._start_run, release)
        timer = None
        if attempt.timeout is not None:
            timer = self.scheduler.call_later(attempt.timeout, partial(handle.settle, EXPIRED))

        def stop(result: Result) -> None:
            if timer is not None:
                timer.cancel()
            # Calls that have reached their deadline are left to time out, so that their breaker counts it.
            if work.cancel() and result is not EXPIRED:
                run.request.cancel()

        handle.when_settled(stop)
        work.when_settled(lambda result: handle.settle(run.judged(result)._replace(origin=run)))
        return handle

    def _watch(self, attempt: Attempt) -> None:
        attempt.handle.when_settled(partial(self._ended, attempt))

    def _ended(self, attempt: Attempt, result: Result) -> None:
        run = result.origin
        self.attempt_ended(attempt, Reply(result.code) if run is None else run.reply(result))

    def _abort(self, handle: Promise) -> None:
        handle.cancel()

    def _stand_in(self, cause: Refusal | BaseException | None) -> Promise:
        if isinstance(cause, Refusal):
            return settled(Result(cause.code, error=self._refused(cause)))
        return settled(CANCELLED if cause is None else Result(StatusCode.UNKNOWN, error=cause))

    def _changed(self) -> None:
        if self.outcome is not None:
            self.outcome.when_settled(self.promise.settle)
