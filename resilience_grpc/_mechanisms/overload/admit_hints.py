"""What a channel's servers have said they admit, so that the rest can be refused before it is sent.

One channel may hide several servers. So a hint is believed only once a run of calls, in the order of sending,
have all been answered by servers that are shedding. The most generous recent answer then counts, and one
reply from a server that is not shedding ends it. So does a second of silence. Some calls always go through.
"""

import threading
from collections import deque
from collections.abc import Hashable

_RUN = 20
_LIFE = 1.0
_PROBE_EVERY = 0.05
_HEADROOM = 1.1  # The server can raise its cutoff only if it is offered a little more.
_MAX_HINTS = 1000


class _Hint:
    def __init__(self, now: float) -> None:
        self.recent: deque[int] = deque(maxlen=_RUN)
        self.unsent = _RUN
        self.unanswered: set[Hashable] = set()
        self.heard_at = self.probed_at = now


class AdmitHints:
    """`subject` is a method and a priority. While `hints` is empty, no call needs to ask or to tell."""

    def __init__(self) -> None:
        self.hints: dict[Hashable, _Hint] = {}
        self._lock = threading.RLock()

    def admits(self, subject: Hashable, attempt: Hashable, rank: int, now: float) -> bool:
        with self._lock:
            self.hints = {key: hint for key, hint in self.hints.items() if now < hint.heard_at + _LIFE}
            if (hint := self.hints.get(subject)) is None:
                return True
            if hint.unsent:
                hint.unsent -= 1
                hint.unanswered.add(attempt)
            if hint.unanswered or rank < _HEADROOM * max(hint.recent):
                return True
            if now < hint.probed_at + _PROBE_EVERY:
                return False
            hint.probed_at = now
            return True

    def hear(self, subject: Hashable, admit: int | None, now: float) -> None:
        """From a reply. `admit` is None if its server is not shedding."""
        with self._lock:
            if admit is None:
                self.hints.pop(subject, None)
            elif subject in self.hints or len(self.hints) < _MAX_HINTS:
                hint = self.hints.get(subject) or self.hints.setdefault(subject, _Hint(now))
                hint.recent.append(admit)
                hint.heard_at = now

    def forget(self, subject: Hashable, attempt: Hashable) -> None:
        """The attempt is over, however it ended."""
        if (hint := self.hints.get(subject)) is not None:
            hint.unanswered.discard(attempt)
