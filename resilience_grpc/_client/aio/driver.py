import asyncio
import contextlib
from collections.abc import Coroutine
from functools import partial
from typing import Any

import grpc

from ..._core.client.attempt import Attempt
from ..._core.client.call import ClientCall
from ..._core.client.stream_driver import StreamDriver
from ..._core.faults import InjectedFault
from ..._core.refusals import Refusal
from ..._runtime.grpcio_compat import cancel_without_leak
from ..._runtime.loop_scheduler import LoopScheduler
from ..._runtime.waiting import NotReady, without_waiting
from ..attachment import Shape
from ..endpoint import Send
from ..errors import AioAnswer, AioStandIn
from ..method import Method
from .pending_call import PendingCall
from .replies import has_failed, reply_of
from .waiting import AioWaiting


class AioDriver(StreamDriver, AioWaiting):
    """Drives a call from grpcio's done-callbacks. A healthy call that is not hedged needs no task."""

    needs_watcher = False
    _tasks: frozenset[asyncio.Task[None]] = frozenset()

    def __init__(
        self, call: ClientCall, send: Send, scheduler: LoopScheduler, method: Method, shape: Shape
    ) -> None:
        StreamDriver.__init__(self, call, scheduler)
        AioWaiting.__init__(self, scheduler, method.attachment)
        self._send_attempt: Send | None = send
        self._method: Method | None = method
        self._shape = shape

    def already_finished(self, handle: Any) -> None:
        self.finished = handle
        self._changed()

    def catch_up(self) -> None:
        if (attempt := self.latest) is not None and attempt in self.call.running and attempt.handle.done():
            self.report(attempt)

    def report(self, attempt: Attempt) -> None:
        if attempt not in self.call.running:
            return
        try:
            reply = without_waiting(reply_of(attempt, self._shape, self._may_be_none, False))
        except NotReady:
            reply = None
        if reply is not None:
            self.attempt_ended(attempt, reply)
        elif not self._loop.is_closed():
            self._spawn(self._report_patiently(attempt))

    async def _report_patiently(self, attempt: Attempt) -> None:
        reply = await reply_of(attempt, self._shape, self._may_be_none, True)
        assert reply is not None
        self.attempt_ended(attempt, reply)

    def _may_be_none(self) -> bool:
        return self._method is None or self._method.responses(None).may_be_none()

    async def _watch_for_exception(self, attempt: Attempt) -> None:
        # grpcio raises some errors, such as bad metadata, only to whoever awaits the attempt itself.
        try:
            await attempt.handle
        except grpc.RpcError:
            pass
        except Exception as error:
            self.end_early(error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks |= {task}
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks -= {task}  # A cancelled task keeps its frames, and they hold this driver.

    def _send(self, attempt: Attempt) -> Any:
        assert self._send_attempt is not None
        return self._send_attempt(attempt)

    def _watch(self, attempt: Attempt) -> None:
        attempt.handle.add_done_callback(partial(self._attempt_is_done, attempt))
        if self.needs_watcher:
            self._spawn(self._watch_for_exception(attempt))

    def _attempt_is_done(self, attempt: Attempt, _: object) -> None:
        if self._shape.streams_requests and has_failed(attempt.handle):
            self.report(attempt)  # Before a write that fails can overwrite the status.
        else:
            # grpcio calls this before it has parsed a response, and from finalisers, under any lock.
            self.scheduler.call_soon(partial(self.report, attempt))

    def _abort(self, handle: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            if self.call.is_shared or self.call.plan.hedge_after is not None:
                cancel_without_leak((isinstance(handle, PendingCall) and handle.started()) or handle)
            else:
                handle.cancel()  # Its caller is awaiting it, and must not get a reply that wins the race.

    def _stand_in(self, cause: Refusal | BaseException | None) -> Any:
        return AioStandIn(cause)

    def _injected(self, fault: InjectedFault) -> Any:
        if fault.code is None or fault.code is grpc.StatusCode.OK:
            return AioAnswer(fault.response, None, fault.trailers)
        headers, trailers = grpc.aio.Metadata(), grpc.aio.Metadata(*fault.trailers)
        return AioStandIn(grpc.aio.AioRpcError(fault.code, headers, trailers, fault.details))

    def _changed(self) -> None:
        if self.finished is not None:
            # Through a continuation these lead back here, and would need the collector.
            self._send_attempt = self._method = None
            if self.latest is not None:
                self.latest.endpoint = None
        self._announce()
