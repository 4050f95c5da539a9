"""The sync transport of a call that has a fallback, or may share its work."""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

import grpc

from ..._core.client.attempt import Attempt
from ..._core.client.call import ClientCall
from ..._core.unary.promise import Promise, Result, settled
from ..._core.unary.transport import promise_of
from ..._runtime.runners import OnThreads, wait_for
from ..attachment import Attachment
from ..endpoint import Send, Verb
from ..errors import sync_stand_in
from .answer import finished_call, result_in, with_sync_error
from .blocking import Failed, run_blocking
from .driver import SyncDriver
from .waiting import SyncWaiting


class SyncTransport(OnThreads):
    """`future` is the verb that starts an attempt without waiting for it, if there is one."""

    with_error = staticmethod(with_sync_error)

    def __init__(
        self, attachment: Attachment, sender: Callable[[Verb], Send], future: Verb | None, first: list[Failed]
    ) -> None:
        super().__init__(attachment.scheduler, attachment.threads)
        self._attachment, self._sender, self._future = attachment, sender, future
        self._first = first

    def send(self, call: ClientCall) -> Promise:
        can_hedge = self._future is not None and call.plan.hedge_after is not None
        if self._future != "future" and not (call.is_shared or can_hedge):
            self._is_inline = True
            return settled(self._block(call))
        if self._future is None:
            return promise_of(_BlockingDriver(call, self._sender("with_call"), self._attachment), result_in)
        return promise_of(SyncDriver(call, self._sender(self._future), self._attachment), result_in)

    def _block(self, call: ClientCall) -> Result:
        try:
            response, finished = run_blocking(
                call, self._sender("with_call"), True, self._attachment, self._first
            )
        except BaseException as error:
            if isinstance(error, grpc.Future):
                error.with_traceback(None)  # Those frames would keep it alive, and the request with it.
            return Result(
                call.code if call.code is not grpc.StatusCode.OK else grpc.StatusCode.UNKNOWN, error=error
            )
        return Result(grpc.StatusCode.OK, response, origin=finished)


class _BlockingDriver(SyncDriver):
    """The first caller must be free to leave, so a shared call that can only block does so elsewhere."""

    def _send(self, attempt: Attempt) -> Any:
        flights, handle = self.call.plan.flights, _BlockingAttempt()
        assert flights is not None

        def block() -> None:
            if (release := self.take_permit(attempt)) is None:
                handle.end(sync_stand_in(None))
                return
            try:
                with flights.running():
                    finished = self._send_attempt(attempt)[1]
            except BaseException as error:
                finished = error if isinstance(error, grpc.Future) else sync_stand_in(error)
            release()
            handle.end(finished)

        self._attachment.threads.run_on_worker(partial(copy_context().run, block))
        return handle


class _BlockingAttempt:
    def __init__(self) -> None:
        self._over = Promise()

    def end(self, finished: Any) -> None:
        self._over.settle(Result(grpc.StatusCode.OK, origin=finished))

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        self._over.when_settled(callback)

    def cancel(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(wait_for(self._over).origin, name)


class SyncPromise(SyncWaiting):
    def __init__(self, call: ClientCall, promise: Promise, attachment: Attachment) -> None:
        super().__init__(attachment)
        self.call = call
        self._promise: Promise | None = promise
        promise.when_settled(self._settled)

    def cancel(self) -> bool:
        return (promise := self._promise) is not None and promise.cancel()

    def cancel_soon(self) -> None:
        self._attachment.scheduler.call_soon(self.cancel)

    def _settled(self, result: Result) -> None:
        self.finished, self._promise = finished_call(result), None
        self._announce()
