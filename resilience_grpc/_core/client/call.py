"""One outbound call. Every change of its state is in this file.

    NEW          It has asked for nothing yet.
    FAST         Its first attempt has been sent by the fast path, and has a lease but no `Attempt`.
    WAITING      Its next attempt waits for a permit or a connection.
    RUNNING      It has sent an attempt. Another may follow, after a pause or beside it.
    SETTLED      No attempt will follow, and `code` and `verdict` are final.
    REPORTED     Its request and the statistics have been told.

A driver repeats `begin`, sends the attempt, and gives its verdict to `finish`, until the call is `settled`.
Whatever happens it then calls `close`, which gives back anything still held.

The usual call is one attempt that nothing opposes, and that succeeds. It needs no driver, only `begin_fast`
and `succeed_fast`. Those decide nothing: at the first sign of anything else, a driver takes the call over.

- Nothing starts past the deadline, or once the request being served has abandoned the call.
- Each attempt has one lease, and nothing is held between attempts.
- `gates` decides whether an attempt may go, `routing` where, and `retries` whether another may follow.

Not thread-safe: a driver makes one of these calls at a time.
"""

import math
from collections.abc import Callable, Hashable
from contextvars import Context, copy_context
from enum import IntEnum
from typing import Any

from grpc import StatusCode

from ..._mechanisms.dependency import Dependency
from ..._mechanisms.latency_tracker import LatencyTracker
from ..._mechanisms.overload.admit_hints import AdmitHints
from ..._mechanisms.replicas.balancer import Balancer
from ..._mechanisms.replicas.replica import Connection, Connectivity
from ..._mechanisms.statistics import Outcome
from ..._mechanisms.ticket import Ticket
from ..._mechanisms.write_counter import WriteCounter
from ..._policy.values import Priority
from ..classify import (
    ABANDONED,
    LOCAL_FAILURE,
    OUT_OF_TIME,
    SUCCESS,
    Reply,
    Source,
    Verdict,
    classify,
    classify_refusal,
    details_in,
)
from ..context import FOREVER, chosen_priority, current_request
from ..plans.plans import ClientPlan
from ..refusals import Reason, Refusal
from ..wire import Metadata, Trailer, format_header, read_trailer
from .attempt import Attempt
from .gates import leave_queue, pass_gates, refusal_at_gates
from .journal import Journal
from .lease import Lease
from .repeats import Repeats
from .replay import ReplayLog
from .reports import count_call, summary_of, tell_request
from .resumption import Resumption
from .retries import Retries
from .routing import Routing


class ClientState(IntEnum):
    NEW = 0
    FAST = 1
    WAITING = 2
    RUNNING = 3
    SETTLED = 4
    REPORTED = 5


# Looking a member up on its enum is slow enough to show on a healthy call.
NEW, FAST, WAITING, RUNNING, SETTLED, REPORTED = ClientState
_OK, _NORMAL, _NEVER = StatusCode.OK, Priority.NORMAL, math.inf
_SUCCEEDED, _SERVING = int(Outcome.SUCCESS), Connectivity.SERVING
_SIDE_EFFECTS = Trailer(side_effects=True)
_get_request, _get_priority = current_request.get, chosen_priority.get
_END_OF_REQUEST = (Reason.DEADLINE, Reason.CANCELLED)
_NO_HEARING = (StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED)


