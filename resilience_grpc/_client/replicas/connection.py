"""One connection to one address, and the health checks that are sent on it."""

import itertools
import json
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

import grpc

from ..._core.client.health_probe import CHECK, answer_in, request_for
from ..._core.scheduler import Scheduler
from ..._mechanisms.replicas.replica import Connectivity
from ..._mechanisms.replicas.reported_health import ReportedHealth
from ..._runtime.grpcio_compat import state_reader
from ..._runtime.options import channel_options
from .addresses import Address

ChannelOptions = Sequence[tuple[str, Any]]
OnHealth = Callable[[grpc.StatusCode, bytes], object]

_SERVICE_CONFIG = "grpc.service_config"
_STATES = grpc.ChannelConnectivity
_CONNECTIVITY = {
    _STATES.READY.value[0]: Connectivity.SERVING,
    _STATES.IDLE.value[0]: Connectivity.CONNECTING,
    _STATES.CONNECTING.value[0]: Connectivity.CONNECTING,
    _STATES.TRANSIENT_FAILURE.value[0]: Connectivity.DOWN,
    _STATES.SHUTDOWN.value[0]: Connectivity.DOWN,
}
_socket_numbers = itertools.count()


class Dialler(NamedTuple):
    # Returns a channel, and a health check method on it that skips the user's interceptors.
    open: Callable[[str, ChannelOptions], tuple[Any, Any]]
    close: Callable[[Any], object]
    ask: Callable[[Any, bytes, OnHealth], object]  # Sends one health check, and does not wait.
    options: ChannelOptions  # The user's.
    authority: str | None

    @property
    def service_config(self) -> dict[str, Any]:
        return dict(json.loads(dict(self.options).get(_SERVICE_CONFIG, "{}")))

    @property
    def health_service(self) -> str:
        return (self.service_config.get("healthCheckConfig") or {}).get("serviceName") or ""

    def options_for(self, address: Address, socket: int = -1) -> ChannelOptions:
        # Channels share a socket if their options are alike, and a new socket must replace a silent one.
        options: dict[str, Any] = {**dict(channel_options()), "resilience_grpc.socket": socket}
        if address.name is not None:
            # It was resolved here, so it is exempt from any proxy, though its IP address may not be listed.
            options |= {"grpc.default_authority": address.name, "grpc.enable_http_proxy": 0}
        options |= dict(self.options)
        if self.authority is not None:
            options["grpc.default_authority"] = self.authority
        config = self.service_config
        config.pop("loadBalancingPolicy", None)
        config.pop("healthCheckConfig", None)
        config["loadBalancingConfig"] = [{"pick_first": {}}]
        return [*(options | {_SERVICE_CONFIG: json.dumps(config)}).items()]


class PlainConnection:
    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.is_closed = False
        self._read_state = state_reader(channel)

    def connectivity(self) -> Connectivity:
        try:
            return _CONNECTIVITY[self._read_state(True)]
        except (ValueError, grpc.aio.UsageError):  # It has been closed.
            return Connectivity.DOWN

    def ignoring_health(self) -> "PlainConnection":
        return self


class GrpcConnection:
    def __init__(self, dialler: Dialler, address: Address, scheduler: Scheduler, heeds_health: bool) -> None:
        self.address, self.is_closed = address, False
        self._dialler, self._scheduler, self._service = dialler, scheduler, dialler.health_service
        options = dialler.options_for(address, next(_socket_numbers))
        self.channel, self._bare_check = dialler.open(address.target, options)
        self._plain = PlainConnection(self.channel)
        self.heed_health(heeds_health)

    def connectivity(self) -> Connectivity:
        state, health = self._plain.connectivity(), self._health
        if health is None or (state is Connectivity.SERVING and health.is_serving):
            return state
        if state is not Connectivity.SERVING:
            health.forget()
            return state
        if health.is_serving is None:
            self._ask(health)
            return Connectivity.CONNECTING
        return Connectivity.DOWN

    def ignoring_health(self) -> PlainConnection:
        return self._plain

    def heed_health(self, heeds: bool, is_in_use: bool = False) -> None:
        """One that is in use stays so until it has been asked."""
        self._health = ReportedHealth(True if is_in_use else None) if heeds else None

    def check_health(self) -> None:
        if (health := self._health) is not None and self._plain.connectivity() is Connectivity.SERVING:
            self._ask(health)

    def close(self) -> None:
        self.is_closed = self._plain.is_closed = True
        self.heed_health(False)
        self._dialler.close(self.channel)

    def _ask(self, health: ReportedHealth) -> None:
        if health.claim_check(self._scheduler.now()):
            # In a context of its own, since it is no part of the request that happened to cause it.
            Context().run(self._scheduler.call_soon, partial(self._send_check, health))

    def _send_check(self, health: ReportedHealth) -> None:
        def hear(code: grpc.StatusCode, response: bytes) -> None:
            health.hear(answer_in(code, response, self._service), asked_at, self._scheduler.now())

        asked_at = self._scheduler.now()
        if health is self._health:
            check = self.channel.unary_unary(CHECK) if health.needs_interceptors else self._bare_check
            self._dialler.ask(check, request_for(self._service), hear)
