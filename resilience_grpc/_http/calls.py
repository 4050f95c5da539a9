"""What both kinds of middleware do with a request, apart from waiting and sending."""

import math
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from grpc import StatusCode

from .._core.context import current_request
from .._core.plans.plans import ServerPlan
from .._core.plans.registry import UNMATCHED_ROUTE, Registry
from .._core.refusals import Reason
from .._core.server.call import Respond, ServerCall
from .._runtime import clock
from .headers import Headers, stated_timeout, stated_wait
from .router import Router

_STATUSES = {
    StatusCode.OK: 200,
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
_CODES = {status: code for code, status in _STATUSES.items()}
_CODES_OF_CLASSES = {4: StatusCode.INVALID_ARGUMENT, 5: StatusCode.INTERNAL}
_OK = StatusCode.OK
_USUAL_RETRY_AFTER = 1
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_WITHOUT_CONTENT = (204, 205, 304)  # RFC 9110 lets these leave out their length.


class Middleware:
    """It stands in for its application, whose attributes are read and set through it."""

    app: Any
    _router: Router

    def __init__(self, app: Any, registry: Registry) -> None:
        vars(self).update(app=app, _router=Router(registry))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "app"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).update({name: value}) if name in vars(self) else setattr(self.app, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.app, name)


class Progress:
    """Tells a call how far its response has got."""

    code = StatusCode.UNKNOWN
    has_begun = has_length = False
    unsent = math.inf  # Bytes, if the response states them.

    def __init__(self, call: ServerCall, method: str) -> None:
        self.call, self.method = call, method

    def note_head(self, status: int, length: str | bytes) -> None:
        # To statistics and limits a 404 is an answer, but it says nothing of how long work takes.
        self.has_begun, self.code = True, _CODES.get(status) or _CODES_OF_CLASSES.get(status // 100, _OK)
        self.unsent = 0 if status in _WITHOUT_CONTENT else int(length) if length.isdigit() else math.inf
        self.has_length = self.unsent < math.inf or self.method == "HEAD"

    def note_part(self, part: bytes = b"") -> None:
        """Before it goes out, so that after the last one the client's next request finds the permit free."""
        self.unsent -= len(part) if self.has_length else 0
        if self.unsent > 0:
            self.call.begin_stream(clock.now(), self.code, self.has_length)
        else:
            self.call.close(self.code, clock.now())


def arrive(
    plan: ServerPlan, method: str, headers: Headers | None, waited: float, now: float
) -> ServerCall | None:
    """`headers` holds only those that are believed. The request's time began when it joined a queue.

    A mounted application may be wrapped as well as the one around it. A request that arrives inside another
    is only held to a route that the other has not passed. None means that there is no such route.
    """
    allowed, outer = plan.timeout, current_request.get()
    if outer and not outer.is_over and outer.http_plan and outer.http_plan.observer is plan.observer:
        if plan.method in (outer.http_plan.method, UNMATCHED_ROUTE):
            return None
        plan = replace(plan, shedder=None, stream_shedder=None, cpu_gate=None)
        if allowed == math.inf:
            allowed, waited = outer.deadline - now, 0.0
    if headers:
        waited, allowed = max(waited, stated_wait(headers)), min(allowed, stated_timeout(headers))
    call = ServerCall(plan, headers and headers.items(), now, waited)
    call.request.http_plan = plan
    if method not in _SAFE_METHODS:
        call.request.may_have_written = True
    # Most HTTP clients state no deadline, so the route's timeout stands for theirs.
    if (deadline := call.arrived_at + allowed) < call.admission.deadline:
        call.admission.deadline = deadline
    return call


def answer_to(call: ServerCall, reply: Respond, method: str) -> tuple[HTTPStatus, Headers, bytes]:
    """The response that stands in for the application's."""
    body, status = f"{reply.details}\n".encode(), _STATUSES.get(reply.code, 500)
    headers = {"content-type": "text/plain; charset=utf-8", "content-length": str(len(body))}
    if (refusal := call.admission.refusal) is not None:
        status = 429 if refusal.reason is Reason.RATE_LIMIT else 503
        headers["retry-after"] = str(math.ceil(call.admission.retry_after or _USUAL_RETRY_AFTER))
    return HTTPStatus(status), headers, b"" if method == "HEAD" else body
