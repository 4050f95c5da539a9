"""A request that does not arrive over gRPC or HTTP: a job, a message from a queue, a script."""

import math
from contextlib import ExitStack

from grpc import StatusCode

from .._core.classify import reply_in
from .._core.context import NestedContext, RequestContext, chosen_priority, current_request
from .._core.plans.plans import ServerPlan
from .._core.refusals import final_refusal_behind
from .._core.server.call import ServerCall
from .._policy.values import Priority
from .._runtime import clock
from .._runtime.scope import restore


class RequestBlock:
    """For `with` or `async with`."""

    def __init__(self, plan: ServerPlan, timeout: float | None, priority: Priority | None) -> None:
        self._plan, self._priority = plan, priority
        self._timeout = min(plan.timeout, math.inf if timeout is None else timeout)
        self._exit: ExitStack | None = None

    def __enter__(self) -> None:
        if self._exit is not None:
            raise RuntimeError("this request is under way already; call resilience.request() for each")
        self._exit, outer = ExitStack(), current_request.get()
        request = self._tighten(self._exit, outer) if outer and not outer.is_over else self._begin(self._exit)
        self._exit.callback(restore, current_request.set(request), request)
        self._exit.callback(restore, chosen_priority.set(None), request)

    def __exit__(self, *exc_info: object) -> None:
        assert self._exit is not None
        leaving, self._exit = self._exit, None
        leaving.__exit__(*exc_info)  # type: ignore[arg-type]

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__(*exc_info)

    def _begin(self, leaving: ExitStack) -> RequestContext:
        call = ServerCall(self._plan, None, now := clock.now())
        leaving.push(lambda _, error, __: call.close(_code_of(error), clock.now()))
        call.next(now)  # Its plan has no limits and no faults.
        request = call.request
        request.deadline = now + self._timeout
        choices = (self._priority, chosen_priority.get(), request.priority)
        request.priority = next(each for each in choices if each is not None)
        return request

    def _tighten(self, leaving: ExitStack, outer: RequestContext) -> RequestContext:
        priority = outer.priority if (chosen := chosen_priority.get()) is None else chosen
        if self._priority is not None:
            priority = min(priority, self._priority)
        nested = NestedContext(outer, clock.now() + self._timeout, priority, self._plan.finish_within)
        leaving.callback(nested.loosen)
        return nested


def _code_of(error: BaseException | None) -> StatusCode:
    if not isinstance(error, Exception):
        return StatusCode.OK if error is None else StatusCode.CANCELLED
    if (refusal := final_refusal_behind(error)) is not None:
        return refusal.code_of_cause
    return StatusCode.UNKNOWN if (reply := reply_in(error)) is None else reply.code
