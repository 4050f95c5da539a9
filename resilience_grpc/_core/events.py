"""What the core tells the outside about its decisions."""

from contextvars import Context
from typing import NamedTuple

from grpc import StatusCode

from .._mechanisms.breaker import Transition
from .wire import Metadata

Attributes = dict[str, str | int | float | bool]


class CallEvent(NamedTuple):
    name: str
    at: float
    attributes: Attributes


def counted(event: CallEvent) -> tuple[str, str]:
    """The labels under which an event is counted."""
    attributes = event.attributes
    return event.name, str(attributes.get("reason") or attributes.get("step") or attributes.get("code", ""))


class CallRecord(NamedTuple):
    """A finished call on which a policy acted."""

    side: str
    method: str
    target: str | None
    started_at: float
    ended_at: float
    code: StatusCode
    attempts: int
    events: list[CallEvent]
    context: Context | None = None  # The caller's, where the call may end on another thread.
    inbound_metadata: Metadata | None = None  # Only for finding the caller's trace.
    is_grpc: bool = True  # False for a command or an HTTP request.


class Observer:
    """Called with no lock held. It must not raise. This one ignores what it is told."""

    def call_ended(self, record: CallRecord) -> None: ...

    def breaker_changed(self, name: str, target: str | None, transition: Transition) -> None: ...

    def replica_ejected(self, target: str | None, address: str, seconds: float, cause: str) -> None: ...

    def reloaded(self, error: str | None) -> None: ...

    def warn(self, message: str, *names: object, error: BaseException | None = None) -> None:
        """`message` has a %-placeholder for each name. It may be repeated for every call."""
