"""One grpcio channel to one address."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import grpc

from ..._mechanisms.replicas.replica import Connectivity
from ..._runtime.grpcio_compat import state_reader
from ..._runtime.options import channel_options
from .addresses import Address

ChannelOptions = Sequence[tuple[str, Any]]

_SERVICE_CONFIG = "grpc.service_config"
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
    options: ChannelOptions  # The user's.
    authority: str | None

    def options_for(self, address: Address, watches_health: bool) -> ChannelOptions:
        # Channels that are alike share a socket by default, so a new one would not replace a silent one.
        options: dict[str, Any] = {**dict(channel_options()), "grpc.use_local_subchannel_pool": 1}
        if address.name is not None:
            # It was resolved here, so it is exempt from any proxy, though its IP address may not be listed.
            options |= {"grpc.default_authority": address.name, "grpc.enable_http_proxy": 0}
        options |= dict(self.options)
        if self.authority is not None:
            options["grpc.default_authority"] = self.authority
        config = json.loads(options.get(_SERVICE_CONFIG, "{}"))
        config.pop("loadBalancingPolicy", None)
        # grpcio watches health only under round_robin, even for one address.
        config["loadBalancingConfig"] = [{"round_robin" if watches_health else "pick_first": {}}]
        if watches_health:
            config.setdefault("healthCheckConfig", {"serviceName": ""})
        return [*(options | {_SERVICE_CONFIG: json.dumps(config)}).items()]


class GrpcConnection:
    def __init__(self, dialler: Dialler, address: Address, watches_health: bool) -> None:
        self.address, self.watches_health = address, watches_health
        self.channel = dialler.open(address.target, dialler.options_for(address, watches_health))
        self.is_closed = False
        self._dialler = dialler
        self._read_state = state_reader(self.channel)
        self._plain: GrpcConnection | None = None

    def connectivity(self) -> Connectivity:
        try:
            return _CONNECTIVITY[self._read_state(True)]
        except (ValueError, grpc.aio.UsageError):  # It has been closed.
            return Connectivity.DOWN

    def ignoring_health(self) -> "GrpcConnection":
        if self.watches_health and self._plain is None and not self.is_closed:
            self._plain = GrpcConnection(self._dialler, self.address, False)
        return self._plain or self

    def close(self) -> None:
        self.is_closed = True
        self._dialler.close(self.channel)
        if self._plain is not None:
            self._plain.close()
