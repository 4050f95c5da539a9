"""A driver whose responses may be a stream. Its reader borrows the running attempt for each message.

So it knows when the caller is waiting, which is when silence counts, and what the caller has been handed.
"""

import math
from functools import partial
from typing import Any

from grpc import StatusCode

from ..._policy.values import format_duration
from ..classify import Reply, Source
from ..faults import InjectedFault
from ..scheduler import Timer
from .attempt import Attempt
from .driver import Driver, reply_to

NO_MESSAGE: Any = object()

# A process that was held up may run a timer before it has read the message that came in time.
_SECOND_LOOK, _LONGEST_SECOND_LOOK = 0.01, 0.25
_GIVEN_UP = InjectedFault(StatusCode.UNAVAILABLE, details="The stream's replica has stopped answering")


class StreamDriver(Driver[Any]):
    _silence_timer: Timer | None = None  # One for all the messages of a stream.

    def is_readable(self, after: Attempt | None) -> bool:
        """Whether there is a running attempt, for a reader who is done with `after`."""
        attempt = self.latest
        return (
            attempt is not None
            and attempt is not after
            and attempt in self.call.running
            and not attempt.is_stalled
        )

    def borrow(self, after: Attempt | None, wants_message: bool = False) -> Attempt | None:
        """That attempt. Each is handed to `give_back`."""
        with self._lock:
            attempt = self.latest
            if attempt is None or not self.is_readable(after):
                return None
            if self.call.streams_responses and (wants_message or not attempt.delivered):
                now, fault = self.scheduler.now(), attempt.later_fault
                if fault is not None and attempt.delivered >= fault.after_messages:
                    self._stall(attempt, fault, now)
                    return None
                attempt.awaited_since = attempt.awaited_since or now
                if self._silence_timer is None and attempt.limit_on_silence[1] < math.inf:
                    self._time_silence(attempt, now)
            attempt.readers, attempt.is_unread = attempt.readers + 1, False
            return attempt

    def give_back(self, attempt: Attempt, message: Any = NO_MESSAGE, *, got_headers: bool = False) -> None:
        call, got_message = self.call, message is not NO_MESSAGE
        if got_message and (resumption := call.resumption) is not None:
            resumption.note(message)  # The attempt cannot end until it has been given back.
        with self._lock:
            attempt.readers -= 1
            call.count_write()
            if (got_message or got_headers) and not attempt.delivered and self.finished is None:
                call.commit(attempt, self.scheduler.now(), got_message)
                if got_message:
                    self._stop_timing_silence()  # The next limit may be shorter.
            if got_message:
                attempt.delivered += 1
            if got_message or (got_headers and not attempt.readers):
                attempt.awaited_since = None
            reply, attempt.held_reply = attempt.held_reply, None
        call.publish()
        if reply is not None:
            self.attempt_ended(attempt, reply)

    def is_final(self, attempt: Attempt) -> bool:
        """Whether no other attempt can take this one's place."""
        return attempt.committed or (attempt is self.latest and not self.call.may_send_again)

    def source_of_headers(self) -> Any:
        """For a call that is over. A stream keeps the headers that it had when it was cancelled."""
        latest = self.latest
        return latest.handle if latest is not None and latest.committed else self.finished

    def _note_start(self, attempt: Attempt) -> None:
        if self.call.streams_responses and attempt.lease.replica is not None:
            attempt.lease.end_if_silent = partial(self._give_up_soon, attempt)

    def _note_end(self) -> None:
        self._stop_timing_silence()

    def _time_silence(self, attempt: Attempt, now: float) -> None:
        """Messages do not move the timer. When it fires it finds how much time is really left."""
        self._silence_timer = None
        if (due := attempt.silent_at()) < math.inf:
            self._silence_timer = self.scheduler.call_later(due - now, partial(self._check_silence, attempt))

    def _check_silence(self, attempt: Attempt, seen: tuple[int, float] | None = None) -> None:
        with self._lock:
            now, due = self.scheduler.now(), attempt.silent_at()
            if attempt not in self.call.running:
                return
            self._stop_timing_silence()
            if now < due:
                self._time_silence(attempt, now)
                return
            if seen != (wait := (attempt.delivered, due)):
                pause = min(_SECOND_LOOK + now - due, _LONGEST_SECOND_LOOK)
                self._silence_timer = self.scheduler.call_later(
                    pause, partial(self._check_silence, attempt, wait)
                )
                return
            setting, seconds = attempt.limit_on_silence
        details = f"No message came for {format_duration(seconds)} (stream.{setting})"
        self._cut(
            attempt, reply_to(InjectedFault(StatusCode.DEADLINE_EXCEEDED, details=details, is_silence=True))
        )

    def _stop_timing_silence(self) -> None:
        if self._silence_timer is not None:
            self._silence_timer.cancel()
            self._silence_timer = None

    def _give_up_soon(self, attempt: Attempt, since: float) -> None:
        def give_up() -> None:
            if (attempt.awaited_since or math.inf) <= since:
                self._cut(attempt, reply_to(_GIVEN_UP)._replace(source=Source.LOST_CONNECTION))

        self.scheduler.call_soon(give_up)

    def _stall(self, attempt: Attempt, fault: InjectedFault, now: float) -> None:
        time_left = None if self.call.deadline == math.inf else self.call.deadline - now
        fault = fault.within(time_left, attempt.limit_on_silence[1])
        attempt.later_fault, attempt.is_stalled = None, True

        def go_on() -> None:
            if fault.code is not None:
                self._cut(attempt, reply_to(fault))
            attempt.is_stalled = False
            self._changed()

        self.scheduler.call_later(fault.time_to_wait(), go_on)

    def _cut(self, attempt: Attempt, reply: Reply) -> None:
        """Ends a stream's attempt as if its server had."""
        with self._lock:
            if attempt not in self.call.running or attempt.cut_short is not None:
                return
            attempt.cut_short = reply
        self._abort(attempt.handle)
        self.attempt_ended(attempt, reply)
