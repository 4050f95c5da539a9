"""What the caller passed, and what each attempt sends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._core.client.attempt import Attempt
from .._core.client.call import ClientCall
from .._core.client.replay import ReplayLog
from .._core.messages import freeze
from .._core.plans.plans import ClientPlan
from .._core.plans.registry import Registry
from .._core.plans.routes import Route
from .._core.wire import with_header
from .._runtime.threads import Threads

Invoke = Callable[..., Any]  # Has the signature of a grpcio multicallable.
Send = Callable[[Attempt], Any]
Requests = Callable[[Attempt], Any]

# Empty headers look just like a failure that has none, whose status follows within moments.
EMPTY_HEADERS_GRACE = 0.025

# grpcio has no other way to say that the fault lay on the caller's side.
LOCAL_FAULTS = frozenset(
    {
        "Invalid metadata",
        "Exception serializing request!",
        "Exception iterating requests!",
        "Exception raised while intercepting the RPC",
    }
)


class Raised(NamedTuple):
    error: BaseException


class Shape(NamedTuple):
    streams_requests: bool
    streams_responses: bool


UNARY_UNARY = Shape(False, False)
UNARY_STREAM = Shape(False, True)
STREAM_UNARY = Shape(True, False)
STREAM_STREAM = Shape(True, True)


@dataclass(frozen=True, slots=True, eq=False)
class Attachment:
    """What a wrapped channel or an interceptor knows of its `Resilience`. Each has its own."""

    registry: Registry
    threads: Threads
    target: str | None
    hides_identity: bool = False  # Something beneath it may add a caller's identity.

    def route(self, method: str | bytes, shape: Shape) -> Route:
        path = method.decode(errors="replace") if isinstance(method, bytes) else method
        return Route(path, shape is not UNARY_UNARY, self.target)


def sender(
    invoke: Invoke,
    plan: ClientPlan,
    requests: Requests,
    metadata: Any,
    credentials: Any,
    wait_for_ready: bool | None,
    compression: Any,
) -> Send:
    if wait_for_ready is None:
        wait_for_ready = plan.wait_for_ready

    def send(attempt: Attempt) -> Any:
        return invoke(
            requests(attempt),
            timeout=attempt.timeout,
            metadata=with_header(metadata, attempt.header),
            credentials=credentials,
            wait_for_ready=wait_for_ready,
            compression=compression,
        )

    return send


def after_first(first: Any, send: Send) -> Send:
    """For a `PlainCall` whose first attempt is already sent. `first` is what that returned or `Raised`."""
    pending = [first]

    def resume(attempt: Attempt) -> Any:
        if not pending:
            return send(attempt)
        if isinstance(pending[0], Raised):
            raise pending.pop().error
        return pending.pop()

    return resume


def same_request(request: Any) -> Requests:
    return lambda attempt: request


def frozen_request(request: Any, call: ClientCall) -> Requests:
    """For a call that returns before it is over, after which the caller may change the message."""
    frozen = freeze(request) if call.may_send_again or call.plan.limiter is not None else None
    if frozen is None:
        return same_request(request)
    return lambda attempt: request if attempt.started_at == call.started_at else frozen.thaw()


def replay_log(call: ClientCall) -> ReplayLog | None:
    return ReplayLog(call.plan.replay_buffer, call.plan.replay_memory) if call.may_send_again else None
