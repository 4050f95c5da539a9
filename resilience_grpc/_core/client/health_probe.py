"""Asks a server's standard health service about one service, once an interval."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import Int32Value, StringValue
from grpc import StatusCode

from ..._mechanisms.health import Health
from ..._mechanisms.replicas.reported_health import Answer
from ..._policy.schema import FAILURE_CODES
from ..plans.registry import Registry
from ..scheduler import Scheduler

CHECK = "/grpc.health.v1.Health/Check"

_SERVING = 1
_LONGEST_WAIT = 5.0
_UNREACHABLE = {StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED}
# A busy server is not a dead one.
_SAYS_NOTHING = {StatusCode.CANCELLED, StatusCode.RESOURCE_EXHAUSTED}

OnReply = Callable[[StatusCode | None, bytes], None]  # No code: it failed on this side.


class Line(Protocol):
    """A channel that probes can be sent on."""

    @property
    def is_closed(self) -> bool: ...

    def ask(self, request: bytes, timeout: float, on_reply: OnReply) -> None: ...


class HealthProbe:
    """Runs until its line is gone or the policy no longer asks for it."""

    def __init__(
        self,
        registry: Registry,
        target: str | None,
        service: str,
        line: Callable[[], Line | None],
        scheduler: Scheduler,
    ) -> None:
        self._registry, self._target, self._service = registry, target, service
        self._line, self._scheduler = line, scheduler
        self.health: Health | None = registry.health(target, service)  # None once it has stopped.

    def tick(self) -> None:
        line = self._line()
        is_wanted = line is not None and not line.is_closed
        self.health = health = self._registry.health(self._target, self._service) if is_wanted else None
        if line is None or health is None:
            return
        interval = health.settings.interval
        self._scheduler.call_later(interval, self.tick)
        if health.claim_probe(self._scheduler.now()):
            self._ask(self._service, min(interval, _LONGEST_WAIT))

    def _ask(self, name: str, timeout: float) -> None:
        if (line := self._line()) is not None:
            line.ask(request_for(name), timeout, partial(self._replied, name, timeout))

    def _replied(self, name: str, timeout: float, code: StatusCode | None, response: bytes) -> None:
        health, observer = self.health, self._registry.observer
        if health is None or code in _SAYS_NOTHING:
            return
        if code is StatusCode.NOT_FOUND and name:
            # Many servers report only on themselves as a whole. Others register the service later.
            self._ask("", timeout)
            return
        health.has_answered |= code is StatusCode.OK
        # A server that has never answered may only dislike a call that lacks the application's metadata.
        is_failure = code in _UNREACHABLE or (health.has_answered and code in FAILURE_CODES)
        if not (is_failure or code is StatusCode.OK or health.is_known_silent):
            health.is_known_silent = True
            cause = "an interceptor raised" if code is None else code.name
            observer.warn(
                "The health of %r cannot be asked (%s), so it counts as healthy", self._service, cause
            )
        is_healthy = is_serving(response) if code is StatusCode.OK else not is_failure
        if (transition := health.record(is_healthy, self._scheduler.now())) is not None:
            observer.breaker_changed(self._service, self._target, transition)


def request_for(service: str) -> bytes:
    # The two health messages have the wire format of protobuf's wrappers, which saves a dependency.
    return StringValue(value=service).SerializeToString()


def answer_in(code: StatusCode, response: bytes, service: str) -> Answer:
    """What a check shows of one replica."""
    if code is StatusCode.OK:
        return Answer.SERVING if is_serving(response) else Answer.NOT_SERVING
    if code is StatusCode.NOT_FOUND and service:  # As grpcio reads a service that is not registered yet.
        return Answer.NOT_SERVING
    if code in (StatusCode.UNIMPLEMENTED, StatusCode.NOT_FOUND, StatusCode.RESOURCE_EXHAUSTED):
        return Answer.UNWELCOME
    return Answer.SILENCE if code in _UNREACHABLE | _SAYS_NOTHING else Answer.REFUSAL


def is_serving(response: object) -> bool:
    try:
        return isinstance(response, bytes) and Int32Value.FromString(response).value == _SERVING
    except DecodeError:
        return False
