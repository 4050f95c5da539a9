"""One connection to one address, and the health checks that are sent on it."""

import math
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

import grpc

from ..._core.client.health_probe import CHECK, Ask, answer_in, code_of, request_for
from ..._core.scheduler import Scheduler
from ..._mechanisms.replicas.replica import Connection, Connectivity
from ..._mechanisms.replicas.reported_health import TIMEOUT, ReportedHealth
from ..._runtime.grpcio_compat import state_reader
from .addresses import Address
from .options import ChannelOptions, Pairs

_STATES = grpc.ChannelConnectivity
_CONNECTIVITY = {
    _STATES.READY.value[0]: Connectivity.SERVING,
    _STATES.IDLE.value[0]: Connectivity.CONNECTING,
    _STATES.CONNECTING.value[0]: Connectivity.CONNECTING,
    _STATES.TRANSIENT_FAILURE.value[0]: Connectivity.DOWN,
    _STATES.SHUTDOWN.value[0]: Connectivity.DOWN,
}
_SERVING = Connectivity.SERVING
# No server has this method, so even one whose workers are all busy answers at once.
_PING, _PING_TIMEOUT = "/resilience_grpc.Connection/Ping", 5.0


class Dialler(NamedTuple):
    # Returns a channel, and a health check method on it that skips the user's interceptors.
    open: Callable[[str, Pairs], tuple[Any, Any]]
    close: Callable[[Any], object]
    ask: Ask
    options: ChannelOptions
    scheduler: Scheduler


class PlainConnection(Connection):
    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.is_closed = False
        self._read_state = state_reader(channel)

    def connectivity(self) -> Connectivity:
        try:
            return _CONNECTIVITY[self._read_state(True)]
        except (ValueError, grpc.aio.UsageError):  # It has been closed.
            return Connectivity.DOWN


class GrpcConnection(Connection):
    _pinged_at = -math.inf

    def __init__(self, dialler: Dialler, address: Address, socket: str, heeds_health: bool) -> None:
        self.address, self.is_closed, self._dialler = address, False, dialler
        options = dialler.options.for_replica(address, socket)
        self.channel, self._bare_check = dialler.open(address.target, options)
        self._plain = PlainConnection(self.channel)
        self.heed_health(heeds_health)

    def connectivity(self) -> Connectivity:
        state, health = self._plain.connectivity(), self._health
        if health is None or (state is _SERVING and health.is_serving):
            return state
        if state is not _SERVING:
            health.forget()
            return state
        if health.is_serving is not None:
            return Connectivity.DOWN
        if health.claim_check(self._dialler.scheduler.now()):
            # In a context of its own, since it is no part of the request that happened to cause it.
            Context().run(self._dialler.scheduler.call_soon, partial(self._send_check, health))
        return Connectivity.CONNECTING

    @property
    def says_not_serving(self) -> bool:
        return (health := self._health) is not None and health.is_serving is False

    def ignoring_health(self) -> PlainConnection:
        return self._plain

    def heed_health(self, heeds: bool, is_in_use: bool = False) -> None:
        """One that is in use stays so until it has been asked."""
        self._health = ReportedHealth(True if is_in_use else None) if heeds else None
        self.reports_health = False

    def check_health(self, now: float) -> None:
        """Asks again, if this connection has been asked before."""
        if (health := self._health) is not None and health.is_serving is not None and health.claim_check(now):
            self._send_check(health)

    def ping(self, on_silence: Callable[[float], object], now: float) -> None:
        """Unless it has lately. If not even an error comes back, `on_silence` is told since when."""

        def hear(outcome: object, _: float) -> None:
            if code_of(outcome) is grpc.StatusCode.DEADLINE_EXCEEDED:
                on_silence(now)

        if now >= self._pinged_at + _PING_TIMEOUT:
            self._pinged_at = now
            self._dialler.ask(partial(self.channel.unary_unary, _PING), b"", _PING_TIMEOUT, hear)

    def close(self) -> None:
        self.is_closed = self._plain.is_closed = True
        self.heed_health(False)
        self._dialler.close(self.channel)

    def _send_check(self, health: ReportedHealth) -> None:
        def method() -> Any:
            return self.channel.unary_unary(CHECK) if health.needs_interceptors else self._bare_check

        def hear(outcome: object, seconds: float) -> None:
            health.hear(answer_in(outcome, service), seconds, self._dialler.scheduler.now())
            self.reports_health = isinstance(outcome, bytes) and health is self._health

        service = self._dialler.options.service_config.health_service
        if health is self._health:
            self._dialler.ask(method, request_for(service), TIMEOUT, hear)
