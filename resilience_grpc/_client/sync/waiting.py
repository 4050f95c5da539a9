import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import grpc

from ..._core.client.call import ClientCall
from ..._runtime.threads import Threads


class SyncWaiting(ABC):
    """A call in progress, as threads wait for it."""

    call: ClientCall
    outcome: Any = None  # A finished call.

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._condition = threading.Condition()
        self._callbacks: list[Callable[[], object]] = []

    @abstractmethod
    def cancel(self) -> bool: ...

    @abstractmethod
    def cancel_soon(self) -> None:
        """Safe from a finaliser."""

    def wait_until(self, predicate: Callable[[], object], timeout: float | None = None) -> bool:
        with self._condition:
            return bool(self._condition.wait_for(predicate, timeout))

    def wait_for_outcome(self, timeout: float | None = None) -> Any:
        if self.outcome is None and not self.wait_until(lambda: self.outcome is not None, timeout):
            raise grpc.FutureTimeoutError
        return self.outcome

    def when_over(self, callback: Callable[[], object]) -> bool:
        with self._condition:
            if self.outcome is not None:
                return False
            self._callbacks.append(callback)
            return True

    def _announce(self) -> None:
        with self._condition:
            self._condition.notify_all()
            if self.outcome is None:
                return
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            self._threads.run_user_callback(callback)
