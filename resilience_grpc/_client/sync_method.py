"""Chooses how one sync call is run. The wrapped channel and the standard interceptor both come here."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from .._core.client_call import ClientCall
from .._core.plans import ClientPlan
from .._core.replay import ReplayLog
from .._core.wire import with_header
from .invocation import Attachment, Requests, Shape, frozen_request, replay_log, same_request, sender
from .sync_blocking import run_blocking
from .sync_call import SyncCall, SyncStreamCall
from .sync_driver import SyncDriver
from .sync_upload import SyncUpload


class SyncMethod:
    """`invoke` is always a grpcio multicallable's `__call__`, `with_call` or `future`, or acts as one."""

    def __init__(self, attachment: Attachment, method: str | bytes, shape: Shape) -> None:
        self._registry = attachment.registry
        self._threads = attachment.threads
        self._route = attachment.route(method, shape)
        self._shape = shape

    def plan(self) -> ClientPlan:
        return self._registry.client_plan(self._route)

    def block(
        self,
        plan: ClientPlan,
        invoke: Callable[..., Any],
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

    def start(
        self, invoke: Callable[..., Any], request: Any, timeout: float | None, metadata: Any, *options: Any
    ) -> SyncCall:
        driver = self.drive(invoke, request, timeout, metadata, *options)
        return SyncStreamCall(driver) if self._shape.streams_responses else SyncCall(driver)

    def drive(
        self, invoke: Callable[..., Any], request: Any, timeout: float | None, metadata: Any, *options: Any
    ) -> SyncDriver:
        metadata = with_header(metadata, None)
        call = ClientCall(self.plan(), timeout, monotonic())
        requests, replay = (
            _upload(request, call) if self._shape.streams_requests else (frozen_request(request, call), None)
        )
        driver = SyncDriver(call, sender(invoke, call.plan, requests, metadata, *options), self._threads)
        driver.replay = replay
        driver.start()
        return driver


def _upload(source: Any, call: ClientCall) -> tuple[Requests, ReplayLog | None]:
    log = replay_log(call)
    return (same_request(source) if log is None else SyncUpload(source, log)), log
