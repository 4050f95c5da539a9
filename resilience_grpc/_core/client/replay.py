"""Keeps a stream's requests so that a retry can send them again.

Each attempt is a reader with a number. An attempt can end while it waits for the caller's next message;
that message then goes into the log for the next reader, whatever its size, so that none is lost.
"""

import math
import threading
from enum import Enum
from typing import Any

from ..._mechanisms.byte_pool import BytePool
from ..._mechanisms.ticket import Ticket
from ..messages import Frozen, freeze

# Even an empty message takes memory to keep.
_SMALLEST_CHARGE = 64


class Next(Enum):
    PULL = "pull"  # Take the caller's next message, and pass it to `record`, or call `end`.
    END = "end"
    STALE = "stale"  # This reader's attempt is over. Its server must not take the upload for whole.


class _BrokenUpload(Exception):
    """The caller's iterator has raised an exception."""


class ReplayLog:
    def __init__(self, limit: int, pool: BytePool) -> None:
        self.reader = 0
        self._limit = limit
        self._pool = pool
        self._lock = threading.Lock()
        self._kept: list[Any] = []
        self._position = 0
        self._reserved = 0
        self._replayable = True
        self._pulling = False
        self._may_wait = True
        self._waiting: Ticket | None = None
        self._ended = self._is_closed = False
        self._error: BaseException | type[BaseException] | None = None

    def next(self, reader: int) -> Any:
        """A message to send again, a `Next`, or a ticket to wait on while an earlier reader is pulling.

        Raises what the caller's iterator raised.
        """
        with self._lock:
            if reader != self.reader:
                return Next.STALE
            if self._position == len(self._kept):
                return self._next_from_source()
            kept = self._kept[self._position]
            self._position += 1
            self._drop_if_useless()
        return kept.thaw() if isinstance(kept, Frozen) else kept

    def record(self, reader: int, message: Any) -> bool:
        """Whether the reader should send the message that it pulled."""
        frozen = freeze(message) if self._replayable else None
        with self._lock:
            self._pulling = False
            self._wake_reader()
            if frozen is None or not self._reserve(max(len(frozen.data), _SMALLEST_CHARGE)):
                self._stop_keeping()
            self._kept.append(message if frozen is None else frozen)
            if reader != self.reader:
                return False
            self._position += 1
            self._drop_if_useless()
            return True

    def end(self, error: BaseException | None = None) -> None:
        with self._lock:
            self._pulling = False
            self._wake_reader()
            self._ended = True
            if error is not None:
                self._error = _BrokenUpload if self._is_closed else error
                self._stop_keeping()

    def stop_waiting(self) -> None:
        """The attempt is over, so its thread or task need not wait for the caller's next message."""
        with self._lock:
            self._may_wait = False
            self._wake_reader()

    def rewind(self) -> bool:
        """Retires the reader, whose attempt has failed. False if another could not send everything."""
        with self._lock:
            self.reader, self._may_wait = self.reader + 1, True
            self._wake_reader()
            if self._replayable:
                self._position = 0
            return self._replayable

    def commit(self) -> None:
        """There will be no further attempt."""
        with self._lock:
            self._stop_keeping()
            self._drop_if_useless()

    def close(self) -> None:
        """The call is over. An exception that was kept would keep this log, through its traceback."""
        self.commit()
        with self._lock:
            self._is_closed, self._error = True, None if self._error is None else _BrokenUpload

    def _next_from_source(self) -> Next | Ticket:
        if self._error is not None:
            raise self._error
        if self._ended:
            return Next.END
        if self._pulling and not self._may_wait:
            return Next.STALE
        if self._pulling:
            self._waiting = Ticket(self.reader, math.inf)
            return self._waiting
        self._pulling = True
        return Next.PULL

    def _wake_reader(self) -> None:
        if (ticket := self._waiting) is not None:
            self._waiting, ticket.granted = None, True
            ticket.notify()

    def _reserve(self, size: int) -> bool:
        if not self._replayable or self._reserved + size > self._limit or not self._pool.reserve(size):
            return False
        self._reserved += size
        return True

    def _stop_keeping(self) -> None:
        self._replayable = False
        if self._reserved:
            self._pool.release(self._reserved)
            self._reserved = 0

    def _drop_if_useless(self) -> None:
        if not self._replayable and self._position == len(self._kept):
            self._kept.clear()
            self._position = 0
