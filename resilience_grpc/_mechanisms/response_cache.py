import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from .._policy.schema import Cache

_T = TypeVar("_T")
_ENTRY_OVERHEAD = 400  # The key, and the table's own share.


class _Entry(NamedTuple, Generic[_T]):
    value: _T
    size: int
    stored_at: float


class ResponseCache(Generic[_T]):
    """Bounded in entries and in bytes. What was least recently stored or used goes first."""

    def __init__(self, settings: Cache) -> None:
        self.size = 0
        self._settings = settings
        self._entries: OrderedDict[Hashable, _Entry[_T]] = OrderedDict()
        self._lock = threading.Lock()

    def configure(self, settings: Cache) -> None:
        with self._lock:
            self._settings = settings
            self._evict()

    def put(self, key: Hashable, value: _T, size: int, now: float) -> None:
        size += _ENTRY_OVERHEAD
        with self._lock:
            self._remove(key)
            if size <= self._settings.max_size:
                self._entries[key] = _Entry(value, size, now)
                self.size += size
                self._evict()

    def get(self, key: Hashable, max_age: float, now: float) -> _T | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None or now - entry.stored_at > max_age:
                self._remove(key)
                return None
            self._entries.move_to_end(key)
            return entry.value

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._remove(key)

    def _remove(self, key: Hashable) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            self.size -= entry.size

    def _evict(self) -> None:
        while len(self._entries) > self._settings.max_entries or self.size > self._settings.max_size:
            self._remove(next(iter(self._entries)))
