"""Identical calls in flight share one."""

import math
from collections.abc import Callable, Hashable
from functools import partial

from grpc import StatusCode

from ..client.call import ClientCall
from ..context import RequestContext
from ..messages import copier
from .groups import Groups
from .promise import EXPIRED, Promise, Result
from .sharing import SharedWork, scope_under, wait_in
from .transport import Transport

Fetch = Callable[[ClientCall], Promise]


def collapse(
    call: ClientCall, key: Hashable, flights: Groups, transport: Transport, fetch: Fetch
) -> Promise | None:
    """None if the call must go alone."""
    waiter, candidate = Promise(), SharedWork((key, call.priority, transport.lane))
    flight = flights.join(candidate, waiter, None, math.inf)
    if flight is None:
        return None
    assert isinstance(flight, SharedWork)
    if call.plan.timeout == math.inf:
        # Nothing else would end a call that hangs, for as long as new callers kept it wanted.
        waiter.when_settled(lambda result: result is EXPIRED and flights.close(flight))
    wait_in(flights, flight, waiter, call, transport.scheduler)
    if flight is candidate:
        request = call.request and RequestContext(call.count, call.is_sealed, call.priority)
        scope_under(request).run(_fly, call, flights, flight, transport, fetch)
    return waiter


def _fly(first: ClientCall, flights: Groups, flight: SharedWork, transport: Transport, fetch: Fetch) -> None:
    shared = ClientCall(first.plan, None, first.started_at)
    shared.is_shared, shared.reports_itself = True, False
    work = fetch(shared)
    flight.over.when_settled(work.settle)
    work.when_settled(partial(_hand_out, shared, flights, flight, transport))


def _hand_out(
    shared: ClientCall, flights: Groups, flight: SharedWork, transport: Transport, result: Result
) -> None:
    waiters = flights.close(flight)
    shared.report(transport.scheduler.now())
    if shared.journal is not None:
        shared.journal.publish()
    result = result._replace(ending=shared.ending())
    copy = copier(result.response) if result.code is StatusCode.OK and len(waiters) > 1 else None
    for waiter in waiters:
        waiter.settle(result if copy is None else result._replace(response=copy()))
