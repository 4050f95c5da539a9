"""A unary call that may be answered by other means than its own attempts.

fallback > collapse > batch > the call's attempts
"""

from collections.abc import Callable
from functools import partial

from grpc import StatusCode

from ..client.call import ClientCall
from .batch import BatchContext, batch
from .collapse import collapse
from .fallback import Rescue
from .key import Invocation, SharingKey, sharing_key
from .promise import CANCELLED, Promise, Result
from .sharing import interrupt_with
from .transport import Transport


class UnaryPipeline(Promise):
    """Waits on one step at a time. Cancelling ends that step, whose callback then ends the call."""

    _step: Promise | None = None
    _key: SharingKey | None = None
    _is_cancelled = False

    def __init__(self, call: ClientCall, invocation: Invocation, transport: Transport) -> None:
        super().__init__()
        self._call, self._invocation, self._transport = call, invocation, transport
        call.leave_report_to_caller()
        self._context = call.keep_context()

    def start(self) -> "UnaryPipeline":
        """Raises whatever sending the first attempt raises, as a bare channel would."""
        call, plan, reply = self._call, self._call.plan, None
        try:
            if plan.flights or plan.batches or plan.is_cached:
                self._key = call.cache_key or sharing_key(self._invocation, plan)
            if plan.flights is not None and self._key is not None and self._may_wait(call):
                reply = collapse(call, self._key, plan.flights, self._transport, self._fetch)
            self._wait_for(reply or self._fetch(call), self._replied)
        except BaseException:
            self._finish(CANCELLED)
            raise
        return self

    def cancel(self) -> bool:
        self._is_cancelled = True
        return (step := self._step) is not None and step.cancel()

    def _may_wait(self, call: ClientCall) -> bool:
        """If not, sending it gives the proper answer or refusal."""
        # A batcher's own call could otherwise wait for the very batch that it is to answer.
        if isinstance(self._call.request, BatchContext) or self._call.is_repeat:
            return False
        is_wanted = call.started_at < call.deadline and not call.is_finishing(call.started_at)
        return is_wanted and self._transport.scheduler.is_available()

    def _fetch(self, call: ClientCall) -> Promise:
        plan, reply = call.plan, None
        if plan.batches is not None and self._key is not None and self._may_wait(call):
            reply = batch(call, self._invocation, self._key.audience, plan.batches, self._transport)
        return reply or self._transport.send(call)

    def _wait_for(self, step: Promise, then: Callable[[Result], None]) -> None:
        self._step = step
        if self._is_cancelled:
            step.cancel()
        step.when_settled(then)

    def _replied(self, reply: Result) -> None:
        call, transport = self._call, self._transport
        if reply.code is not StatusCode.OK and reply is not CANCELLED:
            reply = transport.with_error(reply)
        if call.plan.fallback is None or reply is CANCELLED:
            self._finish(reply)
            return
        rescue = Rescue(call, call.plan.fallback, self._invocation, self._key)
        if not rescue.is_needed():
            rescue.remember(reply, transport.scheduler.now())
            self._finish(reply)
        elif (cached := rescue.from_cache(transport.scheduler.now())) is not None:
            self._recover(cached, reply)
        elif (
            handling := self._context.copy().run(rescue.start_handler, self._error_in(reply), transport)
        ) is not None:
            interrupt_with(self.cancel, call, transport.scheduler)
            self._wait_for(handling, partial(self._handled, rescue, reply))
        else:
            self._recover(rescue.from_stub(), reply)

    def _handled(self, rescue: Rescue, failure: Result, returned: Result) -> None:
        if returned is CANCELLED and self._is_cancelled:
            self._finish(CANCELLED)
        else:
            self._recover(rescue.from_handler(returned) or rescue.from_stub(), failure)

    def _recover(self, answer: Result | None, failure: Result) -> None:
        if answer is not None and failure.error is not None:
            failure.error.with_traceback(None)  # Its frames hold it, and the request with it.
        self._finish(answer or failure)

    def _error_in(self, reply: Result) -> BaseException | None:
        unreadable = Result(self._call.code, details="Exception deserializing response!")
        return self._transport.with_error(unreadable).error if reply.error is None else reply.error

    def _finish(self, result: Result) -> None:
        call, now = self._call, self._transport.scheduler.now()
        if result.degraded is not None:
            call.degrade(result.degraded, now)
        call.report(now)
        call.publish()
        self._step = None
        self.settle(result)
