from contextvars import Context
from typing import NamedTuple

from grpc import StatusCode

from ..._mechanisms.breaker import Transition
from ..events import Attributes, CallEvent, CallRecord, counted
from ..plans.plans import ClientPlan
from ..refusals import Reason

_EJECTION_CAUSE = "consecutive_failures"
_ROUTINE = ("attempt", "stream.first_message")  # No policy has acted.


class _Ejection(NamedTuple):
    address: str
    seconds: float


class Journal:
    """The decisions made about one client call.

    Entries are written under the driver's lock and published outside it, because observers do I/O.
    """

    context: Context | None = None  # The caller's, where the call may end on another thread.

    def __init__(self, plan: ClientPlan, since: float) -> None:
        self._events: list[CallEvent] = []
        self._plan, self._since = plan, since
        self._unpublished: list[Transition | _Ejection | CallRecord] = []

    def note(self, name: str, now: float, attributes: Attributes) -> None:
        self._events.append(CallEvent(name, now, attributes))

    def enforces(self, reason: Reason, now: float) -> bool:
        """False for a refusal that is only observed, which is noted."""
        if reason in self._plan.observed:
            self.note("would_reject", now, {"reason": reason.value})
        return reason not in self._plan.observed

    def note_ejection(self, address: str, seconds: float, now: float) -> None:
        self.note("ejected", now, {"replica": address, "reason": _EJECTION_CAUSE, "ejected_for": seconds})
        self._unpublished.append(_Ejection(address, seconds))

    def note_transition(self, transition: Transition, now: float) -> None:
        attributes: Attributes = {"circuit_breaker": self._plan.breaker_name, "reason": transition.cause}
        if transition.open_for is not None:
            attributes["open_for"] = transition.open_for
        self.note(f"circuit_breaker.{transition.state.value}", now, attributes)
        is_observed, is_tenants = Reason.CIRCUIT_OPEN in self._plan.observed, "breaker" in self._plan.tenants
        self._unpublished.append(transition._replace(is_observed=is_observed, is_for_one_tenant=is_tenants))

    def close(self, now: float, code: StatusCode, attempts: int) -> None:
        """Makes a record of what has been noted, unless no policy has acted. Later notes begin another."""
        plan, events, since = self._plan, self._events, self._since
        self._events, self._since = [], now
        acts = [each for each in events if each.name not in _ROUTINE]
        if acts or (code is not StatusCode.OK and any(each.name == "attempt" for each in events)):
            plan.statistics.record_events(map(counted, acts), plan.tenant_label(), now)
            record = CallRecord("client", plan.method, plan.target, since, now, code, attempts, events)
            self._unpublished.append(record._replace(context=self.context, is_grpc=not plan.is_command))

    def publish(self) -> None:
        plan = self._plan
        while self._unpublished:
            try:
                entry = self._unpublished.pop(0)
            except IndexError:  # Another thread was quicker.
                return
            if isinstance(entry, Transition):
                plan.observer.breaker_changed(plan.breaker_name, plan.target, entry)
            elif isinstance(entry, _Ejection):
                plan.observer.replica_ejected(plan.target, *entry, _EJECTION_CAUSE)
            else:
                plan.observer.call_ended(entry)


def count_overdue_calls(plan: ClientPlan, now: float) -> None:
    """For whoever looks at a breaker while no call does. It may open, if calls are hanging."""
    if plan.breaker is not None:
        journal = Journal(plan, now)
        plan.breaker.count_overdue(now, journal.note_transition)
        journal.close(now, StatusCode.OK, 0)
        journal.publish()
