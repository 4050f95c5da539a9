"""Runs a `ClientCall` from callbacks: for futures, hedges, aio and commands.

A subclass says how to send, watch and cancel one attempt. Decisions are taken under the lock and acted on
outside it, because sending and cancelling run other people's interceptors and callbacks.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from ..._mechanisms.ticket import Ticket
from ..classify import LOCAL_FAILURE, Reply, Source, classify, reply_in_fake
from ..faults import InjectedError, InjectedFault
from ..refusals import Reason, Refusal
from ..scheduler import Scheduler, Timer
from .attempt import Attempt
from .call import ClientCall

Handle = TypeVar("Handle")


class Driver(ABC, Generic[Handle]):
    finished: Handle | None = None  # What the caller gets. Set once, when the call is over.
    latest: Attempt | None = None  # The last attempt sent.
    on_finished: Callable[[Handle], object] | None = None
    _last_ended: Handle | None = None
    _timer: Timer | None = None
    _turn = 0  # Names the one wake-up that is awaited; any other is stale.

    def __init__(self, call: ClientCall, scheduler: Scheduler) -> None:
        self.call = call
        self.scheduler = scheduler
        self._lock = threading.Lock()
        self._context = call.keep_context()

    @abstractmethod
    def _send(self, attempt: Attempt) -> Handle: ...

    @abstractmethod
    def _watch(self, attempt: Attempt) -> None:
        """Arranges for `attempt_ended`."""

    @abstractmethod
    def _abort(self, handle: Handle) -> None: ...

    @abstractmethod
    def _stand_in(self, cause: Refusal | BaseException | None) -> Handle:
        """The end of a call that no attempt answers: refused, failed to send, or (None) cancelled."""

    def _injected(self, fault: InjectedFault) -> Handle:
        """An attempt that ended as the fault says."""
        return self._stand_in(InjectedError(fault))

    @abstractmethod
    def _changed(self) -> None:
        """An attempt was sent, or the call is over."""

    def _note_start(self, attempt: Attempt) -> None:
        """Under the lock."""

    def _note_end(self) -> None:
        """Of an attempt or of the call, under the lock."""

    def start(self) -> None:
        """Raises whatever sending the first attempt raises, as a bare channel would."""
        self.call.on_interrupt(self._interrupt)
        if self.call.running:  # Its first attempt took the fast path.
            self._follow(self.call.running[0], self.call.running[0].handle)
            return
        try:
            self._advance(0, self.call.started_at, may_raise=True)
        except BaseException:
            self.cancel()  # Nobody will hold the call.
            raise

    def cancel(self) -> bool:
        return self.end_early(None)

    def cancel_soon(self) -> None:
        self.scheduler.call_soon(self.cancel)

    def end_early(self, cause: BaseException | None, timed_out: bool = False) -> bool:
        with self._lock:
            if self.finished is not None:
                return False
            losers = self._conclude(self._stand_in(cause), timed_out)
        self._wind_up(losers)
        return True

    def stop_waiting(self, cause: BaseException) -> None:
        """Ends a call that is between attempts, with its last real error if it has had one."""
        with self._lock:
            if self.finished is not None or self.call.running:
                return
            self._conclude(self._stand_in(cause) if self._last_ended is None else self._last_ended)
        self._wind_up([])

    def attempt_ended(self, attempt: Attempt, reply: Reply) -> None:
        """May be called more than once for an attempt."""
        call, now, losers = self.call, self.scheduler.now(), None
        reply = attempt.cut_short or reply
        try:
            verdict = classify(reply, call.plan, attempt.progress(now))
        except BaseException:  # Nothing else will report this attempt.
            self.cancel()
            raise
        with self._lock:
            if attempt not in call.running:
                return
            if attempt.readers and (call.resumption is not None or not attempt.committed):
                # A reader may be about to return a message, which rules out a retry, or moves the cursor.
                attempt.held_reply = reply
                return
            if verdict.is_retryable and call.retries.are_possible and not self.scheduler.is_available():
                call.retries.stop(Reason.BUDGET)
            delay = call.finish(attempt, reply, verdict, now)
            self._note_end()
            if reply is attempt.cut_short:
                self._last_ended = self._injected(reply.error.fault)
            # If it could not be sent, as on a channel closed meanwhile, the caller is owed the real error.
            elif reply is not LOCAL_FAILURE or self._last_ended is None:
                self._last_ended = attempt.handle
            if call.settled:
                losers = self._conclude(self._last_ended)
            elif delay is not None:
                self._wake_after(delay)
        if losers is not None:
            self._wind_up(losers)
        else:
            self.call.publish()

    def take_permit(self, attempt: Attempt) -> Callable[[], None] | None:
        """As an attempt that cannot be stopped begins. Its permit is held until the result is called.

        None if the attempt is over already. Until now the lease has the permit, so no interruption loses it.
        """
        with self._lock:
            if attempt not in self.call.running:
                return None
            release = attempt.lease.hand_over_permit()
        return lambda: release(self.scheduler.now())

    def _interrupt(self) -> None:
        """The request's caller has left. A call that goes on gets no retry, so it need not wait for one."""
        if self.call.is_unwanted:
            self.cancel_soon()
        else:
            self.scheduler.call_soon(partial(self._advance_in_context, self._turn))

    def _advance(self, turn: int, now: float, may_raise: bool = False) -> None:
        call = self.call
        losers = None
        if call.resumption is not None and call.awaits_retry and not call.resumption.prepare():
            call.retries.stop(Reason.COMMITTED)
        with self._lock:
            if turn != self._turn or self.finished is not None:
                return
            self._turn += 1
            step = call.begin(now)
            if isinstance(step, Ticket) and not self.scheduler.is_available():
                step = call.begin(now)  # Nothing could end a wait, so it is over at once.
            if isinstance(step, Attempt):
                if call.plan.hedge_after is not None and (delay := call.retries.hedge_delay()) is not None:
                    self._wake_after(delay)
            elif isinstance(step, Ticket):
                step.on_decided(partial(self.scheduler.call_soon, self._wake_after(step.patience)))
            elif call.settled:
                failure = self._last_ended
                losers = self._conclude(self._stand_in(step) if failure is None else failure)
        if losers is not None:
            self._wind_up(losers)
        elif isinstance(step, Attempt) and step.fault is not None:
            call.publish()
            # A hedge's timer follows the system's clock, so a delay that it races must be real.
            wait = step.fault.time_to_wait() if call.plan.hedge_after is None else step.fault.delay
            self.scheduler.call_later(wait, partial(self._context.copy().run, self._inject, step, step.fault))
        elif isinstance(step, Attempt):
            self._launch(step, may_raise)

    def _inject(self, attempt: Attempt, fault: InjectedFault) -> None:
        if attempt not in self.call.running:
            return
        if fault.code is None:
            attempt.postpone(self.scheduler.now())
            self._launch(attempt, may_raise=False)
        else:
            attempt.handle = self._injected(fault)
            self.attempt_ended(attempt, reply_to(fault))

    def _launch(self, attempt: Attempt, may_raise: bool) -> None:
        try:
            self.call.publish()
            handle = self._send(attempt)
        except BaseException as error:
            attempt.handle = self._stand_in(error)
            self.attempt_ended(attempt, (reply := reply_in_fake(error)) or LOCAL_FAILURE)
            if (may_raise and (reply is None or self.finished is attempt.handle)) or not isinstance(
                error, Exception
            ):
                raise
            return
        self._follow(attempt, handle)

    def _follow(self, attempt: Attempt, handle: Handle) -> None:
        with self._lock:
            attempt.handle = handle
            is_wanted = self.finished is None
            if is_wanted:
                self.latest = attempt
                self._note_start(attempt)
        if is_wanted:
            self._watch(attempt)
            self._changed()
        else:
            self._abort(handle)

    def _wake_after(self, delay: float) -> "partial[None]":
        if self._timer is not None:
            self._timer.cancel()
        self._turn += 1
        # In the caller's context, so that inner interceptors see the same trace for every attempt.
        wake = partial(self._advance_in_context, self._turn)
        self._timer = self.scheduler.call_later(delay, wake)
        return wake

    def _advance_in_context(self, turn: int) -> None:
        self._context.copy().run(self._advance, turn, self.scheduler.now())

    def _conclude(self, finished: Handle, timed_out: bool = False) -> list[Handle]:
        losers = [attempt.handle for attempt in self.call.running if attempt.handle is not None]
        if timed_out:
            self.call.expire(self.scheduler.now())
        self.call.close(self.scheduler.now())
        if self._timer is not None:
            self._timer.cancel()
        self._note_end()
        self._last_ended = self._timer = None
        self.finished = finished
        return losers

    def _wind_up(self, losers: list[Handle]) -> None:
        try:
            for handle in losers:
                self._abort(handle)
            if losers and self.call.replay is not None:
                self.call.replay.stop_waiting()
            self.call.publish()
        finally:
            self._changed()
            on_finished, self.on_finished = self.on_finished, None
            if on_finished is not None and self.finished is not None:
                on_finished(self.finished)


def reply_to(fault: InjectedFault) -> Reply:
    assert fault.code is not None
    source = Source.SILENCE if fault.is_silence else Source.HANDLER
    return Reply(fault.code, fault.trailers, source, error=InjectedError(fault))
