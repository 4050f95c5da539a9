"""One grpcio channel to one address."""

import json
import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import grpc

from ..._core.client.health_probe import is_serving
from ..._mechanisms.replicas.replica import Connectivity
from ..._runtime.grpcio_compat import state_reader
from ..._runtime.options import channel_options
from .addresses import Address

ChannelOptions = Sequence[tuple[str, Any]]
OnHealth = Callable[[grpc.StatusCode, bytes], object]

_SERVICE_CONFIG = "grpc.service_config"
_ASK_EVERY, _ASK_AGAIN_AFTER = 0.9, 300.0  # The second is for a server that will not say.
_SAYS_NOTHING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)
_STATES = grpc.ChannelConnectivity
_CONNECTIVITY = {
    _STATES.READY.value[0]: Connectivity.SERVING,
    _STATES.IDLE.value[0]: Connectivity.CONNECTING,
    _STATES.CONNECTING.value[0]: Connectivity.CONNECTING,
    _STATES.TRANSIENT_FAILURE.value[0]: Connectivity.DOWN,
    _STATES.SHUTDOWN.value[0]: Connectivity.DOWN,
}


class Dialler(NamedTuple):
    open: Callable[[str, ChannelOptions], Any]
    close: Callable[[Any], object]
    ask: Callable[[Any, OnHealth], object]  # Sends one health check, and does not wait.
    options: ChannelOptions  # The user's.
    authority: str | None

    @property
    def service_config(self) -> dict[str, Any]:
        return dict(json.loads(dict(self.options).get(_SERVICE_CONFIG, "{}")))

    def options_for(self, address: Address, watches_health: bool) -> ChannelOptions:
        # Channels that are alike share a socket by default, so a new one would not replace a silent one.
        options: dict[str, Any] = {**dict(channel_options()), "grpc.use_local_subchannel_pool": 1}
        if address.name is not None:
            # It was resolved here, so it is exempt from any proxy, though its IP address may not be listed.
            options |= {"grpc.default_authority": address.name, "grpc.enable_http_proxy": 0}
        options |= dict(self.options)
        if self.authority is not None:
            options["grpc.default_authority"] = self.authority
        config = self.service_config
        config.pop("loadBalancingPolicy", None)
        # grpcio watches health only under round_robin, even for one address.
        config["loadBalancingConfig"] = [{"round_robin" if watches_health else "pick_first": {}}]
        if watches_health:
            config.setdefault("healthCheckConfig", {"serviceName": ""})
        return [*(options | {_SERVICE_CONFIG: json.dumps(config)}).items()]


class Health(Enum):
    WATCHED = "watched"  # By grpcio, which hears of a change at once.
    POLLED = "polled"  # By `ask_health`.
    IGNORED = "ignored"


class GrpcConnection:
    def __init__(self, dialler: Dialler, address: Address, health: Health) -> None:
        self.address, self.health = address, health
        self.channel = dialler.open(address.target, dialler.options_for(address, health is Health.WATCHED))
        self.is_closed = self.refuses_watch = False
        self._dialler = dialler
        self._read_state = state_reader(self.channel)
        self._plain: GrpcConnection | None = None
        self._is_unhealthy = False
        self._next_question_at = -math.inf

    def connectivity(self) -> Connectivity:
        try:
            return Connectivity.DOWN if self._is_unhealthy else _CONNECTIVITY[self._read_state(True)]
        except (ValueError, grpc.aio.UsageError):  # It has been closed.
            return Connectivity.DOWN

    def ignoring_health(self) -> "GrpcConnection":
        if (
            (self.health is Health.WATCHED or self._is_unhealthy)
            and self._plain is None
            and not self.is_closed
        ):
            self._plain = GrpcConnection(self._dialler, self.address, Health.IGNORED)
        return self._plain or self

    def ask_health(self, now: float) -> None:
        """grpcio takes a watch that is refused, as for want of a token, for an unhealthy server."""
        if self.health is not Health.IGNORED and now >= self._next_question_at:
            asked = self.ignoring_health()
            if asked.connectivity() is Connectivity.SERVING:
                self._next_question_at = now + _ASK_EVERY
                self._dialler.ask(asked.channel, self._hear_health)

    def close(self) -> None:
        self.is_closed = True
        self._dialler.close(self.channel)
        if self._plain is not None:
            self._plain.close()

    def _hear_health(self, code: grpc.StatusCode, response: bytes) -> None:
        if code is grpc.StatusCode.OK:
            self._is_unhealthy = self.health is Health.POLLED and not is_serving(response)
        elif code not in _SAYS_NOTHING:
            self.refuses_watch, self._is_unhealthy = True, False
            self._next_question_at += _ASK_AGAIN_AFTER * (code is not grpc.StatusCode.RESOURCE_EXHAUSTED)
