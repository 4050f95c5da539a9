"""The object that a sync caller holds for a future or a stream, whichever attempt is behind it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Self

import grpc

from ..._core.client.attempt import Attempt
from ..._core.client.stream_driver import NO_MESSAGE
from ..._runtime import clock
from ..._runtime.grpcio_compat import EMPTY_HEADERS_GRACE, Rendezvous
from ..errors import Rejected, SyncCancelled
from .driver import SyncDriver
from .waiting import SyncWaiting


class SyncFuture(Rendezvous):  # type: ignore[misc]
    """As in grpcio, it is an `RpcError` too, and is itself the error that it raises."""

    def __init__(self, driver: SyncWaiting) -> None:
        self._driver, self.args = driver, ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_driver":
            raise AttributeError(name)
        driver, latest = self._driver, getattr(self._driver, "latest", None)
        return getattr(latest and latest.handle if driver.finished is None else driver.finished, name)

    def __del__(self) -> None:
        # As in grpcio, dropping a call cancels it. A done-callback keeps it alive.
        if self._driver.finished is None:
            self._driver.cancel_soon()

    def __repr__(self) -> str:
        finished = self._driver.finished
        return f"<call to {self._driver.call.plan.method}>" if finished is None else repr(finished)

    __str__ = __repr__

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._end_iteration(self._driver.wait_until_finished())

    def next(self) -> Any:
        return self.__next__()

    def done(self) -> bool:
        return self._driver.finished is not None

    def running(self) -> bool:
        return not self.done()

    def is_active(self) -> bool:
        return not self.done()

    def cancel(self) -> bool:
        return self._driver.cancel()

    def cancelled(self) -> bool:
        return isinstance(self._driver.finished, SyncCancelled)

    def time_remaining(self) -> Any:
        deadline = self._driver.call.deadline
        return None if deadline == math.inf else max(0.0, deadline - clock.now())

    def add_callback(self, callback: Callable[[], None]) -> bool:
        return self._driver.when_over(callback)

    def add_done_callback(self, fn: Callable[[Any], None]) -> None:
        if not self._driver.when_over(partial(fn, self)):
            fn(self)

    def result(self, timeout: float | None = None) -> Any:
        if self.exception(timeout) is self:
            raise self
        return self._driver.finished.result()

    def exception(self, timeout: float | None = None) -> Any:
        return self._as_own(self._driver.wait_until_finished(timeout).exception())

    def traceback(self, timeout: float | None = None) -> Any:
        return self._driver.wait_until_finished(timeout).traceback()

    def code(self) -> Any:
        return self._driver.wait_until_finished().code()

    def details(self) -> Any:
        return self._driver.wait_until_finished().details()

    def debug_error_string(self) -> Any:
        return self._driver.wait_until_finished().debug_error_string()

    def trailing_metadata(self) -> Any:
        return self._driver.wait_until_finished().trailing_metadata()

    def initial_metadata(self) -> Any:
        return self._driver.wait_until_finished().initial_metadata()

    def _as_own(self, error: Any) -> Any:
        # A refusal stays what it is, so that it can be caught as `Rejected`.
        return self if error is self._driver.finished and not isinstance(error, Rejected) else error

    def _end_iteration(self, finished: Any) -> NoReturn:
        raise self._as_own(finished if finished.cancelled() else finished.exception()) or StopIteration


class SyncCall(SyncFuture):
    """A stream's headers arrive before it ends, from an attempt that may yet be replaced."""

    _driver: SyncDriver

    def initial_metadata(self) -> Any:
        driver = self._driver
        attempt = None
        while driver.call.plan.streaming and (attempt := self._borrow(attempt)) is not None:
            headers = None
            try:
                headers = attempt.handle.initial_metadata()
            finally:
                driver.give_back(attempt, got_headers=bool(headers))
            if attempt.cut_short is not None:
                continue
            if headers or driver.is_final(attempt):
                return headers
            if not driver.wait_for_attempt(attempt, EMPTY_HEADERS_GRACE) and attempt in driver.call.running:
                return headers
        driver.wait_until_finished()
        return driver.source_of_headers().initial_metadata()

    def _borrow(self, after: Attempt | None, wants_message: bool = False) -> Attempt | None:
        """The next running attempt, or None once the call is over."""
        driver = self._driver
        while driver.finished is None:
            if (attempt := driver.borrow(after, wants_message)) is not None:
                return attempt
            driver.wait_until(lambda: driver.finished is not None or driver.is_readable(after))
        return None


class SyncStreamCall(SyncCall):
    _spent: Attempt | None = None
    _error: grpc.RpcError | None = None

    def __next__(self) -> Any:
        driver = self._driver
        while (attempt := self._borrow(self._spent, True)) is not None:
            message = NO_MESSAGE
            try:
                return (message := next(attempt.handle))
            except (StopIteration, grpc.RpcError) as end:
                if not attempt.handle.done():
                    driver.end_early(end)
                    raise
                self._spent, self._error = attempt, end if isinstance(end, grpc.RpcError) else None
            except Exception as error:
                if attempt.readers == 1:  # Or else it is grpcio's objection to a second reader.
                    driver.end_early(error)
                raise
            finally:
                driver.give_back(attempt, message)
            driver.report(attempt)
            if self._error is not None and driver.finished is not attempt.handle:
                self._error.with_traceback(None)  # It holds this call, which its caller must be able to drop.
        finished = driver.wait_until_finished()
        if self._spent is not None and self._spent.handle is finished:
            raise self._as_own(self._error) or StopIteration
        try:
            return next(finished)
        except grpc.RpcError as end:
            own = self._as_own(end)
        raise own
