"""The sync transport of a call that has a fallback, or may share its work."""

from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any

import grpc

from ..._core.client.attempt import Attempt
from ..._core.client.call import ClientCall
from ..._core.unary.promise import EXPIRED, Promise, Result, settled
from ..._runtime.runners import OnThreads
from ..._runtime.threads import Threads
from ..endpoint import Invoke, Send
from ..errors import sync_stand_in
from .answer import finished_call, result_in, with_sync_error
from .blocking import run_blocking
from .driver import SyncDriver
from .waiting import SyncWaiting


class SyncTransport(OnThreads):
    """`with_call` is None for a caller that must not wait, and `future` where there is none to be had."""

    with_error = staticmethod(with_sync_error)
    failed_to_start: Exception | None = None

    def __init__(
        self,
        threads: Threads,
        sender: Callable[[Invoke], Send],
        with_call: Invoke | None,
        future: Invoke | None,
    ) -> None:
        super().__init__(threads)
        self._sender, self._with_call, self._future = sender, with_call, future

    def send(self, call: ClientCall) -> Promise:
        can_hedge = self._future is not None and call.plan.hedge_after is not None
        if self._with_call is not None and not (call.is_shared or can_hedge):
            self._is_inline = True
            return settled(self._block(call, self._with_call))
        driver = _PromisingDriver(
            call, self._sender(self._future or partial(self._aside, call)), self._threads
        )
        try:
            driver.start()
        except Exception as error:
            self.failed_to_start = error
        return driver.promise

    def _block(self, call: ClientCall, with_call: Invoke) -> Result:
        try:
            response, finished = run_blocking(call, self._sender(with_call), True)
        except BaseException as error:
            return Result(call.code, error=error)
        return Result(grpc.StatusCode.OK, response, origin=finished)

    def _aside(self, call: ClientCall, request: Any, **options: Any) -> "_BlockingAttempt":
        """The first caller must be free to leave, so a shared call that can only block does so elsewhere."""
        with_call, flights, attempt = self._with_call, call.plan.flights, _BlockingAttempt()
        assert with_call is not None and flights is not None

        def block() -> None:
            try:
                with flights.running():
                    finished = with_call(request, **options)[1]
            except Exception as error:
                finished = error if isinstance(error, grpc.Future) else sync_stand_in(error)
            attempt.over.set_result(finished)

        self._threads.workers.run(partial(copy_context().run, block))
        return attempt


class _BlockingAttempt:
    def __init__(self) -> None:
        self.over: Future[Any] = Future()

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        self.over.add_done_callback(callback)

    def cancel(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.over.result(), name)


class _PromisingDriver(SyncDriver):
    def __init__(self, call: ClientCall, send: Send, threads: Threads) -> None:
        super().__init__(call, send, threads)
        self.promise = Promise()
        self.promise.when_settled(lambda result: self.end_early(None, timed_out=result is EXPIRED))

    def _send(self, attempt: Attempt) -> Any:
        handle = super()._send(attempt)
        if isinstance(handle, _BlockingAttempt):
            release = self.take_permit(attempt)
            handle.add_done_callback(lambda _: release())
        return handle

    def _changed(self) -> None:
        if self.outcome is not None:
            self.promise.settle(result_in(self.outcome))


class SyncPromise(SyncWaiting):
    def __init__(self, call: ClientCall, promise: Promise, threads: Threads) -> None:
        super().__init__(threads)
        self.call, self._promise = call, promise
        promise.when_settled(self._settled)

    def cancel(self) -> bool:
        return self._promise.cancel()

    def cancel_soon(self) -> None:
        self._threads.timers.call_soon(self.cancel)

    def _settled(self, result: Result) -> None:
        self.outcome = finished_call(result)
        self._announce()
