"""Chooses how one sync call is run. The wrapped channel and the standard interceptor both come here."""

from time import monotonic
from typing import Any

import grpc

from ..._core.client.call import ClientCall
from ..._core.client.replay import ReplayLog
from ..._core.plans.plans import ClientPlan
from ..._core.unary.pipeline import UnaryPipeline
from ..._core.unary.promise import Promise
from ..._core.wire import with_header
from ..._runtime.runners import wait_for
from ..endpoint import Invoke, Requests, frozen_request, replay_log, same_request, sender
from ..method import Method
from .answer import finished_call
from .blocking import run_blocking
from .call import SyncCall, SyncFuture, SyncStreamCall
from .driver import SyncDriver
from .transport import SyncPromise, SyncTransport
from .upload import SyncUpload


class SyncMethod(Method):
    """`invoke` is always a grpcio multicallable's `__call__`, `with_call` or `future`, or acts as one."""

    @property
    def may_wait_for_futures(self) -> bool:
        """A done-callback runs on the very thread that would deliver their replies."""
        return not self._threads.in_user_callback

    def block(
        self,
        plan: ClientPlan,
        invoke: Invoke,
        with_call: bool,
        request: Any,
        timeout: float | None,
        metadata: Any,
        *options: Any,
    ) -> Any:
        if metadata is not None and not isinstance(metadata, tuple | list):
            metadata = tuple(metadata)  # An iterator would be empty by the second attempt.
        call = ClientCall(plan, timeout, monotonic())
        requests, replay = (
            _upload(request, call) if self._shape.streams_requests else (same_request(request), None)
        )
        return run_blocking(call, sender(invoke, plan, requests, metadata, *options), with_call, replay)

    def block_indirect(
        self, plan: ClientPlan, with_call: Invoke, future: Invoke | None, *arguments: Any
    ) -> tuple[Any, Any]:
        may_wait = self.may_wait_for_futures
        _, promise = self._indirect(plan, with_call, future if may_wait else None, may_wait, *arguments)
        result = wait_for(promise)
        if result.code is not grpc.StatusCode.OK:
            raise finished_call(result) if result.error is None else result.error
        return result.response, finished_call(result)

    def start(self, invoke: Invoke, *arguments: Any) -> SyncFuture:
        plan = self.plan()
        if plan.is_indirect:
            return SyncFuture(
                SyncPromise(*self._indirect(plan, None, invoke, True, *arguments), self._threads)
            )
        driver = self.drive(plan, invoke, *arguments)
        return SyncStreamCall(driver) if self._shape.streams_responses else SyncCall(driver)

    def drive(
        self,
        plan: ClientPlan,
        invoke: Invoke,
        request: Any,
        timeout: float | None,
        metadata: Any,
        *options: Any,
    ) -> SyncDriver:
        metadata = with_header(metadata, None)
        call = ClientCall(plan, timeout, monotonic())
        requests, replay = (
            _upload(request, call) if self._shape.streams_requests else (frozen_request(request, call), None)
        )
        driver = SyncDriver(call, sender(invoke, call.plan, requests, metadata, *options), self._threads)
        driver.replay = replay
        driver.start()
        return driver

    def _indirect(
        self,
        plan: ClientPlan,
        with_call: Invoke | None,
        future: Invoke | None,
        may_share: bool,
        request: Any,
        timeout: float | None,
        metadata: Any,
        *options: Any,
    ) -> tuple[ClientCall, Promise]:
        metadata = with_header(metadata, None)
        invocation = self._invocation(plan, request, metadata, options[0], is_left=with_call is None)
        requests = same_request(invocation.request)
        transport = SyncTransport(
            self._threads,
            lambda invoke: sender(invoke, plan, requests, metadata, *options),
            with_call,
            future,
        )
        call = ClientCall(plan, timeout, monotonic())
        promise = UnaryPipeline(call, invocation, transport).start(may_share)
        if transport.failed_to_start is not None:
            raise transport.failed_to_start
        return call, promise


def _upload(source: Any, call: ClientCall) -> tuple[Requests, ReplayLog | None]:
    log = replay_log(call)
    return (same_request(source) if log is None else SyncUpload(source, log)), log
