"""Where an attempt is sent, and the one way of sending it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from .._core.client.attempt import Attempt
from .._core.client.call import ClientCall
from .._core.client.replay import ReplayLog
from .._core.messages import freeze
from .._core.plans.plans import ClientPlan
from .._core.wire import with_header
from .._runtime.grpcio_compat import Continuation

Invoke = Callable[..., Any]  # Has the signature of a grpcio multicallable.
Send = Callable[[Attempt], Any]
Requests = Callable[[Attempt], Any]
Options = tuple[Any, Any, Any, Any]  # The caller's metadata, credentials, wait_for_ready and compression.
# `independent_future` is for a caller that blocks on it. An endpoint that can only block has no futures.
Verb = Literal["call", "with_call", "future", "independent_future"]


class Endpoint(NamedTuple):
    """One method of one channel."""

    look_beneath: Callable[[], Continuation | None]
    call: Invoke
    with_call: Invoke | None = None
    future: Invoke | None = None
    independent_future: Invoke | None = None

    @property
    def channel(self) -> Any:
        beneath = self.look_beneath()
        return beneath and beneath.channel


def send(
    invoke: Any, plan: ClientPlan, request: Any, timeout: float | None, header: str | None, options: Options
) -> Any:
    metadata, credentials, wait_for_ready, compression = options
    return invoke(
        request,
        timeout=timeout,
        metadata=metadata if header is None else with_header(metadata, header),
        credentials=credentials,
        wait_for_ready=plan.wait_for_ready if wait_for_ready is None else wait_for_ready,
        compression=compression,
    )


def same_request(request: Any) -> Requests:
    return lambda attempt: request


def frozen_request(request: Any, plan: ClientPlan) -> Requests:
    """For a call that returns before it is over, after which the caller may change the message."""
    may_defer = plan.max_attempts > 1 or plan.limiter is not None
    frozen = freeze(request) if may_defer and type(request) is not bytes else None
    return lambda attempt: frozen.thaw() if frozen is not None and attempt.is_deferred else request


def replayed_requests(
    source: Any, call: ClientCall, upload: Callable[[Any, ReplayLog], Requests]
) -> Requests:
    if not call.retries.are_possible:
        return same_request(source)
    call.replay = ReplayLog(call.plan.replay_buffer, call.plan.replay_memory)
    return upload(source, call.replay)
