"""The real core on a virtual clock, with a transport that the test scripts."""

import contextvars
import itertools
import random
from functools import partial

from grpc import StatusCode

from resilience_grpc._core.classify import Reply, Source
from resilience_grpc._core.client.call import ClientCall
from resilience_grpc._core.client.stream_driver import StreamDriver
from resilience_grpc._core.context import current_request
from resilience_grpc._core.plans.registry import Registry
from resilience_grpc._core.plans.routes import Route
from resilience_grpc._core.refusals import Refusal
from resilience_grpc._core.server.call import ServerCall, Wait
from resilience_grpc._core.wire import with_header
from resilience_grpc._policy.loader import load_text
from resilience_grpc._simulation.clock import VirtualClock

from .servers import without_rank

METHOD = "/test.Echo/Say"


class Clock(VirtualClock):
    def __init__(self):
        super().__init__(1000.0)


class Sent:
    """One attempt on the wire."""

    def __init__(self, call, attempt):
        self._call, self._attempt = call, attempt
        self.at, self.timeout, self.header = attempt.started_at, attempt.timeout, without_rank(attempt.header)
        self.replica = attempt.lease.replica and attempt.lease.replica.address
        self.metadata = with_header(None, attempt.header)
        self.code = None
        self.aborted = False

    def answer(self, code=StatusCode.OK, trailers=(), after=0.0, is_local=False, source="handler", **flags):
        flags["source"] = Source.OUR_SIDE if is_local else Source(source)

        def arrive():
            if self.code is None:
                self.code, self.trailers = code, trailers
                self._call.attempt_ended(self._attempt, Reply(code, trailers, **flags))

        return self._call.scheduler.call_later(after, arrive)


class VirtualCall(StreamDriver):
    def __init__(self, call, clock, serve, on_end):
        super().__init__(call, clock)
        self.sent = []
        self.ended_at = None
        self._serve, self._on_end = serve, on_end

    @property
    def code(self):
        return self.finished.code

    @property
    def refused(self):
        return self.finished.reason if isinstance(self.finished, Refusal) else None

    def _send(self, attempt):
        self.sent.append(Sent(self, attempt))
        return self.sent[-1]

    def _watch(self, attempt):
        self._serve(attempt.handle)
        if attempt.timeout is not None:
            attempt.handle.answer(StatusCode.DEADLINE_EXCEEDED, after=attempt.timeout)

    def _abort(self, handle):
        handle.aborted = True

    def _stand_in(self, cause):
        if isinstance(cause, BaseException):
            raise cause
        return cause or Reply(StatusCode.CANCELLED)

    def _injected(self, fault):
        return Reply(fault.code)

    def _changed(self):
        if self.finished is not None and self.ended_at is None:
            self.ended_at = self.scheduler.now()
            self._on_end(self)


class VirtualStream(VirtualCall):
    """Its caller reads `lateness` after each attempt, and cancels after `patience` with no message."""

    received = lateness = 0
    patience = _reading = _impatience = None

    def deliver(self, sent, is_last):
        """False if that attempt is over."""
        if self._reading is not sent._attempt:
            return False
        self.received += 1
        self._stop_reading(self.received)
        self._read(sent._attempt)
        if is_last:
            sent.answer()
        return not is_last

    def attempt_ended(self, attempt, reply):
        if self._reading is attempt:
            self._stop_reading()
        super().attempt_ended(attempt, reply)

    def _watch(self, attempt):
        attempt.handle.deliver = partial(self.deliver, attempt.handle)
        attempt.handle.skipped = self.received
        self.scheduler.call_later(self.lateness, partial(self._read, attempt))
        super()._watch(attempt)

    def _read(self, attempt):
        self._reading = self.borrow(None, wants_message=True)
        if self._impatience is not None:
            self._impatience.cancel()
        if self.patience is not None:
            self._impatience = self.scheduler.call_later(self.patience, self.cancel)

    def _stop_reading(self, *message):
        attempt, self._reading = self._reading, None
        self.give_back(attempt, *message)


class Node:
    """One process: a policy, its state, and what it reported."""

    def __init__(self, policy, clock=None, chance=None):
        self.clock = clock or Clock()
        self.records = []
        self.transitions = []
        self.warnings = []
        self.ejections = []
        policy = load_text("version: 1\n" + policy) if isinstance(policy, str) else policy
        self.registry = Registry(policy, self, chance or random.Random(1).random, allows_faults=True)
        self.hints = self.balancer = None

    def call_ended(self, record):
        self.records.append(record)

    def breaker_changed(self, name, target, transition):
        self.transitions.append(transition.state.value)

    def replica_ejected(self, target, address, seconds, cause):
        self.ejections.append((address, seconds))

    def reloaded(self, error):
        pass

    def warn(self, message, *names, error=None):
        self.warnings.append(message % names)

    def events(self):
        return [
            (each.name, each.attributes.get("reason")) for record in self.records for each in record.events
        ]

    def start(
        self,
        serve,
        timeout=None,
        method=METHOD,
        streaming=False,
        target=None,
        within=None,
        on_end=None,
        metadata=None,
        reads=False,
        patience=None,
        lateness=0,
    ):
        """`reads`: its responses are a stream, which is read as a `VirtualStream` says."""

        def begin():
            if within is not None:
                current_request.set(within.request)
            plan = self.registry.client_plan(Route(method, streaming or reads, target))
            now, key = self.clock.now(), self.balancer and self.balancer.key_in(metadata or ())
            call = ClientCall(plan.for_tenant(metadata, now), timeout, now, None, self.balancer, key)
            call.route_by(self.hints)
            if reads:
                call.expect_stream(lambda: "request")
            call = (VirtualStream if reads else VirtualCall)(
                call, self.clock, serve, on_end or (lambda _: None)
            )
            call.patience, call.lateness = patience, lateness
            call.start()
            return call

        return contextvars.Context().run(begin)

    def call(self, serve, **options):
        """Runs one call to its end, and no further."""
        call = self.start(serve, **options)
        while call.finished is None:
            self.clock.run_until(self.clock._timers[0][0])
        return call

    def arrive(self, metadata=(), method=METHOD, streaming=False):
        inbound = ServerCall(self.registry.server_plan(Route(method, streaming)), metadata, self.clock.now())
        inbound.request.is_streaming = streaming
        return inbound

    def receive(self, metadata=(), time_remaining=None, **options):
        inbound = self.arrive(metadata, **options)
        inbound.learn_deadline(time_remaining, self.clock.now())
        assert not isinstance(inbound.next(self.clock.now()), Wait)
        return inbound


def client(settings, **options):
    return Node(f"client: {{defaults: {{{settings}}}}}", **options)


def answering(*codes, trailers=(), after=0.0, **flags):
    """Answers with each code in turn, and then with the last."""
    script = itertools.chain(codes, itertools.repeat(codes[-1]))
    return lambda sent: sent.answer(next(script), trailers, after, **flags)


def hanging(sent):
    pass
