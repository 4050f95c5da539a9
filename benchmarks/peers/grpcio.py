"""grpcio alone: a bare call, and the retries of its service config."""

import json
from dataclasses import replace
from typing import Any

from . import peer
from .peer import Call, Link, Peer, stub_method


def _connect_bare(link: Link) -> Call:
    return stub_method(link.dial())


def _connect_with_retries(link: Link) -> Call:
    retries = {
        "maxAttempts": peer.ATTEMPTS,
        "initialBackoff": f"{peer.BACKOFF}s",
        "maxBackoff": f"{peer.MAX_BACKOFF}s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE"],
    }
    config: dict[str, Any] = {"methodConfig": [{"name": [{}], "retryPolicy": retries}]}
    if link.guarded:
        # Retries stop when half of the tokens are gone.
        config["retryThrottling"] = {"maxTokens": 2 * peer.BUDGET_RESERVE, "tokenRatio": peer.BUDGET_RATIO}
    return stub_method(link.dial(options=[("grpc.service_config", json.dumps(config))]))


BARE = Peer("bare", "Bare call", _connect_bare, has_breaker=False)
CONTROL = replace(BARE, name="control", label="Bare call again (shows the noise)")
BUILT_IN = Peer(
    "built-in",
    "grpcio retries",
    _connect_with_retries,
    lacks="breaker, limit",
    has_breaker=False,
    wraps_any_channel=False,
)
PUSHBACK = replace(
    BUILT_IN,
    name="pushback",
    label="grpcio retries, pushback by hand",
    failure_trailers=(("grpc-retry-pushback-ms", "-1"),),
)
