"""How a thread sleeps until it is woken."""

import contextlib
import math
import threading
import time

# A signal ends a wait only if the system gives it to that very thread, and on Windows it never does.
_SIGNAL_POLL = 0.1
_LONGEST = 3600.0


class Wakeup:
    """It waits on a bare lock, because the usual tools are not safe here.

    A signal handler that raises inside `Event.wait` or `Condition.wait` leaves their lock in the wrong state.
    On Python 3.11, `SimpleQueue.get` waits for ever if its timeout runs out at the wrong moment.
    """

    def __init__(self) -> None:
        self._asleep = threading.Lock()
        self._asleep.acquire()

    def wake(self, *_: object) -> None:
        """Ends the wait that is under way, or else the next. Even a signal handler may call it."""
        with contextlib.suppress(RuntimeError):  # It has been woken already.
            self._asleep.release()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it was woken."""
        left = math.inf if seconds is None else max(0.0, seconds)
        ends_at = time.monotonic() + left
        longest = _SIGNAL_POLL if threading.get_ident() == threading.main_thread().ident else _LONGEST
        while not self._asleep.acquire(timeout=min(left, longest)):
            if (left := ends_at - time.monotonic()) <= 0:
                return False
        return True
