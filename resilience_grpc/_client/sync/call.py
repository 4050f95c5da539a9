"""The object that a sync caller holds for a future or a stream, whichever attempt is behind it."""

import math
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, Self

import grpc

from ..._core.client.attempt import Attempt
from ..endpoint import EMPTY_HEADERS_GRACE
from ..errors import SyncCancelled
from .driver import SyncDriver
from .waiting import SyncWaiting


class SyncFuture(grpc.Call, grpc.Future):  # type: ignore[type-arg]
    def __init__(self, driver: SyncWaiting) -> None:
        self._driver = driver

    def __del__(self) -> None:
        # As in grpcio, dropping a call cancels it. A done-callback keeps it alive.
        if self._driver.outcome is None:
            self._driver.cancel_soon()

    def __repr__(self) -> str:
        outcome = self._driver.outcome
        return f"<call to {self._driver.call.plan.method}>" if outcome is None else repr(outcome)

    def done(self) -> bool:
        return self._driver.outcome is not None

    def running(self) -> bool:
        return not self.done()

    def is_active(self) -> bool:
        return not self.done()

    def cancel(self) -> bool:
        return self._driver.cancel()

    def cancelled(self) -> bool:
        return isinstance(self._driver.outcome, SyncCancelled)

    def time_remaining(self) -> Any:
        deadline = self._driver.call.deadline
        return None if deadline == math.inf else max(0.0, deadline - monotonic())

    def add_callback(self, callback: Callable[[], None]) -> bool:
        return self._driver.when_over(callback)

    def add_done_callback(self, fn: Callable[[Any], None]) -> None:
        if not self._driver.when_over(partial(fn, self)):
            fn(self)

    def result(self, timeout: float | None = None) -> Any:
        return self._driver.wait_for_outcome(timeout).result()

    def exception(self, timeout: float | None = None) -> Any:
        return self._driver.wait_for_outcome(timeout).exception()

    def traceback(self, timeout: float | None = None) -> Any:
        return self._driver.wait_for_outcome(timeout).traceback()

    def code(self) -> Any:
        return self._driver.wait_for_outcome().code()

    def details(self) -> Any:
        return self._driver.wait_for_outcome().details()

    def debug_error_string(self) -> Any:
        return self._driver.wait_for_outcome().debug_error_string()

    def trailing_metadata(self) -> Any:
        return self._driver.wait_for_outcome().trailing_metadata()

    def initial_metadata(self) -> Any:
        return self._driver.wait_for_outcome().initial_metadata()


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
                driver.give_back(attempt, delivered=bool(headers))
            if driver.is_final(attempt):
                return headers
            if not driver.wait_for_attempt(attempt, EMPTY_HEADERS_GRACE) and attempt in driver.call.running:
                return headers
        driver.wait_for_outcome()
        return driver.source_of_headers().initial_metadata()

    def _borrow(self, after: Attempt | None) -> Attempt | None:
        """The next running attempt, or None once the call is over."""
        driver = self._driver
        while driver.outcome is None:
            latest = driver.latest
            if (attempt := driver.borrow(after)) is not None:
                return attempt
            driver.wait_for_attempt(latest)
        return None


class SyncStreamCall(SyncCall):
    _spent: Attempt | None = None
    _error: grpc.RpcError | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        driver = self._driver
        while (attempt := self._borrow(self._spent)) is not None:
            delivered = False
            try:
                message = next(attempt.handle)
                delivered = True
                return message
            except (StopIteration, grpc.RpcError) as end:
                if not attempt.handle.done():
                    driver.end_early(end)
                    raise
                self._spent, self._error = attempt, end if isinstance(end, grpc.RpcError) else None
            except Exception as error:
                driver.end_early(error)
                raise
            finally:
                driver.give_back(attempt, delivered)
            driver.report(attempt)
        if self._spent is not None and self._spent.handle is driver.outcome:
            raise self._error or StopIteration
        return next(driver.wait_for_outcome())

    def next(self) -> Any:
        return self.__next__()
