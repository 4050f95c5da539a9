"""Whether a server has room for its calls beside our health watch.

On some servers each watch holds a thread, and nothing on the wire shows which they are. A health check takes
no work, so one that is not answered promptly has waited for a thread. Such a *probe* is sent:

- when the watch begins, and then at growing intervals, since an idle client's watch holds a thread too;
- when a call is late, within a budget.

If a probe goes unanswered, the watch is given up. The server may only have been busy, so the watch is tried
again, after a longer rest each time.
"""

import math
from collections.abc import Hashable

from .replica import Replica

LOOK_EVERY = 0.1  # While it is alert.
_IDLE_AFTER = 5.0
_PATIENCE, _ROUND_TRIPS = 0.1, 3  # With TLS, a probe may have to wait for the watch's handshake.
_GUESSED_ROUND_TRIP = 0.04
_FIRST_GAP, _LONGEST_GAP = 0.3, 10.0
_LATE = 1.5  # Times the replica's recent latency.
_BURST, _EARNED_IN = 10, 5.0  # The budget for late calls: this many at once, and then one in that time.
_FIRST_REST = 60.0
_GROWTH = 3


class Room:
    def __init__(self) -> None:
        self._round_trip: float | None = None
        self._rest, self._lacking_until = _FIRST_REST, -math.inf
        self._budget_from = self._used_at = -math.inf
        self._attempts = 0
        self.begin_watch()

    def begin_watch(self) -> None:
        self._gap, self._routine_at = _FIRST_GAP, -math.inf
        self._is_probing = False
        self._calls: set[Hashable] = set()  # These have been in flight since `_calls_since`.
        self._calls_since = math.inf

    def is_lacking(self, now: float) -> bool:
        return now < self._lacking_until

    def is_alert(self, now: float) -> bool:
        """While the watch is new or the replica is in use. An idle channel should seldom wake."""
        return self._gap < _LONGEST_GAP or now < self._used_at + _IDLE_AFTER

    def claim_probe(self, replica: Replica, now: float) -> float | None:
        """The timeout of a probe, if one is due. Its end must be reported to `hear`."""
        if replica.attempts != self._attempts:
            self._attempts, self._used_at = replica.attempts, now
        self._calls &= replica.calls
        if not self._calls:
            self._calls, self._calls_since = set(replica.calls), now
        if self._is_probing:
            return None
        is_late = now - self._calls_since > _LATE * (replica.latency or 0.0)
        if now >= self._routine_at:
            self._routine_at, self._gap = now + self._gap, min(_LONGEST_GAP, _GROWTH * self._gap)
        elif is_late and now >= self._budget_from + _EARNED_IN:
            self._budget_from = max(self._budget_from, now - _BURST * _EARNED_IN) + _EARNED_IN
        else:
            return None
        self._is_probing = True
        round_trip = _GUESSED_ROUND_TRIP if self._round_trip is None else self._round_trip
        return _PATIENCE + _ROUND_TRIPS * round_trip

    def hear(self, has_room: bool, now: float) -> None:
        self._is_probing = False
        if not has_room:
            self._lacking_until, self._rest = now + self._rest, _GROWTH * self._rest

    def count_round_trip(self, seconds: float) -> None:
        """Of any health check that was answered. The quickest shows how far away the server is."""
        self._round_trip = seconds if self._round_trip is None else min(self._round_trip, seconds)
