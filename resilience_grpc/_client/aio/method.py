"""Starts one aio call. The wrapped channel and the standard interceptors both come here."""

import asyncio
from functools import partial
from typing import Any

import grpc

from ..._core.classify import LOCAL_FAILURE
from ..._core.client.call import FAST, ClientCall
from ..._core.context import current_request
from ..._core.unary.batch import BatchContext
from ..._core.unary.key import Invocation
from ..._core.unary.pipeline import UnaryPipeline
from ..._core.wire import with_header
from ..._runtime import clock
from ..._runtime.grpcio_compat import may_reject_metadata
from ..._runtime.loop_scheduler import LoopScheduler
from ..attachment import STREAM_STREAM, STREAM_UNARY, UNARY_STREAM, UNARY_UNARY, Shape
from ..endpoint import Options, Requests, frozen_request, replayed_requests, send
from ..method import Method
from . import call as aio_call
from .driver import AioDriver
from .fast_call import FastCall
from .kept_request import restored
from .transport import AioPromise, AioTransport, DriverFor
from .upload import AioUpload, Writes

_CALL_TYPES: dict[Shape, type[aio_call.AioCall]] = {
    UNARY_UNARY: aio_call.UnaryUnaryCall,
    UNARY_STREAM: aio_call.UnaryStreamCall,
    STREAM_UNARY: aio_call.StreamUnaryCall,
    STREAM_STREAM: aio_call.StreamStreamCall,
}


class AioMethod(Method):
    def __init__(self, loop: asyncio.AbstractEventLoop | None, *arguments: Any) -> None:
        """`loop` is the channel's, if that is known."""
        super().__init__(*arguments)
        self._scheduler = None if loop is None else LoopScheduler(loop, self._threads)

    def start(self, request: Any, timeout: float | None, metadata: Any, *others: Any) -> Any:
        options: Options = (with_header(metadata, None), *others)
        scheduler = self._scheduler_for_call()
        return self._start(self.new_call(timeout, options[0]), scheduler, request, options)

    def _start(self, call: ClientCall, scheduler: LoopScheduler, request: Any, options: Options) -> Any:
        if call.plan.is_indirect:
            return self._start_pipeline(call, scheduler, request, options)
        writes = None
        if self._shape.streams_requests:
            if request is None:
                request = writes = Writes(scheduler.loop)
            may_be_cut = self._shape.streams_responses and call.may_be_cut
            requests = replayed_requests(request, call, partial(AioUpload, may_be_cut))
        else:
            requests = frozen_request(request, call, self.endpoint)
        driver = self.driver(call, scheduler, requests, options)
        if isinstance(requests, AioUpload):
            driver.when_over(partial(_end_upload, driver, requests))
        if writes is not None:
            driver.when_over(writes.end)
        driver.start()
        return _CALL_TYPES[self._shape](driver, writes)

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
        is_valid = metadata is None or (type(metadata) is tuple and not may_reject_metadata(metadata))
        if not is_valid:  # Perhaps it only needs to be copied, or to lose a forwarded header of ours.
            is_valid = not may_reject_metadata(metadata := with_header(metadata, None))
        options = metadata, credentials, wait_for_ready, compression
        if (scheduler := self._scheduler) is None or self.attachment.is_closed:
            scheduler = self._scheduler_for_call()
        call = self.new_call(timeout, metadata)
        try:
            may_go_fast = is_valid and not self._hints.hints
            if may_go_fast and call.begin_fast(self._connection, wait_for_ready or self._config):
                endpoint = self.endpoint if call.balancer is None else self.endpoint_for(call.lease)
                timeout, header = call.terms(call.started_at)
                if call.plan.is_cached:
                    self._find_cache_key(call, request, options)
                if endpoint.serialize and (data := endpoint.serialize(request)) is not None:
                    requests: Requests = partial(restored, request, data)
                    handle = send(endpoint.call_with_bytes, call.plan, data, timeout, header, options)
                else:
                    requests = frozen_request(request, call, endpoint)
                    if call.plan.is_cached:  # grpcio reads it later, and it must still be that of the key.
                        request = requests(None)
                    handle = send(endpoint.call, call.plan, request, timeout, header, options)
                return FastCall(call, handle, self, scheduler, requests, options)
        except BaseException:
            call.end_fast(LOCAL_FAILURE, clock.now())
            raise
        return self._start(call, scheduler, request, options)

    def take_over(
        self, call: ClientCall, handle: Any, scheduler: LoopScheduler, requests: Requests, options: Options
    ) -> Any:
        driver = self.driver(call, scheduler, requests, options)
        if call.state is not FAST:
            driver.already_finished(handle)
            return aio_call.UnaryUnaryCall(driver)
        self.leave_fast_path(call).handle = handle
        if not call.plan.is_indirect:
            driver.start()
            return aio_call.UnaryUnaryCall(driver)
        driver.needs_watcher = True
        invocation = self._invocation(call.plan, requests(None), options, may_change=False)
        return self._promised(call, scheduler, invocation, lambda *_: driver)

    def driver(
        self, call: ClientCall, scheduler: LoopScheduler, requests: Requests, options: Options
    ) -> AioDriver:
        if call.reports_itself:  # Or else its pipeline has seen to that.
            self.prepare(call, requests, options)
        driver = AioDriver(call, self.sender("call", call, requests, options), scheduler, self, self._shape)
        is_suspect = options[0] and not self._shape.streams_responses and may_reject_metadata(options[0])
        driver.needs_watcher = bool(is_suspect or call.plan.hedge_after is not None)
        return driver

    def _scheduler_for_call(self) -> LoopScheduler:
        if self.attachment.is_closed and not isinstance(current_request.get(), BatchContext):
            raise grpc.aio.UsageError("Channel is closed.")
        return self._scheduler or LoopScheduler(asyncio.get_event_loop(), self._threads)

    def _start_pipeline(
        self, call: ClientCall, scheduler: LoopScheduler, request: Any, options: Options
    ) -> Any:
        invocation = self._invocation(call.plan, request, options, may_change=True)
        requests = self._requests_of(invocation, request)
        self.prepare(call, requests, options)
        return self._promised(
            call, scheduler, invocation, partial(self.driver, requests=requests, options=options)
        )

    def _promised(
        self, call: ClientCall, scheduler: LoopScheduler, invocation: Invocation, driver_for: DriverFor
    ) -> Any:
        pipeline = UnaryPipeline(call, invocation, AioTransport(scheduler, self._threads, driver_for)).start()
        return aio_call.PromisedCall(AioPromise(call, pipeline, scheduler, self.attachment))


def _end_upload(driver: AioDriver, upload: AioUpload) -> None:
    upload.end(driver.finished.cancelled())  # type: ignore[union-attr]