class ClientCall:
    # Class-level defaults, so that a healthy call pays only for what it changes.
    code = StatusCode.CANCELLED
    verdict = ABANDONED
    attempts_made = 0
    running: tuple[Attempt, ...] = ()
    lease: Lease | None = None  # That of the attempt to come.
    replay: ReplayLog | None = None
    resumption: Resumption | None = None
    priority = _NORMAL
    rank: int | None = None
    streams_responses = False
    interrupt: Callable[[], object] | None = None  # Acts on the request's cancellation.
    is_shared = False  # It works for other calls, which are counted in its place.
    reports_itself = True
    cache_key: Any = None  # Of a cached call on the fast path. It is made before the request can change.
    _inherited_count = (1, False)
    _journal: Journal | None = None
    _retries: Retries | None = None
    _routing: Routing | None = None
    _repeats: Repeats | None = None

    def __init__(
        self,
        plan: ClientPlan,
        timeout: float | None,
        now: float,
        writes: WriteCounter | None = None,
        balancer: Balancer | None = None,
        affinity_key: int | None = None,
    ) -> None:
        """`writes` is the channel's, and stands for that channel where there is no target."""
        self.plan, self.writes, self.balancer = plan, writes, balancer
        self.state, self.started_at, self.affinity_key = NEW, now, affinity_key
        if timeout is None or timeout >= plan.timeout or timeout >= FOREVER:
            deadline = now + plan.timeout
        else:
            deadline = now + timeout if timeout > 0 else now
        request, priority = _get_request(), _get_priority()
        self._may_have_header = request is not None or priority is not None or plan.baggage
        if request is None or request.is_over:
            request = None
        else:
            self._inherited_count, self.priority = (request.attempt, request.sealed), request.priority
            self.rank = request.rank
            if not plan.detached and (inherited := request.deadline_for(self, now)) < deadline:
                deadline = inherited
        self.request, self.deadline = request, deadline
        if request is not None:
            request.calls[self] = None
            if not plan.is_read and now < deadline:
                request.note_write()
            if plan.idempotent is False:
                request.expect_side_effects()
        if priority is not None:
            self.priority = priority
        plan.statistics.open[self] = now

    # What whoever makes the call tells it, before `begin`.

    def route_by(
        self, hints: AdmitHints | None, connection: Connection | None = None, waits_for_ready: bool = False
    ) -> None:
        """`connection` is that of a channel with no balancer, if the call `needs_proof`."""
        self._routing = Routing(
            hints, self.balancer, connection, self.priority, waits_for_ready, self.affinity_key
        )

    def expect_stream(self, original: Callable[[], Any] | None) -> None:
        """Its responses are a stream. `original` copies its request, if it has only one."""
        self.streams_responses = True
        if original is not None and self.plan.resume is not None:
            self.resumption = Resumption.if_possible(self.plan, original)

    def keep_upload(self, limit: int) -> ReplayLog:
        self.replay = ReplayLog(limit, self.plan.replay_memory)
        return self.replay

    def count_repeats(self, message: Callable[[], Any]) -> None:
        """For a plan that `counts_repeats`."""
        if self.request is None or self.plan.detached:
            return
        self._repeats = Repeats(self.request, self.plan, self.destination, message, self.started_at)
        if not self.attempts_made:
            self._repeats.continue_count(self.retries)

    def cache_under(self, key: Hashable) -> None:
        self.cache_key = key

    def on_interrupt(self, interrupt: Callable[[], object]) -> None:
        self.interrupt = interrupt

    def keep_context(self) -> Context:
        """The caller's, for a call that may end on another thread."""
        self.journal.context = context = copy_context()
        return context

    def leave_report_to_caller(self) -> None:
        """The caller's answer depends on more than these attempts. Whoever says so calls `report`."""
        self.reports_itself = False

    def shared(self, now: float) -> "ClientCall":
        """A call like this one, that works for all the callers who are in flight in its place."""
        call = ClientCall(self.plan, None, now, self.writes, self.balancer, self.affinity_key)
        call.is_shared, call.reports_itself = True, False
        call._routing = self.routing.like_it(call.priority)
        del self.plan.statistics.open[call]
        return call

    # What others ask of it.

    @property
    def journal(self) -> Journal:
        if self._journal is None:
            self._journal = Journal(self.plan, self.started_at)
        return self._journal

    @property
    def retries(self) -> Retries:
        if self._retries is None:
            self._retries = Retries(self.plan, *self._inherited_count)
        return self._retries

    @property
    def routing(self) -> Routing:
        if self._routing is None:
            self._routing = Routing(None, self.balancer, None, self.priority, False, self.affinity_key)
        return self._routing

    @property
    def settled(self) -> bool:
        return self.state >= SETTLED

    @property
    def destination(self) -> Hashable:
        return self.plan.target or self.writes, self.plan.method

    @property
    def is_read(self) -> bool:
        return self.plan.is_read

    @property
    def is_stream(self) -> bool:
        return self.plan.streaming

    @property
    def needs_proof(self) -> bool:
        """Whether it matters to know for sure that an attempt was not sent."""
        plan = self.plan
        is_reported = plan.idempotent is False and self.request is not None
        return (is_reported or plan.max_attempts > 1) and not plan.may_run_twice

    @property
    def is_repeat(self) -> bool:
        return self._repeats is not None and self._repeats.earlier is not None

    @property
    def may_send_again(self) -> bool:
        return self.retries.are_possible or self.balancer is not None

    @property
    def may_be_cut(self) -> bool:
        """Whether this side may end an attempt of its response stream, and then send another."""
        return min(self.plan.first_message, self.plan.idle) < _NEVER or self.balancer is not None

    @property
    def is_unwanted(self) -> bool:
        return self.request is not None and not self.plan.detached and self.request.abandons(self)

    @property
    def awaits_retry(self) -> bool:
        return self._retries is not None and self._retries.is_due and not self.running

    @property
    def may_have_side_effects(self) -> bool:
        """For a call that is not over."""
        return self.plan.idempotent is False or (self._retries is not None and self._retries.has_side_effects)

    def is_finishing(self, now: float) -> bool:
        """Whether it only completes the work of a request for which nobody waits any more."""
        return self.request is not None and not self.plan.detached and self.request.is_finishing(now)

    def terms(self, now: float) -> tuple[float | None, str | None]:
        """The timeout and header of an attempt that starts now."""
        plan, seconds = self.plan, self.deadline - now
        if plan.attempt_timeout < seconds:
            seconds = plan.attempt_timeout
        timeout = None if seconds == _NEVER else seconds
        if self.state is FAST and not self._may_have_header:
            return timeout, None
        if (retries := self._retries) is None:
            count, is_sealed = self._inherited_count
        else:
            count, is_sealed = retries.count, retries.count_is_unknown or retries.is_sealed
        is_alone = self.request is None or self.request.is_detached
        if is_alone and count == 1 and self.priority is _NORMAL and self.rank is None and not plan.baggage:
            return timeout, None
        return timeout, format_header(count, is_sealed, timeout, self.priority, self.rank)

    def summary(self) -> Trailer:
        """What the request being served should know of this call."""
        return summary_of(self.plan, self.retries, self.code, self.verdict)

    # Its changes of state.

    def begin_fast(self, connection: Connection | None = None, waits_for_ready: object = False) -> bool:
        """True if the first attempt may be sent now. After False, the call goes on to `begin`.

        `connection` is that of a channel with no balancer, for a plan that may not run twice.
        """
        plan, now, request, balancer = self.plan, self.started_at, self.request, self.balancer
        if not plan.is_fast or now >= self.deadline:
            return False
        if request is not None and (request.cancelled or request.failures or now >= request.deadline):
            return False
        if connection is not None and connection.connectivity() is not _SERVING:
            return False
        replica = None
        if balancer is not None and (
            waits_for_ready
            or plan.wait_for_ready
            or (replica := balancer.pick_if_calm(now, self.affinity_key)) is None
        ):
            return False
        self.lease = lease = Lease(plan)
        if not lease.start_if_calm(replica, now):
            return False
        self.state = FAST
        return True

    def succeed_fast(self, trailers: Metadata | None, now: float) -> None:
        plan, request, latency = self.plan, self.request, now - self.started_at
        assert self.lease is not None
        if not self.lease.succeed_if_calm(self.balancer, latency, now):
            self.end_fast(SUCCESS._replace(trailers=trailers), now)
            return
        self.count_write()
        self.lease, self.state = None, REPORTED
        if request is not None:
            if plan.idempotent is False:
                request.learn(_SIDE_EFFECTS)
            if trailers:
                request.learn(read_trailer(trailers)._replace(pushback=None, contained=False))
            request.calls.pop(self, None)
            self.interrupt = None
        statistics = plan.statistics
        statistics.open.pop(self, None)
        statistics.record(_SUCCEEDED, latency, 1, now)

    def leave_fast_path(self) -> Attempt:
        """The attempt that is under way, for a driver to take over."""
        assert self.lease is not None
        return self.start_attempt(self.lease, self.started_at)

    def end_fast(self, reply: Reply, now: float) -> None:
        """With a reply that no attempt can follow."""
        if self.state is FAST:
            attempt = self.leave_fast_path()
            self.finish(attempt, reply, classify(reply, self.plan, attempt.progress(now)), now)
        self.close(now)
        self.publish()

    def begin(self, now: float) -> Attempt | Ticket | Refusal:
        """The next attempt, a ticket to wait on before asking again, or the reason that there is none."""
        lease = self.lease = self.lease or Lease(self.plan)
        obstacle = self._obstacle(lease, now)
        if isinstance(obstacle, Ticket):
            self.state = WAITING
            return obstacle
        if obstacle is not None:
            return self._refuse(obstacle, lease, now)
        if lease.is_admitted:
            return self.start_attempt(lease, now)
        self._count_attempt(now)
        attempt = self.start_attempt(lease, now)
        if self.plan.faults and (fault := attempt.draw_fault(self.streams_responses)) is not None:
            self.journal.note("fault", now, fault.attributes)
        return attempt

    def start_attempt(self, lease: Lease, now: float) -> Attempt:
        """For a lease that has passed the gates."""
        attempt = Attempt(lease, now, *self.terms(now), is_deferred=self.state > FAST)
        lease.start(now)
        self.attempts_made += not lease.is_admitted
        if lease.replica is not None:
            self.routing.note_sent(lease)
            self.journal.note(
                "attempt", now, {"attempt": self.retries.count, "replica": lease.replica.address}
            )
        self.running += (attempt,)
        self.lease, self.state = None, RUNNING
        return attempt

    def commit(self, attempt: Attempt, now: float, is_message: bool) -> None:
        """The attempt's headers, or its first message, have reached the caller."""
        plan, lease = self.plan, attempt.lease
        attempt.commit(is_message)
        if is_message and plan.limiter is not None:
            plan.limiter.note_outcome(lease, True, now)
        if is_message and (seconds := attempt.wait_for_first_message(now)) is not None:
            plan.statistics.record_first_message(seconds)
            self.routing.learn_first_message(lease, seconds, now)
            self.journal.note("stream.first_message", now, {"waited": seconds})
        # A stream may last for hours, and the breaker cannot wait that long, least of all for its probe.
        if is_message or (plan.breaker is not None and plan.breaker.is_probe(lease.generation)):
            lease.settle_breaker(Dependency.HEALTHY, now, self.journal.note_transition)
        if self.replay is not None and attempt.committed:
            self.replay.commit()

    def count_write(self) -> None:
        """Before the caller learns of a reply, which may tell it that something has been written."""
        if not self.plan.is_read and self.writes is not None:
            self.writes.ended += 1

    def finish(self, attempt: Attempt, reply: Reply, verdict: Verdict, now: float) -> float | None:
        """The wait before the next `begin`, if there is to be one. If not, see `settled`."""
        plan, retries, failed = self.plan, self.retries, reply.code is not _OK
        self.code, self.verdict = reply.code, verdict
        if self.replay is not None and reply is not LOCAL_FAILURE:
            self.replay.stop_waiting()
        is_unsent = reply.source is Source.NO_CONNECTION and not verdict.may_have_run
        if is_unsent and self._sends_elsewhere(attempt, now):
            return 0.0
        if failed and self._repeats is not None:
            self._repeats.details = details_in(reply.error)
        if not failed and isinstance(plan.hedge_after, LatencyTracker):
            # The oldest attempt, even if it lost: leaving out the slow ones would drag the percentile down.
            plan.hedge_after.record(now - self.running[0].started_at)
        if reply.source is Source.SILENCE:
            self.journal.note("stream.silent", now, {"reason": attempt.limit_on_silence[0]})
        self._end(attempt, verdict, now, reply.code)
        retries.learn_from_attempt(verdict, failed, now)
        if not verdict.is_retryable:
            # An attempt that got no hearing is no answer while another is still running.
            is_unheard = (
                reply.code in _NO_HEARING or verdict.is_refusal or verdict.outcome is Outcome.LOCAL_ERROR
            )
            if is_unheard and self.running:
                retries.stop(Reason.PUSHBACK)
                return None
            self.state = SETTLED
            if verdict.outcome is Outcome.TIMEOUT:
                self._time_out_running(now)  # A late hedge had little time, but those before it had plenty.
            return None
        # As in gRFC A6, headers show that the handler has begun.
        commits = plan.streaming or (verdict.may_have_run and plan.idempotent is not True)
        has_begun = attempt.committed or (reply.has_headers and commits and plan.headers_commit)
        if self.resumption is not None:
            if work := attempt.work_done(reply, now):
                retries.start_afresh(work, self.request, now)
        elif not (self.replay is None or self.replay.rewind()) or has_begun:
            retries.stop(Reason.COMMITTED)
        return self._plan_retry(verdict.trailer.pushback, now)

    def expire(self, now: float) -> None:
        """The callers that it worked for have run out of time. That is a timeout, not a cancellation."""
        self.code, self.verdict, self.state = OUT_OF_TIME.code, classify(OUT_OF_TIME, self.plan), SETTLED
        self._time_out_running(now)

    def adopt(self, code: StatusCode, verdict: Verdict, error: BaseException | None) -> None:
        """For a call that waited on shared work, and sent nothing itself."""
        self.code, self.verdict = code, verdict
        self.retries.learn(verdict.trailer)
        if self._repeats is not None:
            self._repeats.details = details_in(error)

    def degrade(self, step: str, now: float) -> None:
        """That step of its fallback has answered."""
        self.journal.note("fallback", now, {"step": step, "code": self.code.name})
        self.code = _OK

    def close(self, now: float) -> None:
        """May be called again, for instance after it was interrupted."""
        if self.state is FAST:
            self.retries.has_side_effects |= self.plan.idempotent is False
        if self.state < SETTLED:
            self.code, self.verdict, self.state = StatusCode.CANCELLED, ABANDONED, SETTLED
        if self.lease is not None:
            leave_queue(self.lease, now)
            self._drop_lease(now)
        for attempt in self.running:
            self._abandon(attempt, ABANDONED, now, None)
        if self.replay is not None:
            self.replay.close()
        self.resumption = None
        if self.reports_itself:
            self.report(now)

    def report(self, now: float) -> None:
        """Tells the request and the statistics, once. Then `publish` tells the observer."""
        self.plan.statistics.open.pop(self, None)
        if self.state is REPORTED:
            return
        self.state, self.interrupt = REPORTED, None
        self.count_write()
        if self._repeats is not None:
            self._repeats.conclude(self.code, self.verdict, self.retries, now)
            self._repeats = None
        if self.request is not None:
            tell_request(self.request, self, self.summary(), self.code, self.verdict, self.started_at)
        outcome = None if self.is_shared else self.verdict.outcome
        count_call(self.plan, outcome, now - self.started_at, self.attempts_made, now)
        if self._journal is not None:
            self._journal.close(now, self.code, self.attempts_made)

    def publish(self) -> None:
        """Call it with no lock held."""
        if self._journal is not None:
            self._journal.publish()

    @property
    def _is_further(self) -> bool:
        """Whether its next attempt follows one of its own, or one of the call that it repeats."""
        return self.attempts_made > 0 or (self._repeats is not None and self._repeats.continues_count)

    def _obstacle(self, lease: Lease, now: float) -> Ticket | Reason | None:
        if not (lease.is_admitted or leave_queue(lease, now)):
            return Reason.CONCURRENCY_LIMIT
        if now >= self.deadline:
            return Reason.DEADLINE
        if self.is_unwanted:
            return Reason.CANCELLED
        if self.attempts_made and not lease.is_admitted and (objection := self._objection_of_request(now)):
            return objection
        is_further = self._is_further and not lease.is_admitted
        if is_further and (objection := self.retries.objection() or self.retries.draw_on_budget(now)):
            return objection
        # A hedge is optional work, so it waits for nothing.
        has_queued = lease.waiting_since is not None and not lease.is_admitted
        may_wait = not (self.running or has_queued or self.plan.will_refuse_at(now))
        if may_wait and (ticket := self.routing.wait_for_connection(lease, self.deadline, now)):
            return ticket
        if not lease.is_admitted and (
            gate := pass_gates(lease, self.priority, self.deadline - now, not self.running, self.journal, now)
        ):
            return gate
        # Once drawn, the rank is sent, so that the server does not draw again.
        self.rank = self.routing.rank_for(lease, self.rank)
        return self.routing.route(lease, self.rank, self.journal, now)

    def _count_attempt(self, now: float) -> None:
        if not self._is_further:
            if self.plan.budget is not None:
                self.plan.budget.deposit(now)
            return
        self.retries.count_another()
        if self.running:
            self.retries.count_is_unknown = True
            self.journal.note("hedge", now, {"attempt": self.retries.count})
        elif not self.attempts_made:
            self.journal.note("retry", now, {"attempt": self.retries.count, "reason": "repeat"})
        elif (resumption := self.resumption) is not None:
            if resumption.received:
                self.journal.note(
                    "stream.resumed", now, {"code": self.code.name, "received": resumption.received}
                )
            # The stream may go on for days, and nobody should wait that long to hear of this.
            self.journal.close(now, self.code, self.attempts_made)

    def _plan_retry(self, pushback: float | None, now: float) -> float | None:
        plan, retries = self.plan, self.retries
        if retries.is_due:  # Another hedge failed first, and its successor is on its way.
            return None if pushback is None else retries.pause_left(now)
        delay = retries.next_delay(pushback, now)
        # Every objection is heard before the wait, so that no call sleeps only to fail.
        objection = retries.objection() or self._objection_at(now + delay) or retries.draw_on_budget(now)
        if objection is None:
            self.journal.note(
                "retry", now, {"attempt": retries.count + 1, "delay": delay, "code": self.code.name}
            )
            return delay
        if pushback is not None:
            retries.stop(objection)  # Or a hedge that is already timed would go out regardless.
        if plan.max_attempts > 1:
            self.journal.note("retry_suppressed", now, {"reason": objection.value, "code": self.code.name})
        self.state = RUNNING if self.running else SETTLED
        return None

    def _objection_at(self, when: float) -> Reason | None:
        if when >= self.deadline:
            return Reason.DEADLINE
        if objection := self._objection_of_request(when):
            return objection
        if self.plan.will_refuse_at(when):
            self.retries.gave_up = True
            return Reason.CIRCUIT_OPEN
        return None

    def _objection_of_request(self, when: float) -> Reason | None:
        """To a further attempt."""
        if self.request is None or not self.is_finishing(when):
            return None
        return Reason.CANCELLED if self.request.cancelled else Reason.DEADLINE

    def _refuse(self, reason: Reason, lease: Lease, now: float) -> Refusal:
        timed_out = self.routing.time_out(lease, self.journal, now) if reason is Reason.DEADLINE else None
        self._drop_lease(now)
        self.retries.gave_up |= reason is Reason.CIRCUIT_OPEN
        self.retries.call_off()
        self.state = RUNNING if self.running else SETTLED
        if self.attempts_made:
            self.journal.note("retry_suppressed", now, {"reason": reason.value})
            return Refusal(reason, self.plan.method)
        request = self.request
        is_at_end = request is not None and reason in _END_OF_REQUEST and self.is_finishing(now)
        refusal = refusal_at_gates(reason, lease, now)._replace(
            is_final=is_at_end and request is not None and request.tell_of_end(),
            may_be_relayed=request is not None,
        )
        if self._repeats is not None:
            refusal = self._repeats.refuse(refusal, now)
            self.retries.gave_up |= refusal.last_error is not None
            self._repeats = None
        self.code, self.verdict = refusal.code, timed_out or classify_refusal(refusal)
        self.journal.note("rejected", now, {"reason": reason.value})
        return refusal

    def _sends_elsewhere(self, attempt: Attempt, now: float) -> bool:
        """If so, the attempt keeps all of its lease but the replica."""
        is_alone = self.running == (attempt,) and self.lease is None and not self.retries.is_due
        if not (is_alone and self.routing.may_resend(now) and (self.replay is None or self.replay.rewind())):
            return False
        self.lease, self.running, self.state = attempt.lease, (), WAITING
        self.routing.tell_hints(attempt.lease, ABANDONED, now)
        attempt.lease.leave_replica()
        attempt.lease.is_admitted = True
        return True

    def _drop_lease(self, now: float) -> None:
        if self.lease is not None:
            self.routing.tell_hints(self.lease, ABANDONED, now)
            self.lease.end(Dependency.NOT_JUDGED, now, self.journal.note_transition)
            self.lease = None

    def _time_out_running(self, now: float) -> None:
        for attempt in self.running:
            progress = attempt.progress(now)
            verdict = classify(OUT_OF_TIME, self.plan, progress._replace(timeout=progress.elapsed))
            self._abandon(attempt, verdict, now, self.code)

    def _abandon(self, attempt: Attempt, verdict: Verdict, now: float, code: StatusCode | None) -> None:
        self.retries.count_is_unknown = True
        self.retries.has_side_effects |= self.plan.idempotent is False
        self._end(attempt, verdict, now, code)

    def _end(self, attempt: Attempt, verdict: Verdict, now: float, code: StatusCode | None) -> None:
        """`code` is None for an attempt that was abandoned."""
        dependency = self.routing.learn(attempt, verdict, code, self.journal, now)
        attempt.end(verdict, dependency, code, self.priority, self.journal.note_transition, now)
        self.running = tuple(each for each in self.running if each is not attempt)
