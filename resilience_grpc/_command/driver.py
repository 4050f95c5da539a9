"""A user's function, treated as a method: each run is an attempt, and what it raises is a status."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from grpc import StatusCode

from .._client.errors import SyncRejected
from .._client.sync.answer import injected_call
from .._core.classify import Reply, Source, reply_in
from .._core.client.attempt import Attempt
from .._core.client.call import ClientCall
from .._core.client.driver import Driver
from .._core.context import RequestContext, scope_under
from .._core.faults import InjectedFault
from .._core.refusals import Reason, Refusal, final_refusal_behind
from .._core.scheduler import Scheduler
from .._core.unary.promise import CANCELLED, EXPIRED, Promise, Result, settled
from .._core.unary.transport import promise_of
from .._core.wire import KEY, format_trailers, read_header, read_trailer
from .._policy.values import Priority

Errors = tuple[type[BaseException], ...]
TakePermit = Callable[[], Callable[[], None] | None]
Launch = Callable[[TakePermit], Promise]


class Job(NamedTuple):
    """One call of a command."""

    function: Callable[[], Any]
    business_errors: Errors
    follows_write: bool  # The request that calls it may have written already.
    is_single_use: bool  # An argument is, so the function must not be run again.

    def restrict(self, call: ClientCall) -> None:
        if self.is_single_use:
            call.retries.stop(Reason.COMMITTED)


class Run:
    """One attempt. It stands to the calls made inside it as a server's request does."""

    def __init__(self, attempt: Attempt, job: Job) -> None:
        header = read_header(((KEY, attempt.header),))
        self.request = RequestContext(
            header.attempt,
            header.sealed,
            header.priority if header.priority is not None else Priority.NORMAL,
            header.rank,
        )
        self.request.deadline = math.inf if attempt.timeout is None else attempt.started_at + attempt.timeout
        self.request.finish_within = attempt.lease.plan.finish_within
        self.request.may_have_written = job.follows_write
        self._business_errors = job.business_errors

    def judged(self, result: Result) -> Result:
        if result.error is None:
            return result
        self.request.note_exception(result.error)
        return result._replace(code=self._code_of(result.error))

    def reply(self, result: Result) -> Reply:
        trailer = self.request.trailer(failed=result.code is not StatusCode.OK)
        raised = None if result.error is None else reply_in(result.error)
        if trailer is not None and trailer.pushback is None and raised:
            trailer = trailer._replace(pushback=read_trailer(raised.trailers).pushback)
        is_ours = result.error is not None and not isinstance(result.error, Exception)
        source = Source.OUR_SIDE if is_ours else Source.HANDLER
        return Reply(result.code, trailer and format_trailers(trailer), source, error=result.error)

    def _code_of(self, error: BaseException) -> StatusCode:
        if isinstance(error, self._business_errors):
            return StatusCode.FAILED_PRECONDITION
        if (refusal := final_refusal_behind(error)) is not None:
            return refusal.code_of_cause
        if (reply := reply_in(error)) is not None:
            return reply.code
        if isinstance(error, TimeoutError):
            return StatusCode.DEADLINE_EXCEEDED
        return StatusCode.UNAVAILABLE if isinstance(error, ConnectionError) else StatusCode.UNKNOWN


class _Driver(Driver[Promise]):
    """For a function that runs elsewhere, on a pool or in a task, so that its caller can walk away.

    `launch` starts it. It is given `take_permit`, since a run may outlast its attempt.
    """

    def __init__(self, call: ClientCall, scheduler: Scheduler, launch: Launch, job: Job) -> None:
        super().__init__(call, scheduler)
        self._start_run, self._job = launch, job

    def _send(self, attempt: Attempt) -> Promise:
        if self.finished is not None:
            return settled(CANCELLED)
        run, handle = Run(attempt, self._job), Promise()
        work = scope_under(run.request).run(self._start_run, partial(self.take_permit, attempt))
        # A run that is given up on goes on, and may yet do what must not be done twice.
        expired, timer = EXPIRED._replace(origin=run), None
        if attempt.time_left is not None:
            timer = self.scheduler.call_later(attempt.time_left, partial(handle.settle, expired))

        def stop(result: Result) -> None:
            if timer is not None:
                timer.cancel()
            # Calls that have reached their deadline are left to time out, so that their breaker counts it.
            if work.cancel() and result is not expired and not run.request.is_over:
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
            return settled(Result(cause.code, error=SyncRejected(cause)))
        return settled(CANCELLED if cause is None else Result(StatusCode.UNKNOWN, error=cause))

    def _injected(self, fault: InjectedFault) -> Promise:
        ended = injected_call(fault)
        return settled(Result(ended.code(), fault.response, error=ended.exception()))

    def _changed(self) -> None:
        pass


def drive(call: ClientCall, scheduler: Scheduler, launch: Launch, job: Job) -> Promise:
    return promise_of(_Driver(call, scheduler, launch, job), lambda finished: finished.result or CANCELLED)
