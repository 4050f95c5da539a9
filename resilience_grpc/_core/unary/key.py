"""Who may be given the same response: only callers whom the server could not tell apart."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ..._policy.protobufs import protobuf_in
from ..baggage import HEADER, others_in
from ..hooks import is_interruption
from ..messages import pickled
from ..plans.plans import ClientPlan
from ..wire import KEY, Metadata
from .transport import Responses

# `baggage` is not among them: applications put tenants and users in it.
_TRACING_KEYS = frozenset(
    {
        KEY,
        "b3",
        "grpc-trace-bin",
        "sentry-trace",
        "traceparent",
        "tracestate",
        "uber-trace-id",
        "x-amzn-trace-id",
        "x-cloud-trace-context",
    }
)
_TRACING_PREFIXES = ("x-b3-", "x-datadog-", "ot-tracer-")
_HIDDEN_IDENTITY = (
    "Calls to %r are not cached, collapsed or batched, because something beneath this library might add a "
    "caller's identity. If nothing does, pass trust_interceptors=True where you attach it."
)


class Invocation(NamedTuple):
    """What a caller passed, and what would be added to it on the way out."""

    request: Any
    responses: Responses
    # The channel and the kind of response. None if something beneath us might add a caller's identity.
    source: Hashable | None
    serializer: Callable[[Any], bytes] | None = pickled
    metadata: Metadata | None = None
    credentials: Any = None
    ambient: Callable[[], Metadata] = tuple  # The baggage, and whatever else tracing passes on.


class SharingKey(NamedTuple):
    audience: Hashable  # Equal for callers to whom the server cannot give different answers to one request.
    request: bytes


def sharing_key(invocation: Invocation, plan: ClientPlan) -> SharingKey | None:
    """It is made of the bytes that are sent, never of how an object prints or compares.

    None, with a warning, if those cannot be known.
    """
    if invocation.source is None:
        plan.observer.warn(_HIDDEN_IDENTITY, plan.method)
        return None
    try:
        return _key_of(invocation, plan)
    except BaseException as error:
        if is_interruption(error):
            raise
        plan.observer.warn("A call to %r cannot be compared with others", plan.method, error=error)
        return None


def _key_of(invocation: Invocation, plan: ClientPlan) -> SharingKey:
    # Digests, so that no token is kept for as long as a cached response.
    digests = [
        _digest(*(_bytes(part) for pair in distinguishing_metadata(pairs, plan) for part in pair))
        for pairs in (invocation.metadata, invocation.ambient())
    ]
    audience = invocation.source, plan.target, plan.method, _Same(invocation.credentials), *digests
    is_compared = plan.flights is not None or plan.is_cached
    key = SharingKey(audience, _digest(_serialized(invocation)) if is_compared else b"")
    hash(key)
    return key


def distinguishing_metadata(metadata: Metadata | None, plan: ClientPlan) -> tuple[tuple[str, Any], ...]:
    pairs = [
        (key, ",".join(others_in(value)) if key == HEADER and isinstance(value, str) else value)
        for key, value in metadata or ()
        if not (key in _TRACING_KEYS or key in plan.ignored_metadata or key.startswith(_TRACING_PREFIXES))
    ]
    return tuple(sorted(pairs, key=lambda pair: pair[0]))


class _Same:
    """Equal only to a wrapper of the very same object, whatever that object's own `__eq__` says."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def _serialized(invocation: Invocation) -> bytes:
    request, serializer, kind = invocation.request, invocation.serializer, type(invocation.request)
    message = protobuf_in(request)
    if message is not None and serializer in (
        pickled,
        getattr(kind, "SerializeToString", pickled),
        getattr(kind, "serialize", pickled),
    ):
        # The same message, with its maps in a fixed order.
        return f"{message.DESCRIPTOR.full_name}:".encode() + message.SerializePartialToString(
            deterministic=True
        )
    return _bytes(request if serializer is None else serializer(request))


def _bytes(value: Any) -> bytes:
    return str.encode(value) if isinstance(value, str) else bytes(memoryview(value))


def _digest(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()
