"""What replicas say of their own health, and when they are asked.

They are asked with `Check`, and never with `Watch`. On the stock sync health service, a watch that ends while
another is being answered deadlocks the whole server. Behind a tracing interceptor, or on an aio server, each
watch holds a thread. Nothing on the wire shows which servers are safe.

Every check costs the server a call, so a channel asks about as often as it has something to lose.
"""

import math
from enum import Enum

TIMEOUT = 1.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.15, 3.0  # The second leaves time within the default `drain`.
_MOST_A_SECOND = 40  # From one channel, to all its replicas.
_ATTEMPTS_FOR_A_CHECK, _ATTEMPTS_IN_A_ROLLOUT = 5, 2
_ROLLOUT = 30.0  # After one replica has come or gone, the next is likely to follow within this time.
_SHARE_OF_AGE = 0.1  # Programs often start together with their servers, whose health is still settling.
_QUIET_AFTER, _IDLE_AFTER, _QUIET_LOOK = 10.0, 60.0, 1.0
_QUICK, _SLOW_FACTOR = 0.1, 25
_FIRST_REST, _REST = 5.0, 300.0


class Rounds:
    """When a channel asks all its replicas."""

    def __init__(self, now: float) -> None:
        self._made_at = self._used_at = self._round_at = now
        self._attempts = self._attempts_since_round = self._reachable = 0
        self._changed_at = now

    def claim(self, attempts: int, replicas: int, reachable: int, now: float) -> bool:
        """Whether a round is due. `attempts` is the sum of the replicas' counts, and falls as they leave."""
        if attempts > self._attempts:
            self._attempts_since_round += attempts - self._attempts
            self._used_at = now
        self._attempts = attempts
        if reachable != self._reachable:
            self._reachable, self._changed_at = reachable, now
        price = _ATTEMPTS_IN_A_ROLLOUT if now < self._changed_at + _ROLLOUT else _ATTEMPTS_FOR_A_CHECK
        is_earned = self._attempts_since_round >= price * replicas
        pause = min(_LONGEST_PAUSE, _SHARE_OF_AGE * (now - self._made_at))
        if not is_earned and (now < self._round_at + pause or now > self._used_at + _IDLE_AFTER):
            return False
        self._round_at, self._attempts_since_round = now, 0
        return True

    def next_look_in(self, replicas: int, now: float) -> float:
        pause = _SHORTEST_PAUSE if now < self._used_at + _QUIET_AFTER else _QUIET_LOOK
        return min(_LONGEST_PAUSE, max(pause, replicas / _MOST_A_SECOND))


class Answer(Enum):
    SERVING = "serving"
    NOT_SERVING = "not serving"
    SILENCE = "silence"  # The server is busy, or the connection was lost.
    FULL = "full"  # So a check may displace a call.
    REFUSAL = "refusal"  # As for want of a token.
    ABSENT = "absent"  # It has no health service.


class ReportedHealth:
    """Of one replica. What it last said holds until it says otherwise, and at first that is "serving"."""

    def __init__(self, is_serving: bool | None = None) -> None:
        self.is_serving = is_serving  # None until this connection's first check is over.
        self.needs_interceptors = False  # The user's, which may add a token.
        self._last_word, self._rest_if_full = True, _FIRST_REST
        self._not_before, self._last_duration = -math.inf, math.inf

    def forget(self) -> None:
        """The connection is lost, and the next may be to another process."""
        if self.is_serving is not None:
            self.is_serving, self._not_before = None, -math.inf

    def claim_check(self, now: float) -> bool:
        if now < self._not_before:
            return False
        self._not_before = now + _REST  # In case its end is never heard.
        return True

    def hear(self, answer: Answer, seconds: float, now: float) -> None:
        # Some health services do real work, such as asking a database. One slow answer may be chance.
        duration, self._last_duration = min(seconds, self._last_duration), seconds
        self._not_before = now + _SLOW_FACTOR * max(0.0, duration - _QUICK)
        if answer is Answer.REFUSAL and not self.needs_interceptors:
            self.needs_interceptors = True
            return
        is_new_process = answer is Answer.REFUSAL and self.is_serving is None
        if answer in (Answer.SERVING, Answer.NOT_SERVING, Answer.ABSENT) or is_new_process:
            self._last_word = answer is not Answer.NOT_SERVING
        self.is_serving = self._last_word
        # One that is out gets no calls from this channel, and has no other way back.
        if self.is_serving and answer is Answer.FULL:
            self._not_before = now + self._rest_if_full
            self._rest_if_full = min(_REST, 4 * self._rest_if_full)
        elif self.is_serving and answer in (Answer.REFUSAL, Answer.ABSENT):
            self._not_before = now + _REST
