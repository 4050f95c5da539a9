"""What a caller asked, and who else may be given the same answer."""

import hashlib
import pickle
from collections.abc import Hashable
from typing import Any, NamedTuple

from google.protobuf.message import Message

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


class Invocation(NamedTuple):
    request: Any
    metadata: Metadata | None
    credentials: Any
    # The channel and the kind of response. A channel may have credentials of its own that we cannot see.
    source: Hashable
    responses: Responses
    baggage: str = ""  # What a tracing interceptor further in would add.
    hides_identity: bool = False  # Some other interceptor further in might add anything.

    def audience(self, plan: ClientPlan) -> Hashable:
        """Equal for callers to whom the server cannot give different answers to one request."""
        # A digest, so that no token is kept for as long as a cached response.
        known_by = self.distinguishing_metadata(plan), "baggage" in plan.ignored_metadata or self.baggage
        digest = hashlib.blake2b(ascii(known_by).encode()).digest()
        return self.source, plan.target, plan.method, self.credentials, digest

    def key(self, plan: ClientPlan) -> Hashable:
        """Raises if the request cannot be compared."""
        request = self.request
        if isinstance(request, Message):
            data = request.SerializePartialToString(deterministic=True)
        else:
            data = pickle.dumps(request)
        key: Any = self.audience(plan), type(request), hashlib.blake2b(data).digest()
        hash(key)
        return key  # type: ignore[no-any-return]

    def distinguishing_metadata(self, plan: ClientPlan) -> tuple[tuple[str, Any], ...]:
        pairs = [
            (key, value)
            for key, value in self.metadata or ()
            if not (key in _TRACING_KEYS or key in plan.ignored_metadata or key.startswith(_TRACING_PREFIXES))
        ]
        return tuple(sorted(pairs, key=lambda pair: pair[0]))
