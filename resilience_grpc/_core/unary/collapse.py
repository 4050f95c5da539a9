"""Identical calls in flight share one, unless a write on their channel has ended since it began."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import NamedTuple

from grpc import StatusCode

from ..client.call import ClientCall
from ..context import RequestContext, scope_under
from ..messages import copier
from .groups import Groups
from .promise import EXPIRED, Promise, Result
from .sharing import SharedWork, wait_in
from .transport import Transport

Fetch = Callable[[ClientCall], Promise]

_MUCH_LATER = 0.1  # As a share of the timeout. One who joined within it has had nearly all of its own time.


class _Caller(NamedTuple):
    call: ClientCall
    transport: Transport
    fetch: Fetch
    scope: Context  # For a shared call that is sent in this caller's name.


def collapse(
    call: ClientCall, key: Hashable, flights: Groups, transport: Transport, fetch: Fetch
) -> Promise | None:
    """None if the call must go alone."""
    writes, retries = call.writes and call.writes.ended, call.retries
    request = call.request and RequestContext(retries.count, retries.is_sealed, call.priority, call.rank)
    caller = _Caller(call, transport, fetch, scope_under(request))
    terms = call.priority, call.routing.waits_for_ready, transport.lane
    waiter, candidate = Promise(), SharedWork((key, writes, terms))
    try:
        flight = flights.join(candidate, waiter, caller, math.inf)
        if flight is None:
            return None
        assert isinstance(flight, SharedWork)
        if call.plan.timeout == math.inf:
            # Nothing else would end a call that hangs, for as long as new callers kept it wanted.
            waiter.when_settled(lambda result: result is EXPIRED and flights.close(flight))
        wait_in(flights, flight, waiter, call, transport.scheduler)
        if flight is candidate:
            caller.scope.run(_fly, caller, flights, flight)
    except BaseException:
        flights.close(candidate)  # Or later callers would wait for a call that was never sent.
        waiter.cancel()
        raise
    return waiter


def _fly(caller: _Caller, flights: Groups, flight: SharedWork) -> None:
    shared = caller.call.shared(caller.transport.scheduler.now())
    try:
        work = caller.fetch(shared)
    except Exception as error:  # Whoever has joined meanwhile gets it too.
        _hand_out(shared, flights, flight, caller.transport, Result(StatusCode.UNKNOWN, error=error))
        raise
    flight.over.when_settled(work.settle)
    work.when_settled(partial(_hand_out, shared, flights, flight, caller.transport))


def _fly_again(caller: _Caller, flights: Groups, flight: SharedWork) -> None:
    with suppress(Exception):  # Its callers have been handed it.
        if flight.over.result is None:
            caller.scope.run(_fly, caller, flights, flight)


def _hand_out(
    shared: ClientCall, flights: Groups, flight: SharedWork, transport: Transport, result: Result
) -> None:
    callers: dict[Promise, _Caller] = flights.close(flight)
    shared.report(now := transport.scheduler.now())
    shared.publish()
    if shared.request is not None:
        shared.request.is_over = True
    # Those who joined late are owed the rest of their time, and share one more call.
    timeout = min(shared.plan.timeout, shared.plan.attempt_timeout)
    has_timed_out = result.code is StatusCode.DEADLINE_EXCEEDED and now >= shared.started_at + timeout / 2
    late_from = shared.started_at + _MUCH_LATER * timeout if has_timed_out else math.inf
    late = {waiter: each for waiter, each in callers.items() if each.call.started_at > late_from}
    result = result._replace(verdict=shared.verdict._replace(trailer=shared.summary()))
    copy = copier(result.response) if result.code is StatusCode.OK and len(callers) > 1 else None
    for waiter in callers:
        if waiter not in late:
            waiter.settle(result if copy is None else result._replace(response=copy()))
    if late:
        transport.scheduler.call_soon(partial(_fly_again, late.popitem()[1], flights, flight))
