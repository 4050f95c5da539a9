"""Callers who wait together for one piece of work: a collapsed call, or a batch."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

_MAX_OPEN = 10_000
_MAX_RUNNING = 256


class Group:
    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.members: dict[Any, Any] = {}
        self.is_closed = False


class Groups:
    """Those of one method. Past its bounds nobody joins, and a caller goes alone."""

    def __init__(self) -> None:
        self._open: dict[Hashable, Group] = {}
        self._running = 0
        self._lock = threading.Lock()

    def join(self, candidate: Group, member: Hashable, detail: Any, max_size: float) -> Group | None:
        """The open group with the candidate's key, which is the candidate itself if there was none."""
        with self._lock:
            group = self._open.get(candidate.key)
            if group is None:
                if len(self._open) >= _MAX_OPEN or self._running >= _MAX_RUNNING:
                    return None
                group = self._open[candidate.key] = candidate
            group.members[member] = detail
            if len(group.members) >= max_size:
                self._close(group)
            return group

    def leave(self, group: Group, member: Hashable) -> bool:
        """True for the last one out."""
        with self._lock:
            del group.members[member]
            if not group.members:
                self._close(group)
            return not group.members

    def close(self, group: Group) -> dict[Any, Any]:
        """Nobody joins after this. Returns the members."""
        with self._lock:
            self._close(group)
            return dict(group.members)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Counts a user's function, which may run on after its callers have left."""
        with self._lock:
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1

    def _close(self, group: Group) -> None:
        group.is_closed = True
        if self._open.get(group.key) is group:
            del self._open[group.key]
