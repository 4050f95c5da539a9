from collections import deque

from ..._mechanisms.breaker import Transition
from ..events import Attributes, CallRecord, Event
from ..plans.plans import ClientPlan
from ..refusals import Reason


class Journal:
    """The decisions made about one client call. A healthy call never has one.

    Entries are written under the driver's lock and published outside it, because observers do I/O.
    """

    def __init__(self, plan: ClientPlan) -> None:
        self.events: list[Event] = []
        self._plan = plan
        self._unpublished: deque[Transition | CallRecord] = deque()

    def note(self, name: str, now: float, attributes: Attributes) -> None:
        self.events.append(Event(name, now, attributes))

    def note_transition(self, transition: Transition, now: float) -> None:
        attributes: Attributes = {"circuit_breaker": self._plan.breaker_name, "reason": transition.cause}
        if transition.open_for is not None:
            attributes["open_for"] = transition.open_for
        self.note(f"circuit_breaker.{transition.state.value}", now, attributes)
        self._unpublished.append(transition._replace(is_observed=Reason.CIRCUIT_OPEN in self._plan.observed))

    def close(self, record: CallRecord) -> None:
        self._unpublished.append(record)

    def publish(self) -> None:
        plan = self._plan
        while True:
            try:
                entry = self._unpublished.popleft()
            except IndexError:
                return
            if isinstance(entry, Transition):
                plan.observer.breaker_changed(plan.breaker_name, plan.target, entry)
            else:
                plan.observer.call_ended(entry)
