"""Where one call's attempts go, and whether their servers are admitting calls like it.

On a channel with replicas, an attempt waits while none is connected. One that finds its connection gone was
never sent, so it goes to another replica, and does not count as a retry.

grpcio's word for "no connection" is no proof of that, because a server may relay it from a call of its own.
The proof is a channel that had failed to connect before it was given the attempt. So where that matters, an
attempt on a channel with no replicas also waits until the channel has connected or failed to.
"""

from collections.abc import Hashable

from grpc import StatusCode

from ..._mechanisms.dependency import Dependency
from ..._mechanisms.overload.admit_hints import AdmitHints
from ..._mechanisms.replicas.balancer import Balancer, Result
from ..._mechanisms.replicas.replica import Connection, Connectivity, Replica
from ..._mechanisms.replicas.waiters import poll_after
from ..._mechanisms.statistics import Outcome
from ..._mechanisms.ticket import Ticket
from ..._policy.values import RANKS, Priority
from ..classify import LASTING_STREAM, OUT_OF_TIME, Progress, Verdict, classify
from ..refusals import Reason
from .attempt import Attempt
from .journal import Journal
from .lease import Lease

_LONGEST_FOR_PROOF = 0.5  # After that the attempt waits in grpcio, as it would have from the start.
_LEAST_TO_SEND, _MOMENT = 0.05, 1e-4
_SHARE_FOR_HEALTH = 0.05  # Of the time that a call has left. A plain channel would not wait at all.
_CONNECTING, _NOT_READY = (Connectivity.CONNECTING,), (Connectivity.CONNECTING, Connectivity.DOWN)


