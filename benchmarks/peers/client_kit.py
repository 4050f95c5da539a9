"""grpc-client-kit's interceptors on a plain channel, without its pool, logging, tracing or metrics."""

import logging

import grpc

from . import peer
from .peer import Call, Link, Peer, stub_method


def _connect(link: Link) -> Call:
    from grpc_client_kit import CircuitBreakerConfig, RetryConfig, build_interceptors

    logging.getLogger("grpc_client_kit").setLevel(logging.CRITICAL)
    retry = RetryConfig(
        peer.ATTEMPTS, peer.BACKOFF, peer.MAX_BACKOFF, retryable_codes={grpc.StatusCode.UNAVAILABLE}
    )
    breaker = CircuitBreakerConfig(peer.BREAKER_CALLS, peer.OPEN_FOR) if link.guarded else None
    # Its retries share out the caller's deadline, so its timeout interceptor would only add cost.
    interceptors = build_interceptors(retry=retry, circuit_breaker=breaker)
    return stub_method(link.dial(interceptors=interceptors))


CLIENT_KIT = Peer(
    "client-kit",
    "grpc-client-kit",
    _connect,
    lacks="budget, limit",
    packages=("grpc_client_kit",),
    runtimes=("aio",),
    wraps_any_channel=False,
)
