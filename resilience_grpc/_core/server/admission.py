"""An inbound call's lease: its way past its method's limits and the server's shedder, and what it holds."""

import math
from typing import Any

from ..._mechanisms.limiter import Limiter
from ..._mechanisms.overload.backlog_gate import BacklogGate
from ..._mechanisms.overload.cpu_gate import TICK, CpuGate
from ..._mechanisms.overload.meter import was_in_time
from ..._mechanisms.overload.ranked_queue import level_of
from ..._mechanisms.overload.shedder import Shedder
from ..._mechanisms.semaphore import Semaphore
from ..._mechanisms.ticket import Ticket
from ..._policy.values import RANKS
from ..context import RequestContext
from ..events import CallEvent
from ..plans.plans import ServerPlan
from ..refusals import Reason, Refusal
from ..scheduler import Scheduler
from ..wire import Metadata

_NEVER = math.inf
_RACE = 0.01  # A refusal this near the deadline would race it, and the caller might see either.
_LIMITED, _OVERLOADED = Reason.CONCURRENCY_LIMIT, Reason.OVERLOAD


class Admission:
    """The limits know its request by identity, so `end` gives back just what is held, even if repeated."""

    refusal: Refusal | None = None
    retry_after: float | None = None
    is_admitted = False
    events: tuple[CallEvent, ...] = ()
    admitted_at = _level = 0.0
    _tenant: int | None = None  # For fair shedding. A name may be long, or secret, so this is its hash.
    _has_token = False
    _waiting_since: float | None = None
    _waiting: tuple[Semaphore[Any] | None, Ticket] | None = None  # No semaphore: at the CPU gate.
    _observed_full: tuple[Semaphore[Any], ...] = ()

    def __init__(self, plan: ServerPlan, request: RequestContext, deadline: float) -> None:
        self._plan, self._holder, self.deadline = plan, request, deadline

    def admitted_ranks(self) -> int | None:
        """What to tell the caller, if calls like this one are being shed."""
        plan = self._plan
        shedder, gate = plan.shedder, plan.cpu_gate
        if shedder is None or not (shedder.queue.is_overloaded or (gate and gate.queue.is_overloaded)):
            return None
        # One channel carries many tenants, and a caller would apply a noisy one's hint to them all.
        if _OVERLOADED in plan.observed or self._tenant is not None:
            return None
        queues = [shedder.queue] * shedder.is_shedding(plan.load_key)
        queues += [gate.queue] if gate and gate.queue.is_overloaded else []
        return min((each.admitted_ranks(self._level) for each in queues), default=None)

    def screen(self, metadata: Metadata | None, is_rank_stated: bool, now: float) -> None:
        """On arrival: refuses at once if a limit is full, and takes no permit."""
        plan = self._plan
        if plan.limiter is not None and plan.limiter.refuses(plan.load_key, now):
            self._refuse(_LIMITED, now)
        if plan.rate_limiter is not None and self.refusal is None:
            wait = plan.rate_limiter.take(now)
            self._has_token = not wait
            if wait:
                self._refuse(Reason.RATE_LIMIT, now)
                self.retry_after = wait if self.refusal else None
        if (shedder := plan.shedder) is None:
            return
        self._place(shedder, metadata, is_rank_stated, now)
        if (gate := plan.cpu_gate) is not None and gate.is_closed:
            gate.arrivals += 1
            if self.refusal is None and gate.refuses(self._level):
                self._refuse(_OVERLOADED, now)
        if (
            shedder.queue.is_overloaded
            and self.refusal is None
            and shedder.refuses(plan.load_key, self._level, now)
        ):
            self._refuse(_OVERLOADED, now)

    def screen_backlog(self, gate: BacklogGate, arrived_at: float, now: float) -> None:
        """For a call that has been waiting, since `arrived_at`, where we could not see it."""
        if self._plan.shedder is not None and self.refusal is None:
            waited, allowed = now - arrived_at, self.deadline - arrived_at
            if gate.refuses(self._level, waited, allowed):
                self._refuse(_OVERLOADED, now)

    def admit(self, now: float, scheduler: Scheduler | None = None) -> Ticket | None:
        """A ticket to wait on before asking again, or None once the call is admitted or has a `refusal`.

        The CPU gate needs a `scheduler`. A call that already occupies a thread has none, and does not wait
        there.
        """
        plan, holder, ticket = self._plan, self._holder, None
        if self._waiting is not None:
            self._stop_waiting(*self._waiting, now)
        elif (gate := plan.cpu_gate) and gate.is_closed and scheduler is not None and self.refusal is None:
            ticket = self._take(None, gate.enter(holder, self._level, self.deadline - now, now), now)
            if gate.claim_ticks(now):
                _keep_ticking(gate, scheduler)
        for semaphore in (plan.limiter, plan.shedder, plan.stream_shedder):
            if semaphore is None or ticket is not None or self.refusal is not None:
                continue
            if holder not in semaphore.holders and semaphore not in self._observed_full:
                ticket = self._acquire(semaphore, now)
        if ticket is not None:
            return ticket
        if self._waiting_since is not None:
            plan.statistics.record_wait(now - self._waiting_since)
        if self.refusal is None:
            self.is_admitted, self.admitted_at = True, now
        return None

    def start(self, now: float) -> None:
        """The handler is due to run, unless this leaves the call with a `refusal`."""
        plan, time_remaining = self._plan, self.deadline - now
        if self.deadline != _NEVER:
            if time_remaining < plan.min_time_remaining:
                self._refuse(Reason.DEADLINE, now)
            if plan.cpu_gate is not None and self.refusal is None:
                plan.cpu_gate.note_start(plan.method, time_remaining, now)
        self._has_token = False
        if plan.stream_shedder is not None and plan.shedder is not None:
            plan.shedder.release(self._holder, now)  # A watch's idle hours are no load.

    def note_outcome(self, now: float, succeeded: bool, has_caller_left: bool) -> None:
        """Before its end: it has sent its first message, or its caller has gone and the handler runs on."""
        plan, in_time = self._plan, self._was_in_time(now, succeeded, has_caller_left)
        for semaphore in (plan.limiter, plan.shedder, plan.stream_shedder):
            if semaphore is not None:
                semaphore.note_outcome(self._holder, in_time, now, runs_on=has_caller_left)

    def begin_stream(self, now: float, succeeded: bool) -> None:
        """The call turns out to be a stream, which may idle for hours. Only its own limit still counts it."""
        self.note_outcome(now, succeeded, False)
        if self._plan.shedder is not None:
            self._plan.shedder.release(self._holder, now)
        self.deadline = _NEVER

    def end(self, now: float, succeeded: bool = False, was_given_up: bool = False) -> None:
        plan = self._plan
        if self._waiting is not None and plan.cpu_gate is not None:
            plan.cpu_gate.leave(self._holder)
        for semaphore in (plan.stream_shedder, plan.shedder, plan.limiter):
            if semaphore is not None:
                in_time = self._was_in_time(now, succeeded, was_given_up) if semaphore.adaptive else None
                semaphore.release(self._holder, now, in_time)
        if succeeded and plan.service_time is not None:
            plan.service_time.record(now - self.admitted_at)
        if self._tenant is not None and plan.shedder is not None and self.is_admitted and not self.refusal:
            plan.shedder.demand.record(self._tenant, plan.method, now - self.admitted_at)
        if self._has_token and plan.rate_limiter is not None:
            self._has_token = False
            plan.rate_limiter.give_back()

    def _place(self, shedder: Shedder, metadata: Metadata | None, is_rank_stated: bool, now: float) -> None:
        """Finds its place in the order of service."""
        plan, request = self._plan, self._holder
        rank: float = request.rank or 0
        is_contested = (
            shedder.queue.is_overloaded or shedder.waiting or (plan.cpu_gate and plan.cpu_gate.is_closed)
        )
        if is_contested and is_rank_stated and not plan.trusts_priority:
            self._level = level_of(request.priority, 0)
            admitted = self.admitted_ranks()
            if not shedder.census.believes(int(rank), RANKS if admitted is None else admitted):
                rank = request.rank = int(plan.random() * RANKS)
        if (key := shedder.settings.by) is not None:
            self._tenant = hash(dict(metadata or ()).get(key))
            rank *= shedder.scale(self._tenant, plan.method, now)
        self._level = level_of(request.priority, rank)

    def _acquire(self, semaphore: Limiter | Shedder, now: float) -> Ticket | None:
        plan = self._plan
        # A limit that is only observed may not delay a call either.
        may_wait = self._reason_of(semaphore) not in plan.observed if plan.observed else True
        terms = self._holder, plan.load_key, now, self.deadline - now - plan.min_time_remaining, may_wait
        if isinstance(semaphore, Shedder):
            answer = semaphore.acquire(*terms, self._level)
        else:
            answer = semaphore.acquire(*terms, plan.service_time.needed if plan.service_time else 0.0)
        return None if answer is True else self._take(semaphore, answer, now)

    def _stop_waiting(self, semaphore: Semaphore[Any] | None, ticket: Ticket, now: float) -> None:
        self._waiting = None
        if semaphore is None and self._plan.cpu_gate is not None:
            self._plan.cpu_gate.leave(self._holder)
        self._take(
            semaphore, bool(ticket.granted) if semaphore is None else semaphore.redeem(self._holder, now), now
        )

    def _take(self, semaphore: Semaphore[Any] | None, answer: bool | Ticket, now: float) -> Ticket | None:
        if answer is True:
            return None
        if answer is not False:
            self._waiting, self._waiting_since = (semaphore, answer), self._waiting_since or now
            if now + answer.patience + _RACE >= self.deadline:
                answer.patience += 2 * _RACE
            return answer
        self._observed_full += () if semaphore is None else (semaphore,)
        self._refuse(self._reason_of(semaphore), now)
        return None

    def _reason_of(self, semaphore: Semaphore[Any] | None) -> Reason:
        return _LIMITED if semaphore is not None and semaphore is self._plan.limiter else _OVERLOADED

    def _was_in_time(self, now: float, succeeded: bool, was_given_up: bool) -> bool | None:
        since = self.admitted_at
        return (
            was_in_time(now - since, self.deadline - since, succeeded, was_given_up)
            if self.is_admitted
            else None
        )

    def _refuse(self, reason: Reason, now: float) -> None:
        name = "would_reject" if reason in self._plan.observed else "rejected"
        if name == "rejected":
            self.refusal = self._plan.refusal(reason)
            self.end(now)
        if not any(event.attributes.get("reason") == reason for event in self.events):
            self.events += (CallEvent(name, now, {"reason": reason.value}),)


def _keep_ticking(gate: CpuGate, scheduler: Scheduler) -> None:
    def tick() -> None:
        if gate.tick(scheduler.now()):
            scheduler.call_later(TICK, tick)

    scheduler.call_later(TICK, tick)
