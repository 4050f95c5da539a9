import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import grpc

from ..._core.client.call import ClientCall
from ..._core.context import detached_from, scope_under
from ..._runtime.timer_thread import run_callback
from ..._runtime.wakeup import Wakeup
from ..attachment import Attachment

_HEAD_START = 0.05


class SyncWaiting(ABC):
    """A call in progress, as threads wait for it."""

    call: ClientCall
    finished: Any = None  # The call that answers for it, once it is over.

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._callbacks_lock = threading.RLock()
        self._waiters: set[Wakeup] = set()
        self._callbacks: list[Callable[[], object]] = []

    @abstractmethod
    def cancel(self) -> bool: ...

    @abstractmethod
    def cancel_soon(self) -> None:
        """Safe from a finaliser."""

    def wait_until(self, predicate: Callable[[], object], timeout: float | None = None) -> bool:
        wakeup, since = Wakeup(), time.monotonic()
        try:
            self._waiters.add(wakeup)
            while not predicate():
                left = None if timeout is None else since + timeout - time.monotonic()
                if left is not None and left <= 0:
                    return False
                wakeup.wait(left)
            return True
        finally:
            self._waiters.discard(wakeup)

    def wait_until_finished(self, timeout: float | None = None) -> Any:
        if self.finished is None and not self.wait_until(lambda: self.finished is not None, timeout):
            raise grpc.FutureTimeoutError
        if self._callbacks:
            # grpcio's callbacks have begun by the time a waiter wakes, and Google's clients count on that.
            self.wait_until(lambda: not self._callbacks, _HEAD_START)
        return self.finished

    def when_over(self, callback: Callable[[], object]) -> bool:
        with self._callbacks_lock:
            if self.finished is not None:
                return False
            self._callbacks.append(callback)
            return True

    def _announce(self) -> None:
        with self._callbacks_lock:
            has_callbacks = self.finished is not None and bool(self._callbacks)
        self._wake_waiters()
        if has_callbacks:
            self._attachment.done_callbacks.put(self._run_callbacks)

    def _wake_waiters(self) -> None:
        for wakeup in self._waiters.copy():
            wakeup.wake()

    def _run_callbacks(self) -> None:
        with self._callbacks_lock:
            callbacks, self._callbacks = self._callbacks, []
        self._wake_waiters()
        for callback in callbacks:
            scope_under(detached_from(self.call.request)).run(run_callback, callback)
