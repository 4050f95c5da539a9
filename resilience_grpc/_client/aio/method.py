"""Starts one aio call. The wrapped channel and the standard interceptors both come here."""

import asyncio
import re
from functools import partial
from time import monotonic
from typing import Any

from ..._core.client.call import ClientCall
from ..._core.client.fast_path import PlainCall
from ..._core.plans.plans import ClientPlan
from ..._core.unary.pipeline import UnaryPipeline
from ..._core.wire import with_header
from ..._runtime.loop_scheduler import LoopScheduler
from ..endpoint import (
    STREAM_STREAM,
    STREAM_UNARY,
    UNARY_STREAM,
    UNARY_UNARY,
    Invoke,
    Raised,
    Requests,
    Shape,
    after_first,
    frozen_request,
    replay_log,
    same_request,
    sender,
)
from ..method import Method
from . import call as aio_call
from .driver import AioDriver
from .fast_call import FastCall
from .transport import AioPromise, AioTransport
from .upload import AioUpload, Writes

_CALL_TYPES: dict[Shape, type[aio_call.AioCall]] = {
    UNARY_UNARY: aio_call.UnaryUnaryCall,
    UNARY_STREAM: aio_call.UnaryStreamCall,
    STREAM_UNARY: aio_call.StreamUnaryCall,
    STREAM_STREAM: aio_call.StreamStreamCall,
}
_METADATA_KEY = re.compile(r"[a-z0-9_.-]+")


class AioMethod(Method):
    def __init__(self, invoke: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._invoke: Invoke = invoke.__call__  # Calling the object would build a dict of the keywords.
        self._call_type = _CALL_TYPES[self._shape]

    def start(self, request: Any, timeout: float | None, metadata: Any, *options: Any) -> Any:
        scheduler = self.scheduler(asyncio.get_event_loop())
        metadata = with_header(metadata, None)
        plan = self.plan()
        if plan.is_indirect:
            return self._start_indirect(plan, request, timeout, metadata, options)
        call = ClientCall(plan, timeout, monotonic())
        writes = replay = None
        if self._shape is UNARY_UNARY:
            # grpc.aio reads the message after the call returns, so callers already leave it alone.
            requests = same_request(request)
        elif self._shape is UNARY_STREAM:
            requests = frozen_request(request, call)
        else:
            if request is None:
                request = writes = Writes()
            replay = replay_log(call)
            requests = same_request(request) if replay is None else AioUpload(request, replay)

        driver = self._driver(call, scheduler, requests, metadata, options)
        if self._shape.streams_requests:
            driver.uploads, driver.replay = True, replay
        if isinstance(requests, AioUpload):
            driver.when_over(partial(_stop_if_cancelled, driver, requests))
        if writes is not None:
            driver.when_over(writes.end)
        driver.start()
        return self._call_type(driver, writes)

    def start_unary(
        self,
        request: Any,
        *,
        timeout: Any = None,
        metadata: Any = None,
        credentials: Any = None,
        wait_for_ready: Any = None,
        compression: Any = None,
    ) -> Any:
        plan = self._plan if self._epoch is self._registry.epoch else self.plan()
        if metadata is not None:
            metadata = with_header(metadata, None)
        if not plan.is_fast or (metadata and _is_suspect(metadata)):
            return self.start(request, timeout, metadata, credentials, wait_for_ready, compression)
        loop = asyncio.get_event_loop()  # It can raise, so it comes before any permit.
        call = PlainCall(plan, timeout, monotonic())
        arguments = request, metadata, (credentials, wait_for_ready, compression)
        sent = None
        if (terms := call.set_out()) is not None:
            try:
                handle = self._invoke(
                    request,
                    timeout=terms[0],
                    metadata=metadata if terms[1] is None else with_header(metadata, terms[1]),
                    credentials=credentials,
                    wait_for_ready=plan.wait_for_ready if wait_for_ready is None else wait_for_ready,
                    compression=compression,
                )
                return FastCall(call, handle, self, loop, arguments)
            except BaseException as error:
                sent = Raised(error)
        driver = self.driver(call, self.scheduler(loop), *arguments, sent=sent)
        driver.start()
        return aio_call.UnaryUnaryCall(driver)

    def scheduler(self, loop: asyncio.AbstractEventLoop) -> LoopScheduler:
        return LoopScheduler(loop, self._threads.timers)

    def driver(self, call: ClientCall, scheduler: LoopScheduler, *arguments: Any, sent: Any) -> AioDriver:
        """For a `PlainCall` that turns out to need one."""
        request, metadata, options = arguments
        send = sender(self._invoke, call.plan, same_request(request), metadata, *options)
        return AioDriver(call, send if sent is None else after_first(sent, send), scheduler)

    def _start_indirect(
        self, plan: ClientPlan, request: Any, timeout: float | None, metadata: Any, options: tuple[Any, ...]
    ) -> Any:
        invocation = self._invocation(plan, request, metadata, options[0], is_left=False)
        requests = same_request(invocation.request)
        transport = AioTransport(
            self._threads, partial(self._driver, requests=requests, metadata=metadata, options=options)
        )
        call = ClientCall(plan, timeout, monotonic())
        promise = UnaryPipeline(call, invocation, transport).start()
        if transport.failed_to_start is not None:
            raise transport.failed_to_start
        return aio_call.PromisedCall(AioPromise(call, promise, transport.lane))

    def _driver(
        self,
        call: ClientCall,
        scheduler: LoopScheduler,
        requests: Requests,
        metadata: Any,
        options: tuple[Any, ...],
    ) -> AioDriver:
        driver = AioDriver(call, sender(self._invoke, call.plan, requests, metadata, *options), scheduler)
        if call.plan.hedge_after is not None or (
            metadata and not self._shape.streams_responses and _is_suspect(metadata)
        ):
            driver.needs_watcher = True
        return driver


def _is_suspect(metadata: Any) -> bool:
    """Whether grpcio might reject it, which it would tell only to whoever awaits the attempt."""
    for pair in metadata:
        if len(pair) != 2 or not (isinstance(key := pair[0], str) and _METADATA_KEY.fullmatch(key)):
            return True
        value = pair[1]
        is_text = isinstance(value, str) and value.isascii() and value.isprintable()
        if not (isinstance(value, bytes) if key.endswith("-bin") else is_text):
            return True
    return False


def _stop_if_cancelled(driver: AioDriver, upload: AioUpload) -> None:
    if driver.outcome is not None and driver.outcome.cancelled():
        upload.stop()
