import math
from functools import partial
from typing import Any

import grpc

from ..._core.client.attempt import Attempt
from ..._core.client.call import ClientCall
from ..._core.client.stream_driver import StreamDriver
from ..._core.faults import InjectedFault
from ..._core.refusals import Refusal
from ..._runtime.grpcio_compat import says_closed
from ..attachment import Attachment
from ..endpoint import Send
from ..errors import channel_closed, sync_stand_in
from .answer import injected_call
from .iterator_call import InterruptibleCall, IteratorCall
from .replies import reply_of
from .waiting import SyncWaiting


def _too_late(attempt: Attempt) -> Any:
    return sync_stand_in(None)


class SyncDriver(StreamDriver, SyncWaiting):
    """Drives a future or a stream from grpcio's callbacks and its channel's scheduler."""

    def __init__(self, call: ClientCall, send: Send, attachment: Attachment) -> None:
        StreamDriver.__init__(self, call, attachment.scheduler)
        SyncWaiting.__init__(self, attachment)
        self._send_attempt: Send = send
        attachment.on_close.add(self._channel_closed)

    def wait_for_attempt(self, after: Attempt | None, timeout: float | None = None) -> bool:
        """Waits for the end of the call, or for an attempt later than `after`."""
        return self.wait_until(lambda: self.finished is not None or self.latest is not after, timeout)

    def report(self, attempt: Attempt) -> None:
        if attempt.cut_short is None and self.finished is None:
            attempt.may_be_live = False  # It has ended by itself.
        self.attempt_ended(attempt, reply_of(attempt.handle, attempt, self._headers_matter(attempt)))

    def _headers_matter(self, attempt: Attempt) -> bool:
        return not self.is_final(attempt) and attempt in self.call.running

    def _report_from_callback(self, attempt: Attempt, _: object) -> None:
        may_wait = self.call.plan.streaming and attempt.handle.code() is not grpc.StatusCode.OK
        if may_wait and self._headers_matter(attempt):
            # A stream's headers can come after its status, and grpcio needs this very thread to deliver them.
            self.scheduler.call_soon(partial(self.report, attempt))
        else:
            self.report(attempt)

    def _channel_closed(self) -> None:
        self.stop_waiting(channel_closed())

    def _send(self, attempt: Attempt) -> Any:
        handle = self._send_attempt(attempt)
        if isinstance(handle, grpc.RpcError) and not isinstance(handle, grpc.Future):
            raise handle  # A continuation returns whatever `RpcError` was raised beneath it.
        if hasattr(handle, "add_done_callback"):
            return handle
        attempt.may_be_live = not hasattr(handle, "cancel")
        limits_silence = min(self.call.plan.first_message, self.call.plan.idle) < math.inf
        if limits_silence and attempt.may_be_live:
            return InterruptibleCall(handle, self._attachment.threads.run_on_worker)
        return IteratorCall(handle)

    def _watch(self, attempt: Attempt) -> None:
        attempt.handle.add_done_callback(partial(self._report_from_callback, attempt))

    def _abort(self, handle: Any) -> None:
        handle.cancel()

    def _stand_in(self, cause: Refusal | BaseException | None) -> Any:
        return channel_closed() if says_closed(cause) else sync_stand_in(cause)

    def _injected(self, fault: InjectedFault) -> Any:
        return injected_call(fault)

    def _changed(self) -> None:
        if self.finished is not None:
            self._attachment.on_close.discard(self._channel_closed)
            self._send_attempt = _too_late  # A failed call is in a cycle, and must not keep its request.
        self._announce()
