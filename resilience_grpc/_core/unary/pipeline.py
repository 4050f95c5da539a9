"""A unary call that may be answered by other means than its own attempts.

fallback > collapse > batch > the call's attempts
"""

from collections.abc import Callable, Hashable
from contextvars import copy_context
from functools import partial

from grpc import StatusCode

from ..client.call import ClientCall
from .batch import BatchContext, batch
from .collapse import collapse
from .fallback import Rescue
from .key import Invocation
from .promise import CANCELLED, Promise, Result
from .sharing import interrupt_with
from .transport import Transport

_HIDDEN_IDENTITY = (
    "Calls to %r are not cached, collapsed or batched, because an interceptor on the wrapped channel might "
    "add a caller's identity. If none does, pass trust_interceptors=True to intercept_channel."
)


class UnaryPipeline(Promise):
    """Waits on one step at a time. Cancelling ends that step, whose callback then ends the call."""

    _step: Promise | None = None
    _is_cancelled = False

    def __init__(self, call: ClientCall, invocation: Invocation, transport: Transport) -> None:
        super().__init__()
        self._call, self._invocation, self._transport = call, invocation, transport
        call.reports_itself = False
        call.context = self._context = copy_context()

    def start(self, may_share: bool = True) -> "UnaryPipeline":
        call, plan = self._call, self._call.plan
        needs_key = plan.flights or (plan.fallback and plan.fallback.cache_for)
        if self._invocation.hides_identity and (needs_key or plan.batches):
            plan.observer.warn(_HIDDEN_IDENTITY, plan.method)
            needs_key = may_share = False
        # A batcher's own call could otherwise wait for the very batch that it is to answer.
        self._may_share = may_share and not isinstance(call.request, BatchContext)
        key = self._key() if needs_key else None
        reply = None
        if plan.flights is not None and key is not None and self._may_wait(call):
            reply = collapse(call, key, plan.flights, self._transport, self._fetch)
        self._wait_for(reply or self._fetch(call), partial(self._replied, key))
        return self

    def cancel(self) -> bool:
        self._is_cancelled = True
        return (step := self._step) is not None and step.cancel()

    def _key(self) -> Hashable | None:
        plan = self._call.plan
        try:
            return self._invocation.key(plan)
        except Exception as error:
            plan.observer.warn("A call to %r cannot be compared with others", plan.method, error=error)
            return None

    def _may_wait(self, call: ClientCall) -> bool:
        """If not, sending it gives the proper refusal."""
        return self._may_share and call.started_at < call.deadline and not call.is_unwanted

    def _fetch(self, call: ClientCall) -> Promise:
        plan, reply = call.plan, None
        if plan.batches is not None and self._may_wait(call):
            try:
                audience = self._invocation.audience(plan)
            except Exception:  # Malformed metadata, which sending it will report.
                return self._transport.send(call)
            reply = batch(call, self._invocation, audience, plan.batches, self._transport)
        return reply or self._transport.send(call)

    def _wait_for(self, step: Promise, then: Callable[[Result], None]) -> None:
        self._step = step
        if self._is_cancelled:
            step.cancel()
        step.when_settled(then)

    def _replied(self, key: Hashable | None, reply: Result) -> None:
        call, transport = self._call, self._transport
        if reply.code is not StatusCode.OK and reply is not CANCELLED:
            reply = transport.with_error(reply)
        if call.plan.fallback is None or reply is CANCELLED:
            self._finish(reply)
            return
        rescue = Rescue(call, call.plan.fallback, self._invocation, key)
        if not rescue.is_needed():
            rescue.remember(reply, transport.scheduler.now())
            self._finish(reply)
        elif (cached := rescue.from_cache(transport.scheduler.now())) is not None:
            self._finish(cached)
        elif (handling := self._context.copy().run(rescue.start_handler, reply.error, transport)) is not None:
            interrupt_with(self.cancel, call, transport.scheduler)
            self._wait_for(
                handling, lambda it: self._finish(rescue.from_handler(it) or rescue.from_stub() or reply)
            )
        else:
            self._finish(rescue.from_stub() or reply)

    def _finish(self, result: Result) -> None:
        call, now = self._call, self._transport.scheduler.now()
        if result.degraded is not None:
            call.note_rescue(result.degraded, now)
        call.report(now)
        if call.journal is not None:
            call.journal.publish()
        self._step = None
        self.settle(result)
