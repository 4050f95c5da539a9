"""How a caller's thread sleeps until it is woken."""

import queue

_LONGEST = 1e9  # Python refuses an infinite timeout, which grpcio accepts.


class Wakeup:
    """A signal handler may raise at any point of a wait.

    `threading.Event` and `Condition` wait in Python code, where that leaves their lock in the wrong state and
    replaces the handler's exception with a RuntimeError. This waits in one call into C.
    """

    def __init__(self) -> None:
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()

    def wake(self, *_: object) -> None:
        """Ends the wait that is under way, or else the next. Even a signal handler may call it."""
        self._wakes.put(None)

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it was woken."""
        try:
            self._wakes.get(timeout=None if seconds is None else min(_LONGEST, max(0.0, seconds)))
        except queue.Empty:
            return False
        return True
