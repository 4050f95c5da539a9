"""Clients that spread calls over replicas. All follow health, retry alike and eject for the same times."""

import asyncio
import json
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from importlib.util import find_spec
from typing import Any, NamedTuple

import grpc

from resilience_grpc import Resilience

from ..harness.runtimes import RUNTIMES, Aio, Sync
from .envoy_sidecar import run_envoy, typed
from .peer import BACKOFF, MAX_BACKOFF, stub_method

ATTEMPTS, ATTEMPT_TIMEOUT, TIMEOUT = 3, 0.8, 2.5
# This library's defaults.
EJECT_AFTER, EJECT_FOR, EJECT_AT_MOST_FOR, EJECT_PERCENT = 5, 5, 80, 50
# One replica of five is at most 2 standard deviations from their mean. Both peers take it in thousandths.
_DEVIATIONS = 1900

_RETRIED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
# A replica that restarts is back in less than the second that grpcio waits by default.
_RECONNECT = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)]

Request = Callable[[], Awaitable[Any]]


class Fleet(NamedTuple):
    addresses: Sequence[str]
    is_idempotent: bool = True  # If not, a call is repeated only if it was never sent.


class Balancer(NamedTuple):
    label: str
    dial: Callable[[Sync | Aio, Fleet, AsyncExitStack], Request]
    package: str = "grpc"

    @property
    def is_installed(self) -> bool:
        return find_spec(self.package) is not None

    def connect(self, runtime: str, fleet: Fleet, cleanup: AsyncExitStack) -> Request:
        """Each gets threads of its own, so that one whose calls hang cannot hold up another."""
        return self.dial(RUNTIMES[runtime](cleanup), fleet, cleanup)


def grpcio_channel(runtime: Sync | Aio, addresses: Sequence[str], balancing: dict[str, Any]) -> Any:
    config = {"loadBalancingConfig": [balancing], "healthCheckConfig": {"serviceName": ""}}
    options = [("grpc.service_config", json.dumps(config)), *_RECONNECT]
    return runtime.channel(f"ipv4:{','.join(addresses)}", options)


def _ours(runtime: Sync | Aio, fleet: Fleet, cleanup: AsyncExitStack) -> Request:
    retry = {
        "max_attempts": ATTEMPTS,
        "attempt_timeout": f"{ATTEMPT_TIMEOUT}s" if fleet.is_idempotent else "off",
        "backoff": {"initial": f"{BACKOFF}s", "max": f"{MAX_BACKOFF}s"},
    }
    defaults = {"idempotent": fleet.is_idempotent, "retry": retry, "circuit_breaker": {}}
    resilience = Resilience.from_yaml(json.dumps({"version": 1, "client": {"defaults": defaults}}))
    call = stub_method(runtime.balanced_channel(resilience, list(fleet.addresses), _RECONNECT))
    return lambda: runtime.start(call, b"", TIMEOUT)


def _grpcio(label: str, balancing: dict[str, Any]) -> Balancer:
    def dial(runtime: Sync | Aio, fleet: Fleet, cleanup: AsyncExitStack) -> Request:
        call = stub_method(grpcio_channel(runtime, fleet.addresses, balancing))

        # grpcio's own retries have no timeout for one attempt, so they would never leave a frozen replica.
        async def request() -> Any:
            for attempt in range(ATTEMPTS - 1 if fleet.is_idempotent else 0):
                try:
                    return await runtime.start(call, b"", ATTEMPT_TIMEOUT)
                except grpc.RpcError as error:
                    if error.code() not in _RETRIED:
                        raise
                await asyncio.sleep(random.uniform(0, min(MAX_BACKOFF, BACKOFF * 2**attempt)))
            return await runtime.start(call, b"", ATTEMPT_TIMEOUT if fleet.is_idempotent else TIMEOUT)

        return request

    return Balancer(label, dial)


def _outlier_detection() -> Balancer:
    enough = {"minimumHosts": 2, "requestVolume": 1, "enforcementPercentage": 100}
    settings = {
        "interval": "0.1s",
        "baseEjectionTime": f"{EJECT_FOR}s",
        "maxEjectionTime": f"{EJECT_AT_MOST_FOR}s",
        "maxEjectionPercent": EJECT_PERCENT,
        "successRateEjection": {"stdevFactor": _DEVIATIONS, **enough},
        "failurePercentageEjection": {"threshold": 85, **enough},
        "childPolicy": [IN_TURN],
    }
    return _grpcio("grpcio's outlier detection", {"outlier_detection_experimental": settings})


def _envoy() -> Balancer:
    # A full scan would choose a replica that fails quickly again and again, even for a retry.
    least_request = typed("load_balancing_policies.least_request.v3.LeastRequest", choice_count=5)
    every = "0.1s"
    cluster = {
        "load_balancing_policy": {
            "policies": [{"typed_extension_config": {"name": "least_request", "typed_config": least_request}}]
        },
        # By default, an ejection can take a second to reach the balancer.
        "common_lb_config": {"update_merge_window": "0s"},
        "health_checks": [
            {
                "grpc_health_check": {},
                "timeout": "1s",
                "interval": every,
                "no_traffic_interval": every,
                "unhealthy_threshold": 1,
                "healthy_threshold": 1,
            }
        ],
        "outlier_detection": {
            "consecutive_5xx": EJECT_AFTER,
            "interval": "0.25s",
            "base_ejection_time": f"{EJECT_FOR}s",
            "max_ejection_time": f"{EJECT_AT_MOST_FOR}s",
            "max_ejection_percent": EJECT_PERCENT,
            "success_rate_minimum_hosts": 2,
            "success_rate_request_volume": 3,
            "success_rate_stdev_factor": _DEVIATIONS,
            # A replica can pass its health check and still fail calls.
            "successful_active_health_check_uneject_host": False,
        },
    }
    elsewhere = typed("retry.host.previous_hosts.v3.PreviousHostsPredicate")

    def dial(runtime: Sync | Aio, fleet: Fleet, cleanup: AsyncExitStack) -> Request:
        retries = {
            "retry_on": "connect-failure,refused-stream" + ",unavailable,reset" * fleet.is_idempotent,
            "num_retries": ATTEMPTS - 1,
            "per_try_timeout": f"{ATTEMPT_TIMEOUT if fleet.is_idempotent else TIMEOUT}s",
            "retry_host_predicate": [{"name": "previous_hosts", "typed_config": elsewhere}],
            "host_selection_retry_max_attempts": 30,
        }
        sidecar = cleanup.enter_context(run_envoy(fleet.addresses, TIMEOUT, retries, cluster))
        call = stub_method(runtime.channel(sidecar.address))
        return lambda: runtime.start(call, b"", TIMEOUT)

    return Balancer("Envoy", dial, "envoy")


IN_TURN: dict[str, Any] = {"round_robin": {}}
OURS = Balancer("resilience_grpc", _ours)
ROUND_ROBIN = _grpcio("grpcio's round_robin", IN_TURN)
OUTLIER_DETECTION, ENVOY = _outlier_detection(), _envoy()
