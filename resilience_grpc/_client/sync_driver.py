import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc

from .._core.attempt import Attempt
from .._core.client_call import ClientCall
from .._core.driver import Driver
from .._core.refusals import Refusal
from .._runtime.threads import Threads
from .errors import sync_stand_in
from .invocation import Send
from .sync_iterator_call import IteratorCall
from .sync_replies import reply_of


class SyncDriver(Driver[Any]):
    """Drives a future or a stream from grpcio's callbacks and the timer thread."""

    def __init__(self, call: ClientCall, send: Send, threads: Threads) -> None:
        super().__init__(call, threads.timers)
        self._send_attempt = send
        self._threads = threads
        self._condition = threading.Condition()
        self._callbacks: list[Callable[[], object]] = []

    def wait_until(self, predicate: Callable[[], object], timeout: float | None = None) -> bool:
        with self._condition:
            return bool(self._condition.wait_for(predicate, timeout))

    def wait_for_outcome(self, timeout: float | None = None) -> Any:
        if self.outcome is None and not self.wait_until(lambda: self.outcome is not None, timeout):
            raise grpc.FutureTimeoutError
        return self.outcome

    def wait_for_attempt(self, after: Attempt | None, timeout: float | None = None) -> bool:
        """Waits for the end of the call, or for an attempt later than `after`."""
        return self.wait_until(lambda: self.outcome is not None or self.latest is not after, timeout)

    def when_over(self, callback: Callable[[], object]) -> bool:
        with self._condition:
            if self.outcome is not None:
                return False
            self._callbacks.append(callback)
            return True

    def report(self, attempt: Attempt) -> None:
        self.attempt_ended(attempt, reply_of(attempt.handle, self._headers_matter(attempt)))

    def _headers_matter(self, attempt: Attempt) -> bool:
        return self.call.plan.streaming and not self.is_final(attempt) and attempt in self.call.running

    def _report_from_callback(self, attempt: Attempt, _: object) -> None:
        if self._headers_matter(attempt) and attempt.handle.code() is not grpc.StatusCode.OK:
            # The headers can come after the status, and grpcio needs this very thread to deliver them.
            self._threads.run_aside(partial(self.report, attempt))
        else:
            self.attempt_ended(attempt, reply_of(attempt.handle))

    def _send(self, attempt: Attempt) -> Any:
        handle = self._send_attempt(attempt)
        return handle if hasattr(handle, "add_done_callback") else IteratorCall(handle)

    def _watch(self, attempt: Attempt) -> None:
        attempt.handle.add_done_callback(partial(self._report_from_callback, attempt))

    def _abort(self, handle: Any) -> None:
        handle.cancel()

    def _stand_in(self, cause: Refusal | BaseException | None) -> Any:
        return sync_stand_in(cause)

    def _changed(self) -> None:
        with self._condition:
            self._condition.notify_all()
            if self.outcome is None:
                return
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            self._threads.run_user_callback(callback)
