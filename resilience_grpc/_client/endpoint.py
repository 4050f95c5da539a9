"""Where an attempt is sent, and the one way of sending it."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from .._core.client.attempt import Attempt
from .._core.client.call import ClientCall
from .._core.client.replay import ReplayLog
from .._core.messages import freeze
from .._core.plans.plans import ClientPlan
from .._core.wire import with_header
from .._runtime.grpcio_compat import Continuation
from .baggage import send_with_baggage

Invoke = Callable[..., Any]  # Has the signature of a grpcio multicallable.
Send = Callable[[Attempt], Any]
Requests = Callable[[Any], Any]  # Given an attempt, or None for a single message as it was at first.
Options = tuple[Any, Any, Any, Any]  # The caller's metadata, credentials, wait_for_ready and compression.
# `independent_future` is for a caller that blocks on it. An endpoint that can only block has no futures.
Verb = Literal["call", "with_call", "future", "independent_future"]

_BEFORE_CONNECTING = 65536  # Bytes kept of an upload, in case its replica turns out to be gone.


@dataclass(slots=True)
class Endpoint:
    """One method of one channel."""

    look_beneath: Callable[[], Continuation | None]
    call: Invoke
    with_call: Invoke | None = None
    future: Invoke | None = None
    independent_future: Invoke | None = None
    # Sends a request that is serialised already. `serialize` gives None for one that must go as it is.
    call_with_bytes: Invoke | None = None
    serialize: Callable[[Any], bytes | None] | None = None

    @property
    def channel(self) -> Any:
        beneath = self.look_beneath()
        return beneath and beneath.channel


def send(
    invoke: Any, plan: ClientPlan, request: Any, timeout: float | None, header: str | None, options: Options
) -> Any:
    metadata, credentials, wait_for_ready, compression = options
    if plan.baggage:
        invoke = partial(send_with_baggage, invoke)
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


def frozen_request(request: Any, call: ClientCall, endpoint: Endpoint) -> Requests:
    """For a call that returns before it is over, after which the caller may change the message."""
    plan = call.plan
    if type(request) is bytes or not (
        plan.max_attempts > 1
        or plan.limiter
        or call.balancer
        or plan.faults
        or plan.counts_repeats
        or plan.fallback
    ):
        return same_request(request)
    if (frozen := freeze(request)) is None:
        return unchanged_request(request, endpoint)
    return lambda attempt: frozen.thaw() if attempt is None or attempt.is_deferred else request


def unchanged_request(request: Any, endpoint: Endpoint) -> Requests:
    """For a message that cannot be copied. It is sent again only while it gives the same bytes."""
    beneath = endpoint.look_beneath()
    serialize = (beneath and beneath.serializer) or id
    try:
        original = serialize(request)
    except Exception:
        return same_request(request)  # grpcio will say what is wrong with it.

    def check(attempt: Attempt | None) -> Any:
        if (attempt is None or attempt.is_deferred) and serialize(request) != original:
            raise ValueError("the request was changed while its call was waiting")
        return request

    return check


class AsyncMessages(AsyncIterator[Any]):
    """Not a generator, whose finaliser would log an error each time that grpcio drops an upload midway."""

    def __init__(self, fetch: Callable[[], Awaitable[Any]]) -> None:
        self._fetch = fetch

    def __anext__(self) -> Awaitable[Any]:
        return self._fetch()


def timed_upload(attempt: Attempt, source: Any) -> Any:
    """Notes when the attempt is waiting for its caller's next message, which is not the server's fault."""

    def messages() -> Iterator[Any]:
        for message in source:
            attempt.awaits_upload = False
            yield message
            attempt.awaits_upload = True
        attempt.awaits_upload = False

    async def fetch(iterator: AsyncIterator[Any]) -> Any:
        attempt.awaits_upload = True
        try:
            return await anext(iterator)
        finally:
            attempt.awaits_upload = False

    attempt.awaits_upload = isinstance(source, AsyncIterable | Iterator)  # A list keeps nobody waiting.
    if not attempt.awaits_upload:
        return source
    return AsyncMessages(partial(fetch, aiter(source))) if isinstance(source, AsyncIterable) else messages()


def replayed_requests(
    source: Any, call: ClientCall, upload: Callable[[Any, ReplayLog], Requests]
) -> Requests:
    if not call.may_send_again:
        return same_request(source)
    limit = call.plan.replay_buffer if call.retries.are_possible else _BEFORE_CONNECTING
    return upload(source, call.keep_upload(limit))
