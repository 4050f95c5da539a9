"""What a variant is, and the settings that every one is given as far as it can take them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from resilience_grpc import Resilience

from ..harness.processes import METHOD

DEADLINE = 10.0
ATTEMPTS = 4
# With much less than 10 ms, grpcio's own retries stall until the deadline.
BACKOFF, MAX_BACKOFF = 0.01, 0.02
BUDGET_RATIO, BUDGET_RESERVE, BUDGET_WINDOW = 0.1, 10, 10
BREAKER_CALLS = 20
OPEN_FOR = 3600  # No breaker probes while it is being measured.
LIMIT = 1000  # Counted on every call, and never reached.

Call = Callable[..., Any]  # As a stub's method: `call(request, timeout=seconds)`, awaited in aio.


def stub_method(channel: Any, name: str = METHOD) -> Call:
    """As a generated stub makes it, with bytes for messages."""
    return channel.unary_unary(name, _registered_method=True)


class Link(NamedTuple):
    runtime: str
    dial: Callable[..., Any]  # Makes a channel, given any `options` or `interceptors`.
    guarded: bool = True  # False leaves out the budget and the breaker.
    resilience: Resilience | None = None  # That of the server whose handler makes the calls.


class Sidecar(NamedTuple):
    address: str
    cpu_seconds: Callable[[], float]


@dataclass(frozen=True)
class Peer:
    name: str
    label: str
    connect: Callable[[Link], Call]
    lacks: str = ""
    packages: tuple[str, ...] = ()  # Imported only in `connect`, so that any of them may be missing.
    runtimes: tuple[str, ...] = ("sync", "aio")
    has_breaker: bool = True
    wraps_any_channel: bool = True  # False if it works inside grpcio's channel, or beyond it.
    sidecar: Callable[[str, bool], AbstractContextManager[Sidecar]] | None = None
    # What it does in a middle service.
    middle_policy: Callable[[bool], str] | None = None
    failure_trailers: tuple[tuple[str, str], ...] = ()

    def obstacle(self, runtime: str) -> str | None:
        if runtime not in self.runtimes:
            return f"has no {runtime} client"
        return None if all(map(find_spec, self.packages)) else "not installed"
