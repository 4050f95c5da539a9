"""Asks a server's standard health service about one service, once an interval."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol

from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import Int32Value, StringValue
from grpc import StatusCode

from ..._mechanisms.health import Health
from ..._mechanisms.replicas.reported_health import Answer
from ..._policy.schema import FAILURE_CODES
from ..classify import reply_in
from ..events import Observer
from ..scheduler import Scheduler

CHECK = "/grpc.health.v1.Health/Check"

_SERVING = 1
_LONGEST_WAIT = 5.0
_MOST_UNANSWERED = 2  # One that times out may do so just after the next is due.
_UNREACHABLE = {StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED}
# A busy server is not a dead one.
_SAYS_NOTHING = {StatusCode.CANCELLED, StatusCode.RESOURCE_EXHAUSTED}

# Given a response, an exception, or None if the check was cancelled, and the time that it took.
OnOutcome = Callable[[object, float], None]
# Given a function that makes the method, a request and a timeout. It does not wait.
Ask = Callable[[Callable[[], Any], bytes, float, OnOutcome], None]


class ProbedChannel(Protocol):
    """A channel that probes can be sent on."""

    target: str | None
    observer: Observer

    def health(self, service: str) -> Health | None:
        """None if the policy asks for no check."""

    def ask(
        self, method: Callable[[], Any], request: bytes, timeout: float, on_outcome: OnOutcome
    ) -> None: ...

    def methods(self) -> list[Callable[[], Any]] | None:
        """One for each replica that is worth asking. None once it is closed."""


class HealthProbe:
    """Runs until its channel is gone or the policy no longer asks for it."""

    def __init__(self, channel: ProbedChannel, service: str, scheduler: Scheduler) -> None:
        # Its timer must keep nothing alive, and a registry's functions may lead back to the channel.
        self._channel, self._service, self._scheduler = weakref.ref(channel), service, scheduler
        self._unanswered: set[object] = set()
        self.health = channel.health(service)  # None once it has stopped.

    def tick(self) -> None:
        channel = self._channel()
        methods = channel and channel.methods()
        self.health = health = None if channel is None or methods is None else channel.health(self._service)
        if channel is None or health is None:
            return
        interval = health.settings.interval
        self._scheduler.call_later(interval, self.tick)
        if methods and len(self._unanswered) < _MOST_UNANSWERED and health.claim_probe(self._scheduler.now()):
            self._ask(channel.ask, methods, self._service, min(interval, _LONGEST_WAIT))

    def _ask(self, ask: Ask, methods: list[Callable[[], Any]], name: str, timeout: float) -> None:
        """A service is healthy if any of its replicas is."""

        def hear(outcome: object, seconds: float) -> None:
            outcomes.append(outcome)
            if next(turns) == 1:
                self._unanswered.discard(turns)
                outcome = max(
                    outcomes, key=lambda each: (is_serving(each), code_of(each) is StatusCode.NOT_FOUND)
                )
                if code_of(outcome) is StatusCode.NOT_FOUND and name:
                    # Many servers report only on themselves as a whole. Others register the service later.
                    self._ask(ask, methods, "", timeout)
                else:
                    self._judge(outcome)

        outcomes: list[object] = []
        self._unanswered.add(turns := iter(range(len(methods), 0, -1)))
        for method in methods:
            ask(method, request_for(name), timeout, hear)

    def _judge(self, outcome: object) -> None:
        health, channel, code = self.health, self._channel(), code_of(outcome)
        if health is None or channel is None or code in _SAYS_NOTHING:
            return
        health.has_answered |= code is StatusCode.OK
        # A server that has never answered may only dislike a call that lacks the application's metadata.
        is_failure = code in _UNREACHABLE or (health.has_answered and code in FAILURE_CODES)
        if not (is_failure or code is StatusCode.OK or health.is_known_silent):
            health.is_known_silent = True
            cause = "an interceptor raised" if code is None else code.name
            channel.observer.warn(
                "The health of %r cannot be asked (%s), so it counts as healthy", self._service, cause
            )
        is_healthy = is_serving(outcome) if code is StatusCode.OK else not is_failure
        if (transition := health.record(is_healthy, self._scheduler.now())) is not None:
            channel.observer.breaker_changed(self._service, channel.target, transition)


def request_for(service: str) -> bytes:
    # The two health messages have the wire format of protobuf's wrappers, which saves a dependency.
    return StringValue(value=service).SerializeToString()


def answer_in(outcome: object, service: str) -> Answer:
    """What a check shows of one replica."""
    if (code := code_of(outcome)) is StatusCode.OK:
        return Answer.SERVING if is_serving(outcome) else Answer.NOT_SERVING
    if code is StatusCode.NOT_FOUND and service:  # As grpcio reads a service that is not registered yet.
        return Answer.NOT_SERVING
    if code in (StatusCode.UNIMPLEMENTED, StatusCode.NOT_FOUND):
        return Answer.ABSENT
    if code is StatusCode.RESOURCE_EXHAUSTED:
        return Answer.FULL
    return Answer.SILENCE if code in _UNREACHABLE | _SAYS_NOTHING else Answer.REFUSAL


def is_serving(response: object) -> bool:
    try:
        return isinstance(response, bytes) and Int32Value.FromString(response).value == _SERVING
    except DecodeError:
        return False


def code_of(outcome: object) -> StatusCode | None:
    """None if the check failed on this side."""
    if not isinstance(outcome, Exception):
        return StatusCode.OK if isinstance(outcome, bytes) else StatusCode.CANCELLED
    return reply.code if (reply := reply_in(outcome)) else None
