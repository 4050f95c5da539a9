"""What fallbacks, collapsing and batching need of the code around them."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ..client.call import ClientCall
from ..scheduler import Scheduler
from .promise import Promise, Result

Guard = Callable[[], AbstractContextManager[object]]


class Transport(Protocol):
    """One caller's runtime and transport."""

    @property
    def scheduler(self) -> Scheduler: ...

    @property
    def lane(self) -> Hashable:
        """Only callers in one lane can wait for the same work: all threads, or one event loop."""

    def send(self, call: ClientCall) -> Promise:
        """Drives the call to its `close`. Settling the promise first ends it."""

    def run(self, function: Callable[[], Any], guard: Guard) -> Promise:
        """Runs a user's function, sync or async, in the current context. `guard` is held while it runs."""

    def with_error(self, failure: Result) -> Result:
        """Gives a failure the kind of error that this caller catches."""


class Responses(Protocol):
    """What a method returns. Both raise if they cannot do their job."""

    def check(self, response: Any) -> None: ...

    def stub(self, written: dict[str, Any]) -> Any: ...
