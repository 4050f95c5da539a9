"""For testing a program's policies, with no server and no sleeping. See docs/testing.md."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import grpc

from ._core.events import CallRecord, counted
from ._core.faults import DETAILS, FaultRule, InjectedFault, Injection
from ._mechanisms.breaker import State
from ._policy.loader import METHOD_NAME, SERVICE_NAME
from ._resilience import Resilience
from ._runtime import clock

__all__ = ["Decision", "advance_clock", "decisions", "force_breaker", "inject", "reset"]

_LONGEST_REAL_DELAY = 0.5
_FORCED = {"open": State.OPEN, "closed": State.CLOSED, None: None}


@dataclass(frozen=True, slots=True)
class Decision:
    """One thing that a policy did to a call. The names are those of the span events."""

    name: str  # Such as retry, rejected, fallback or circuit_breaker.opened.
    reason: str  # Or the status code, or the step of a fallback.
    method: str
    side: str
    target: str | None
    attributes: dict[str, Any]


@contextmanager
def inject(
    resilience: Resilience,
    method: str,
    code: grpc.StatusCode | None = None,
    delay: float = 0.0,
    times: int | None = None,
    *,
    details: str = DETAILS,
    trailers: Iterable[tuple[str, str | bytes]] = (),
    response: Any = ...,
    after_messages: int = 0,
    target: str | None = None,
    side: Literal["client", "server"] = "client",
) -> Iterator[None]:
    """Stands in for the wire, for the next `times` attempts of a method or service, or for the whole block.

    After `delay`, an attempt fails with `code` or succeeds with `response`. With neither it is then sent.
    A delay of over half a second moves the clock, and is not waited for.
    With `after_messages`, a response stream is sent for real, and breaks or stalls after that many messages.
    """
    if response is not ...:
        if code not in (None, grpc.StatusCode.OK) or side != "client":
            raise ValueError("a response goes with no error code, and only on the client's side")
        code = grpc.StatusCode.OK
    elif code is not None and (not isinstance(code, grpc.StatusCode) or code is grpc.StatusCode.OK):
        raise ValueError(f"expected an error code such as grpc.StatusCode.UNAVAILABLE, not {code!r}")
    if not 0 <= delay < math.inf or min(times or 0, after_messages) < 0 or side not in ("client", "server"):
        raise ValueError(
            "delay, times and after_messages cannot be negative, and side is 'client' or 'server'"
        )
    if code is None and not delay:
        raise ValueError("give a code, a delay or a response")
    skip = clock.skip if delay > _LONGEST_REAL_DELAY else None
    answer = None if response is ... else response
    fault = InjectedFault(code, delay, details, tuple(trailers), answer, skip, after_messages)
    rule = FaultRule(fault, times=math.inf if times is None else times)
    injection = Injection(rule, side, _checked(method), target)
    resilience._registry.inject(injection)
    try:
        yield
    finally:
        resilience._registry.withdraw(injection)


def advance_clock(seconds: float) -> None:
    """Moves the time that breakers, budgets, caches, limits and deadlines read, in the whole process."""
    if not 0 <= seconds < math.inf:
        raise ValueError("the clock moves only forward, by a number of seconds")
    clock.skip(seconds)


def force_breaker(
    resilience: Resilience, method: str, state: Literal["open", "closed"] | None, *, target: str | None = None
) -> None:
    """Holds the breakers of a method or service in a state, until this is called with None."""
    if state not in _FORCED:
        raise ValueError(f"expected 'open', 'closed' or None, not {state!r}")
    registry, name = resilience._registry, _checked(method)
    if not any(level.settings.circuit_breaker for level in registry.policy.client.levels()):
        raise ValueError(f"the policy gives {name!r} no circuit breaker")
    registry.force_breakers(name, target, _FORCED[state], clock.now())


def reset(resilience: Resilience) -> None:
    """Forgets what breakers, budgets, limits and caches have learnt. Registered functions stay."""
    resilience._registry.forget()


@contextmanager
def decisions(resilience: Resilience) -> Iterator[list[Decision]]:
    """A list that grows by the decisions of each call that ends inside the block."""
    made: list[Decision] = []

    def note(record: CallRecord) -> None:
        for event in record.events:
            name, reason = counted(event)
            made.append(Decision(name, reason, record.method, record.side, record.target, event.attributes))

    announcer = resilience._announcer
    announcer.taps += (note,)
    try:
        yield made
    finally:
        announcer.taps = tuple(each for each in announcer.taps if each is not note)


def _checked(method: str) -> str:
    service, slash, name = method.removeprefix("/").partition("/")
    if not SERVICE_NAME.fullmatch(service) or (slash and not METHOD_NAME.fullmatch(name)):
        raise ValueError(f"expected a name such as 'shop.Recs/Get' or 'shop.Recs', not {method!r}")
    return service + slash + name
