"""What fallbacks, collapsing and batching need of the code around them."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from ..client.call import ClientCall
from ..client.driver import Driver
from ..scheduler import Scheduler
from .promise import EXPIRED, Promise, Result

_Handle = TypeVar("_Handle")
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


def promise_of(driver: Driver[_Handle], result_of: Callable[[_Handle], Result]) -> Promise:
    """Starts the driver. Settling the promise first ends the call."""
    promise = Promise()
    promise.when_settled(lambda result: driver.end_early(None, timed_out=result is EXPIRED))
    driver.on_finished = lambda finished: promise.settle(result_of(finished))
    driver.start()
    return promise
