"""Different calls made close together become one call of the user's batcher."""

import inspect
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from grpc import StatusCode

from ..classify import ANSWERED, Reply, Source, Verdict, classify, classify_refusal, reply_in
from ..client.call import ClientCall
from ..context import OutboundCall, RequestContext, scope_under
from ..messages import copy_of
from ..refusals import Reason, refusal_in
from .groups import Groups
from .key import Invocation, distinguishing_metadata
from .promise import Promise, Result
from .sharing import SharedWork, wait_in
from .transport import Transport

_OF_CALLERS = ("metadata", "credentials")


class BatchContext(RequestContext):
    """What a batcher's own calls inherit. They stand for its callers' calls, and end once all those have."""

    def abandons(self, call: OutboundCall) -> bool:
        return self.cancelled


class _Member(NamedTuple):
    call: ClientCall
    request: Any


def batch(
    call: ClientCall, invocation: Invocation, audience: Hashable, batches: Groups, transport: Transport
) -> Promise | None:
    """None if the call must go alone."""
    plan = call.plan
    assert plan.batch is not None
    batcher = plan.functions.batchers.get(plan.batch.handler)
    if batcher is None:
        plan.observer.warn(
            "No batcher %r is registered, so %r is not batched", plan.batch.handler, plan.method
        )
        return None
    # A batch is retried as one, so its callers must have the same attempts left.
    key = audience, call.priority, call.retries.count, call.retries.is_sealed, transport.lane
    waiter, candidate = Promise(), SharedWork(key)
    candidate.start = _Batch(call, invocation, batcher, batches, transport).send
    group = batches.join(candidate, waiter, _Member(call, invocation.request), plan.batch.max_size)
    if group is None:
        return None
    assert isinstance(group, SharedWork)
    wait_in(batches, group, waiter, call, transport.scheduler)
    if group.is_closed:
        group.start(group)
    elif group is candidate:
        transport.scheduler.call_later(plan.batch.window, partial(group.start, group))
    return waiter


class _Batch:
    def __init__(
        self,
        first: ClientCall,
        invocation: Invocation,
        batcher: Callable[..., Any],
        batches: Groups,
        transport: Transport,
    ) -> None:
        self._plan, self._invocation, self._batcher = first.plan, invocation, batcher
        self._batches, self._transport = batches, transport
        self._request = BatchContext(first.retries.count, first.retries.is_sealed, first.priority, first.rank)
        self._scope = scope_under(self._request)
        self._once = threading.Lock()

    def send(self, group: SharedWork) -> None:
        if not self._once.acquire(blocking=False) or not (members := self._batches.close(group)):
            return
        self._request.deadline = max(member.call.deadline for member in members.values())
        requests = [member.request for member in members.values()]
        function = partial(self._batcher, requests, **self._options())
        work = self._scope.run(self._transport.run, function, self._batches.running)
        work.when_settled(partial(self._hand_out, list(members)))
        group.over.when_settled(partial(self._stop, work))

    def _options(self) -> dict[str, Any]:
        offered = {
            "metadata": distinguishing_metadata(self._invocation.metadata, self._plan),
            "credentials": self._invocation.credentials,
            "target": self._plan.target,
        }
        wanted = inspect.signature(self._batcher).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
        if not takes_any and (lost := [name for name in _OF_CALLERS if offered[name] and name not in wanted]):
            message = "The batcher for %r has no parameter %r, so its callers' is dropped"
            self._plan.observer.warn(message, self._plan.method, lost[0])
        return {name: value for name, value in offered.items() if takes_any or name in wanted}

    def _stop(self, work: Promise, _: Result) -> None:
        # Calls that have reached their deadline are left to time out, so that their breaker counts it.
        if work.result is None and self._transport.scheduler.now() < self._request.deadline:
            work.cancel()
            self._request.cancel()

    def _hand_out(self, waiters: list[Promise], whole: Result) -> None:
        if whole.code is not StatusCode.CANCELLED:
            self._request.is_over = True
        if whole.code is StatusCode.OK:
            answers = whole.response
            if isinstance(answers, list | tuple) and len(answers) == len(waiters):
                # All are copied before any is handed over, in case two are one object.
                results = [self._result_of(answer) for answer in answers]
            else:
                error = TypeError("a batcher must return a list with one answer for each request")
                results = [self._broken(error)] * len(waiters)
        elif whole.error is None:
            # Everyone has left, or else its task was cancelled, as by the closing of a channel.
            results = [self._result_of(StatusCode.CANCELLED)] * len(waiters)
        else:
            is_status = reply_in(whole.error) is not None
            failure = self._result_of(whole.error) if is_status else self._broken(whole.error)
            results = [failure] * len(waiters)
        for waiter, result in zip(waiters, results, strict=True):
            waiter.settle(result)

    def _result_of(self, answer: Any) -> Result:
        if isinstance(answer, StatusCode) and answer is not StatusCode.OK:
            return self._ended(Result(answer, details=answer.name), classify(Reply(answer), self._plan))
        if isinstance(answer, BaseException):
            # An exception with no status is the batcher's own word on one request.
            reply = reply_in(answer) or Reply(StatusCode.UNKNOWN, source=Source.OUR_SIDE)
            refusal = refusal_in(answer)
            if refusal is not None and refusal.reason is Reason.CIRCUIT_OPEN:
                self._plan.statistics.refused_by = refusal.method
            verdict = classify(reply, self._plan) if refusal is None else classify_refusal(refusal)
            return self._ended(Result(reply.code, error=answer), verdict)
        try:
            self._invocation.responses.check(answer)
        except Exception as error:
            return self._broken(error)
        return self._ended(Result(StatusCode.OK, copy_of(answer)), ANSWERED)

    def _broken(self, error: BaseException) -> Result:
        self._plan.observer.warn("The batcher for %r failed", self._plan.method, error=error)
        result = Result(StatusCode.INTERNAL, details=f"The batcher failed: {error!r}")
        return self._ended(result, classify(Reply(result.code), self._plan))

    def _ended(self, result: Result, verdict: Verdict) -> Result:
        below = self._request.trailer(failed=True)
        assert below is not None
        return result._replace(verdict=verdict._replace(trailer=below))