class Routing:
    _tried: tuple[Replica, ...] = ()
    _resends = 0
    waiting_since: float | None = None

    def __init__(
        self,
        hints: AdmitHints | None,
        balancer: Balancer | None,
        connection: Connection | None,
        priority: Priority,
        waits_for_ready: bool,
        affinity_key: int | None,
    ) -> None:
        self._hints, self._balancer, self._connection = hints, balancer, connection
        self._priority, self.waits_for_ready = priority, waits_for_ready
        self._affinity_key = affinity_key

    def wait_for_connection(self, lease: Lease, deadline: float, now: float) -> Ticket | None:
        """Its holder asks again when the ticket is decided, or its patience is over."""
        if (source := self._balancer or self._connection) is None:
            return None
        since = now if self.waiting_since is None else self.waiting_since
        state, patience = self._state(now - since, deadline - now, now)
        source.waiters.see(state)
        states = _NOT_READY if self.waits_for_ready else _CONNECTING
        if state in states and patience > 0:
            self.waiting_since = since
            return source.waiters.join(lease, states, now - since, patience)
        self._stop_waiting(lease)
        self.waiting_since = None
        return None

    def _state(self, waited: float, left: float, now: float) -> tuple[Connectivity, float]:
        """And for how long the call may sleep, if that does not change."""
        if self._balancer is None:
            assert self._connection is not None
            patience = min(_LONGEST_FOR_PROOF - waited, (left - waited - _LEAST_TO_SEND) / 2)
            return self._connection.connectivity(), patience if patience > _MOMENT else 0.0
        if (patience := _SHARE_FOR_HEALTH * (left + waited) - waited) <= _MOMENT:
            self._balancer.stop_waiting_for_health(now)
        state, key = self._balancer.connectivity_for_call(now), None if self._tried else self._affinity_key
        if key is not None and patience > _MOMENT and self._balancer.is_owner_connecting(key, now):
            return Connectivity.CONNECTING, min(patience, poll_after(waited))
        return state, patience if patience > _MOMENT and state is Connectivity.CONNECTING else left

    def _stop_waiting(self, lease: Lease) -> None:
        if self.waiting_since is not None and (source := self._balancer or self._connection) is not None:
            source.waiters.leave(lease)

    def like_it(self, priority: Priority) -> "Routing":
        """For another call on the same channel."""
        return Routing(
            self._hints, self._balancer, self._connection, priority, self.waits_for_ready, self._affinity_key
        )

    def time_out(self, lease: Lease, journal: Journal, now: float) -> Verdict | None:
        """For a call that has waited in vain for a replica to connect, as an attempt would have in grpcio."""
        if (since := self.waiting_since) is None:
            return None
        verdict = classify(OUT_OF_TIME, lease.plan, Progress(now - since, now - since))
        if lease.plan.breaker is not None and lease.generation is None:
            lease.generation = lease.plan.breaker.admit(lease, now, journal.note_transition)
        lease.settle_breaker(verdict.dependency, now, journal.note_transition)
        return verdict

    def rank_for(self, lease: Lease, rank: int | None) -> int | None:
        """A call that has no rank needs one only while its server is shedding."""
        return int(lease.plan.random() * RANKS) if rank is None and self._has_hints(lease) else rank

    def route(self, lease: Lease, rank: int | None, journal: Journal, now: float) -> Reason | None:
        """Gives the lease its replica, if there are replicas."""
        reason = self._choose(lease, rank if self._has_hints(lease) else None, now)
        if reason is Reason.OVERLOAD and not journal.enforces(reason, now):
            reason = self._choose(lease, None, now)
        if not (lease.plan.may_run_twice or (self.waits_for_ready and self._balancer is None)):
            connection = self._connection if lease.replica is None else lease.replica.connection
            state = connection and connection.ignoring_health().connectivity()
            lease.was_disconnected = state is Connectivity.DOWN
        return reason

    def _has_hints(self, lease: Lease) -> bool:
        return self._hints is not None and bool(self._hints.hints) and not lease.plan.streaming

    def _choose(self, lease: Lease, rank: int | None, now: float) -> Reason | None:
        """With no `rank`, hints are not asked."""
        if self._balancer is None:
            return None if self._is_admitted(lease, None, rank, now) else Reason.OVERLOAD
        shedding: list[Replica] = []
        while True:
            tried = (*self._tried, *shedding)
            replica = self._balancer.pick(lease, lease.plan.streaming, tried, self._affinity_key, now)
            if replica is None:
                return Reason.NO_REPLICAS
            if replica in shedding:
                # Any that are left have been tried, and may do better than to refuse the call here.
                left = (each for each in self._tried if each.is_reachable and each not in shedding)
                if (replica := next(left, None)) is None:
                    return Reason.OVERLOAD
            if self._is_admitted(lease, replica, rank, now):
                lease.take_replica(replica)
                return None
            shedding.append(replica)
            if replica.probe is lease:
                replica.probe = None

    def may_resend(self, now: float) -> bool:
        """For an attempt that found no connection."""
        balancer = self._balancer
        if balancer is None:
            return False
        balancer.review(now)
        self._resends += 1
        has_another = balancer.connectivity(now) is not Connectivity.DOWN
        return self.waits_for_ready or (has_another and self._resends <= len(balancer.replicas))

    def note_sent(self, lease: Lease) -> None:
        if lease.replica is not None:
            self._tried += (lease.replica,)

    def learn_first_message(self, lease: Lease, seconds: float, now: float) -> None:
        if lease.replica is not None and self._balancer is not None:
            self._tried = (lease.replica,)  # After progress, those that failed before get another chance.
            self._balancer.record_first_message(lease.replica, lease.plan.method, seconds, now)

    def learn(
        self, attempt: Attempt, verdict: Verdict, code: StatusCode | None, journal: Journal, now: float
    ) -> Dependency:
        """From an attempt that is over. Returns what it shows of the service as a whole."""
        lease = attempt.lease
        self.tell_hints(lease, verdict, now)
        replica, dependency = lease.replica, verdict.dependency
        if replica is None or self._balancer is None:
            return dependency
        result = _result_of(attempt, verdict, code, now)
        blame = self._balancer.record(replica, lease, result, now)
        if blame.was_ejected:
            journal.note_ejection(replica.address, replica.ejected_for, now)
        return Dependency.NOT_JUDGED if blame.is_replicas_own else dependency

    def tell_hints(self, lease: Lease, verdict: Verdict, now: float) -> None:
        self._stop_waiting(lease)
        hints, admit = self._hints, verdict.trailer.admit
        if hints is not None and (hints.hints or admit is not None) and not lease.plan.streaming:
            subject = self._subject(lease, lease.replica)
            if admit is not None or verdict.dependency is Dependency.HEALTHY:
                hints.hear(subject, admit, now)
            hints.forget(subject, lease)

    def _is_admitted(self, lease: Lease, replica: Replica | None, rank: int | None, now: float) -> bool:
        hints = self._hints
        return rank is None or hints is None or hints.admits(self._subject(lease, replica), lease, rank, now)

    def _subject(self, lease: Lease, replica: Replica | None) -> Hashable:
        return lease.plan.method, self._priority, replica and replica.address


def _result_of(attempt: Attempt, verdict: Verdict, code: StatusCode | None, now: float) -> Result:
    plan, dependency, seconds = attempt.lease.plan, verdict.dependency, now - attempt.started_at
    succeeded, timed_out = code is StatusCode.OK, verdict.outcome is Outcome.TIMEOUT
    is_excused = dependency is Dependency.AT_FAULT or timed_out
    if not plan.streaming:
        was_refused = (verdict.is_refusal or verdict.is_retryable) and not is_excused
        return Result(plan.method, dependency, seconds, succeeded, timed_out, was_refused)
    # A stream's deadline says nothing of the connection, but a limit on silence does.
    timed_out &= dependency is Dependency.AT_FAULT or not attempt.delivered
    was_cancelled = verdict.outcome is Outcome.CANCELLED  # grpc.aio may report that before the caller does.
    if was_cancelled and attempt.delivered and attempt.awaited_since is None:
        dependency = Dependency.HEALTHY  # Its caller had read enough.
    # However else it ended early, it must not leave its replica looking idle, and so draw the next one.
    was_given_up = was_cancelled and attempt.awaited_since is not None
    is_quick = seconds < LASTING_STREAM and verdict.is_retryable
    is_error = verdict.is_refusal or is_quick or (verdict.dependency is Dependency.HEALTHY and not succeeded)
    was_refused = (was_given_up or is_error) and not is_excused
    is_latency = was_given_up and not attempt.delivered and attempt.wait_for_first_message(now) is not None
    return Result(plan.method, dependency, seconds, succeeded, timed_out, was_refused, True, is_latency)
