"""Everything that one attempt has taken."""

import math
from collections.abc import Callable

from ..._mechanisms.breaker import OnChange
from ..._mechanisms.dependency import Dependency
from ..._mechanisms.replicas.balancer import Balancer
from ..._mechanisms.replicas.replica import Connection, Replica
from ..plans.plans import ClientPlan

_NEVER = math.inf


class Lease:
    """It exists before it takes anything, and the mechanisms know it by identity.

    So `end` gives back exactly what is held, however often it is called and wherever a call was interrupted.
    """

    generation: int | None = None  # The breaker's, if that let it through.
    has_token = False  # From the rate limit, and not yet spent by sending.
    token_due_in = 0.0  # If there was none.
    waiting_since: float | None = None
    is_admitted = False  # The gates, for an attempt that turned out not to have been sent.
    was_disconnected = False  # Just before the attempt was handed to grpcio.
    replica: Replica | None = None
    connection: Connection | None = None  # The replica's, as it was when the attempt was sent.
    # For a response stream: ends it, if its caller has waited for a message since the given time.
    end_if_silent: Callable[[float], object] | None = None
    _is_timed = False
    _owns_permit = True

    def __init__(self, plan: ClientPlan) -> None:
        self.plan = plan

    def start_if_calm(self, replica: Replica | None, now: float) -> bool:
        """For a first attempt, if no gate has anything to decide. After False, it goes on to the gates."""
        plan = self.plan
        breaker, is_timed = plan.breaker, plan.slow_call != _NEVER
        generation = None if breaker is None else breaker.free_pass
        if breaker is not None and (generation is None or (is_timed and breaker.has_overdue(now))):
            return False
        if plan.rate_limiter is not None and not self.take_token(now):
            return False
        if plan.limiter is not None and not plan.limiter.take(self):
            return False
        self.generation = generation
        if is_timed or plan.rate_limiter is not None:
            self.start(now)
        if replica is not None:
            self.take_replica(replica)
        if plan.budget is not None:
            plan.budget.deposit(now)
        return True

    def succeed_if_calm(self, balancer: Balancer | None, latency: float, now: float) -> bool:
        """Gives everything back, unless this success is slow or might move the breaker."""
        plan = self.plan
        if latency >= plan.slow_call:
            return False
        if plan.breaker is not None and not plan.breaker.settle_if_calm(self, self.generation, now):
            return False
        if balancer is not None and (replica := self.replica) is not None:
            replica.calls.discard(self)
            balancer.record_success(replica, plan.method, latency, now)
        if plan.limiter is not None:
            plan.limiter.release(self, now)
        return True

    def take_token(self, now: float) -> bool:
        """The rate limit is asked only once."""
        if self.plan.rate_limiter is not None and not (self.has_token or self.token_due_in):
            self.token_due_in = self.plan.rate_limiter.take(now)
            self.has_token = not self.token_due_in
        return not self.token_due_in

    def start(self, now: float) -> None:
        """The attempt is being sent."""
        plan = self.plan
        self.has_token = False
        if plan.slow_call != _NEVER and plan.breaker and self.generation is not None and not self._is_timed:
            plan.breaker.time(self, self.generation, now + plan.slow_call)
            self._is_timed = True

    def take_replica(self, replica: Replica) -> None:
        self.replica = replica
        (replica.streams if self.plan.streaming else replica.calls).add(self)
        # Read last, so that whoever replaces a connection can see every lease that may be using it.
        self.connection = replica.in_use
        replica.attempts += 1

    def leave_replica(self) -> None:
        if (replica := self.replica) is not None:
            (replica.streams if self.plan.streaming else replica.calls).discard(self)
            if replica.probe is self:
                replica.probe = None
            self.replica = self.end_if_silent = None

    def settle_breaker(self, dependency: Dependency, now: float, on_change: OnChange) -> None:
        if self.plan.breaker is not None:
            self.plan.breaker.settle(self, self.generation, dependency, now, on_change, self._is_timed)
            self.generation = None

    def hand_over_permit(self) -> Callable[[float], None]:
        """For work that cannot be stopped. Its permit is held until the result is called with the time."""
        limiter, self._owns_permit = self.plan.limiter, False
        return lambda now: None if limiter is None else limiter.release(self, now)

    def end(
        self, dependency: Dependency, now: float, on_change: OnChange, in_time: bool | None = None
    ) -> None:
        plan = self.plan
        self.leave_replica()
        # The breaker comes first, so that whoever gets the permit sees what this attempt has shown.
        self.settle_breaker(dependency, now, on_change)
        if plan.limiter is not None and self._owns_permit:
            plan.limiter.release(self, now, in_time)
        if self.has_token and plan.rate_limiter is not None:
            self.has_token = False
            plan.rate_limiter.give_back()
