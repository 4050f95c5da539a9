"""One connection to one address, and what its server says of its health.

grpcio ends a health watch only with its channel, and a watch may hold the very thread that a call waits for.
So the watch has a channel of its own. With no credentials, that shares the socket which carries the calls.
"""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import grpc

from ..._core.client.health_probe import is_serving
from ..._mechanisms.replicas.replica import Connectivity, Replica
from ..._mechanisms.replicas.room import Room
from ..._runtime.grpcio_compat import state_reader
from ..._runtime.options import channel_options
from .addresses import Address

ChannelOptions = Sequence[tuple[str, Any]]
OnHealth = Callable[[grpc.StatusCode, bytes], object]

_SERVICE_CONFIG = "grpc.service_config"
_ASK_EVERY, _ASK_AGAIN_AFTER = 0.9, 300.0  # The second is for a server that will not say.
_ASK_TIMEOUT = 0.8
_NO_ROOM = (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.RESOURCE_EXHAUSTED)
_SAYS_NOTHING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)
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
    open: Callable[[str, ChannelOptions], Any]
    open_bare: Callable[[str, ChannelOptions], Any]  # Without the user's interceptors.
    close: Callable[[Any], object]
    ask: Callable[[Any, float, OnHealth], object]  # Sends one health check, and does not wait.
    now: Callable[[], float]
    options: ChannelOptions  # The user's.
    authority: str | None

    @property
    def service_config(self) -> dict[str, Any]:
        return dict(json.loads(dict(self.options).get(_SERVICE_CONFIG, "{}")))

    def options_for(self, address: Address, socket: int = -1, watches_health: bool = False) -> ChannelOptions:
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
        # grpcio watches health only under round_robin, even for one address.
        config["loadBalancingConfig"] = [{"round_robin" if watches_health else "pick_first": {}}]
        if watches_health:
            config.setdefault("healthCheckConfig", {"serviceName": ""})
        else:
            config.pop("healthCheckConfig", None)
        return [*(options | {_SERVICE_CONFIG: json.dumps(config)}).items()]


class Health(Enum):
    WATCHED = "watched"  # By grpcio, which hears of a change at once.
    POLLED = "polled"  # Asked once a second.
    IGNORED = "ignored"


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
    def __init__(
        self, dialler: Dialler, address: Address, health: Health, on_no_room: Callable[[], object]
    ) -> None:
        self.address, self.health = address, Health.IGNORED
        self.is_closed = False
        self._dialler, self._socket = dialler, next(_socket_numbers)
        self.channel = dialler.open(address.target, dialler.options_for(address, self._socket))
        self._plain = PlainConnection(self.channel)
        self._watch: PlainConnection | None = None
        self._is_watch_harmful = health is Health.POLLED
        self._is_unhealthy = self._has_been_polled = self._has_no_watch = False
        self._next_question_at = -math.inf
        self._room, self._on_no_room = Room(), on_no_room
        self.follow_health(health)

    def needs_a_close_look(self, now: float) -> bool:
        return self.health is Health.WATCHED and not self._has_no_watch and self._room.is_alert(now)

    def connectivity(self) -> Connectivity:
        state, watch = self._plain.connectivity(), self._watch
        if state is not Connectivity.SERVING:
            return state
        if watch is None:
            return Connectivity.DOWN if self._is_unhealthy else state
        watched = watch.connectivity()
        # A watch that is tried again must not take a replica out of use while it begins.
        return state if watched is Connectivity.CONNECTING and self._has_been_polled else watched

    def ignoring_health(self) -> PlainConnection:
        return self._plain

    def follow_health(self, health: Health) -> None:
        watch, self._watch = self._watch, None
        self.health, self._is_unhealthy = health, False
        if watch is not None:
            self._dialler.close(watch.channel)
        self._has_been_polled |= health is Health.POLLED
        self._room.begin_watch()
        if health is Health.WATCHED:
            options = self._dialler.options_for(self.address, self._socket, watches_health=True)
            self._watch = PlainConnection(self._dialler.open_bare(self.address.target, options))
            self._watch.connectivity()

    def look_after_health(self, replica: Replica, now: float) -> None:
        if self.health is Health.IGNORED:
            return
        # A watch holds a slot on the server, and often a thread, so it may be why the server has no room.
        if replica.was_full or self._is_watch_harmful or self._room.is_lacking(now):
            if self.health is Health.WATCHED:
                self.follow_health(Health.POLLED)
        elif self.health is Health.POLLED and not self._is_unhealthy:
            self.follow_health(Health.WATCHED)
        if self._plain.connectivity() is not Connectivity.SERVING:
            self._room.begin_watch()  # The next may be another server's.
            self._has_no_watch = False
        elif self._watch is not None and self.connectivity() is not Connectivity.DOWN:
            if not self._has_no_watch and (timeout := self._room.claim_probe(replica, now)) is not None:
                # On the watch's channel, a probe also waits for the watch itself to be answered.
                self._dialler.ask(self._watch.channel, timeout, partial(self._hear_of_room, now))
        elif now >= self._next_question_at:
            # grpcio takes a watch that is refused, as for want of a token, for an unhealthy server.
            self._next_question_at = now + _ASK_EVERY
            self._dialler.ask(self.channel, _ASK_TIMEOUT, partial(self._hear_health, now))

    def close(self) -> None:
        self.is_closed = self._plain.is_closed = True
        self.follow_health(Health.IGNORED)
        self._dialler.close(self.channel)

    def _hear_of_room(self, asked_at: float, code: grpc.StatusCode, _: bytes) -> None:
        now = self._dialler.now()
        if code is grpc.StatusCode.OK:
            self._room.count_round_trip(now - asked_at)
        self._is_watch_harmful |= code is grpc.StatusCode.RESOURCE_EXHAUSTED
        self._has_no_watch = code is grpc.StatusCode.UNIMPLEMENTED
        self._room.hear(code not in _NO_ROOM, now)
        if code in _NO_ROOM:
            self._on_no_room()

    def _hear_health(self, asked_at: float, code: grpc.StatusCode, response: bytes) -> None:
        self._is_watch_harmful |= code in _NO_ROOM and self.health is Health.WATCHED
        if code is grpc.StatusCode.OK:
            self._room.count_round_trip(self._dialler.now() - asked_at)
            self._is_unhealthy = self.health is Health.POLLED and not is_serving(response)
        elif code not in _SAYS_NOTHING:
            self._is_watch_harmful, self._is_unhealthy = True, False
            self._next_question_at += _ASK_AGAIN_AFTER * (code is not grpc.StatusCode.RESOURCE_EXHAUSTED)
