import asyncio
import contextlib
from collections.abc import Coroutine
from functools import partial
from typing import Any

import grpc

from ..._core.client.attempt import SUCCESS, Attempt, Reply
from ..._core.client.call import ClientCall
from ..._core.client.driver import Driver
from ..._core.refusals import Refusal
from ..._runtime.loop_scheduler import LoopScheduler
from ..._runtime.waiting import NotReady, without_waiting
from ..endpoint import LOCAL_FAULTS, Send
from ..errors import AioStandIn
from .waiting import AioWaiting

# When a write fails because the server has ended the call, grpcio makes this the call's status.
_PLACEHOLDER_DETAILS = "Internal error from Core"
_PLACEHOLDER_POLLS = (0, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.128)


class AioDriver(Driver[Any], AioWaiting):
    """Drives a call from grpcio's done-callbacks. A healthy call that is not hedged needs no task."""

    uploads = False
    needs_watcher = False
    _tasks: set[asyncio.Task[None]] | None = None

    def __init__(self, call: ClientCall, send: Send, scheduler: LoopScheduler) -> None:
        super().__init__(call, scheduler)
        self._send_attempt: Send | None = send
        self._loop = scheduler.loop

    def report(self, attempt: Attempt, _: object = None) -> None:
        if attempt not in self.call.running:
            return
        try:
            reply = without_waiting(self._read_reply(attempt, patient=False))
        except NotReady:
            reply = None
        if reply is None:
            self._spawn(self._report_patiently(attempt))
        elif reply.code is grpc.StatusCode.CANCELLED:
            # grpcio cancels from its finalisers, which may run while one of our locks is held.
            self.scheduler.call_soon(partial(self.attempt_ended, attempt, reply))
        else:
            self.attempt_ended(attempt, reply)

    async def _report_patiently(self, attempt: Attempt) -> None:
        reply = await self._read_reply(attempt, patient=True)
        assert reply is not None
        self.attempt_ended(attempt, reply)

    async def _read_reply(self, attempt: Attempt, patient: bool) -> Reply | None:
        handle = attempt.handle
        try:
            code = await handle.code()
            if code is grpc.StatusCode.OK and self.call.request is None:
                return SUCCESS
            if code is grpc.StatusCode.INTERNAL and await handle.details() == _PLACEHOLDER_DETAILS:
                if not patient:
                    return None
                code = await _real_code(handle)
            if self.uploads and code not in (grpc.StatusCode.OK, grpc.StatusCode.CANCELLED):
                # A write that fails later would put the placeholder over the real status.
                attempt.handle = AioStandIn(await _error_of(handle))
            has_headers = self.call.plan.streaming and bool(await handle.initial_metadata())
            is_local = code is not grpc.StatusCode.OK and await handle.details() in LOCAL_FAULTS
            return Reply(code, await handle.trailing_metadata(), is_local, has_headers)
        except Exception:
            # An inner interceptor raised. Whoever awaits the call gets that exception from it.
            return Reply(grpc.StatusCode.UNKNOWN, is_local=True)

    async def _watch_for_exception(self, attempt: Attempt) -> None:
        # grpcio raises some errors, such as bad metadata, only to whoever awaits the attempt itself.
        try:
            await attempt.handle
        except grpc.aio.AioRpcError:
            pass
        except Exception as error:
            self.end_early(error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks = {*(self._tasks or ()), task}

    def _send(self, attempt: Attempt) -> Any:
        assert self._send_attempt is not None
        return self._send_attempt(attempt)

    def _watch(self, attempt: Attempt) -> None:
        attempt.handle.add_done_callback(partial(self.report, attempt))
        if self.needs_watcher:
            self._spawn(self._watch_for_exception(attempt))

    def _abort(self, handle: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            handle.cancel()

    def _stand_in(self, cause: Refusal | BaseException | None) -> Any:
        return AioStandIn(cause)

    def _changed(self) -> None:
        if self.outcome is not None:
            # Through a continuation it leads back here, and would need the collector.
            self._send_attempt = None
        self._announce()


async def _error_of(handle: Any) -> grpc.aio.AioRpcError:
    return grpc.aio.AioRpcError(
        await handle.code(),
        await handle.initial_metadata(),
        await handle.trailing_metadata(),
        await handle.details(),
        await handle.debug_error_string(),
    )


async def _real_code(handle: Any) -> Any:
    for pause in _PLACEHOLDER_POLLS:
        await asyncio.sleep(pause)
        if await handle.details() != _PLACEHOLDER_DETAILS:
            break
    return await handle.code()
