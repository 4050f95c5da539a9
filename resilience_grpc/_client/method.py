import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from .._core.client.attempt import Attempt
from .._core.client.call import ClientCall
from .._core.client.lease import Lease
from .._core.messages import copy_of, pickled
from .._core.plans.plans import ClientPlan
from .._core.unary.key import Invocation, sharing_key
from .._mechanisms.replicas.balancer import Balancer
from .._mechanisms.replicas.replica import Connection
from .._runtime import clock
from .._runtime.grpcio_compat import Continuation, address_of, interceptors_on, own_interceptors
from .attachment import Attachment, Shape
from .endpoint import (
    Endpoint,
    Options,
    Requests,
    Send,
    Verb,
    same_request,
    send,
    timed_upload,
    unchanged_request,
)
from .identity import current_baggage, identity_of, may_add_identity, propagated
from .probers import Prober
from .replicas.connection import PlainConnection
from .replicas.endpoints import Endpoints
from .responses import UNSEEN, MethodResponses

_MOST_METHODS = 1000


class Method:
    """One method of one channel. A standard interceptor has no prober."""

    _plan: ClientPlan
    _connection: Connection | None = None  # For the fast path, where the plan may need proof.

    def __init__(
        self,
        attachment: Attachment,
        method: str | bytes,
        shape: Shape,
        endpoint: Endpoint,
        prober: Prober | None = None,
        endpoint_on: Callable[[Any], Endpoint] | None = None,
    ) -> None:
        """With replicas nothing is sent to `endpoint`, and `endpoint_on` makes one on each connection."""
        self.attachment = attachment
        self.endpoint = endpoint
        self._registry = attachment.registry
        self._threads = attachment.threads
        self._hints = attachment.hints
        self._writes = attachment.writes
        self._balancer: Balancer | None = None
        self._endpoints = Endpoints(endpoint_on) if attachment.pool and endpoint_on else None
        self._route = attachment.route(method, shape)
        if prober is None and attachment.target is None:  # One interceptor may be on several channels.
            self._route = self._route._replace(backend=address_of(endpoint.channel))
        self._config = attachment.pool and attachment.pool.service_config.of(self._route)
        self._shape = shape
        self._prober = prober
        self._epoch: object = None
        if prober is not None:
            prober.watch(self._route.service)

    def plan(self) -> ClientPlan:
        if self._epoch is not (epoch := self._registry.epoch):
            if self.attachment.pool is not None:
                self._balancer = self.attachment.pool.start()
            plan = self._registry.client_plan(self._route)
            self._plan, self._epoch = self._config.applied_to(plan) if self._config else plan, epoch
            if self._prober is not None:
                self._connection = self._connection_for(self._plan)
            if self._plan.health is not None:
                self._start_probing()
        return self._plan

    def new_call(self, timeout: float | None, metadata: Any) -> ClientCall:
        plan, now = self._plan if self._epoch is self._registry.epoch else self.plan(), clock.now()
        if self._balancer is None and not plan.tenant_keys:
            return ClientCall(plan, timeout, now, self._writes)
        if self._config and (longest := self._config.timeout) is not None:
            timeout = longest if timeout is None else min(timeout, longest)
        if metadata and plan.tenant_keys:
            plan = plan.for_tenant(metadata, now)
        # With no balancer, grpcio says what it has to say of a closed channel.
        balancer = None if self.attachment.is_closed else self._balancer
        affinity_key = balancer.key_in(metadata) if balancer and metadata else None
        return ClientCall(plan, timeout, now, self._writes, balancer, affinity_key)

    def prepare(
        self, call: ClientCall, requests: Requests, options: Options, is_future: bool = False
    ) -> None:
        """Tells a call what the fast path has no need of."""
        plan, shape, connection = call.plan, self._shape, None
        if plan.limiter is not None:
            self._threads.loops.end_calls_of_closed_loops()
        choices = options[2], plan.wait_for_ready, self._config and self._config.wait_for_ready
        waits_for_ready = bool(next((each for each in choices if each is not None), False))
        # A sync future that waited for proof would leave from a worker, and an interceptor may mind.
        if call.needs_proof and not (waits_for_ready or (is_future and self._may_add_identity())):
            connection = self._connection or self._connection_for(plan)
        call.route_by(self._hints, connection, waits_for_ready)
        original = None if shape.streams_requests else partial(requests, None)
        if shape.streams_responses:
            call.expect_stream(original)
        if plan.counts_repeats and original is not None:
            call.count_repeats(original)

    def endpoint_for(self, lease: Lease | None) -> Endpoint:
        connection = lease and lease.connection
        return self.endpoint if connection is None or self._endpoints is None else self._endpoints[connection]

    def leave_fast_path(self, call: ClientCall) -> Attempt:
        attempt = call.leave_fast_path()
        attempt.endpoint = self.endpoint_for(attempt.lease)
        return attempt

    def sender(self, verb: Verb, call: ClientCall, requests: Requests, options: Options) -> Send:
        plan, resumption = call.plan, call.resumption
        if self._balancer is not None:
            # The call waits for any replica to be ready, and grpcio must not have it wait for one.
            options = options[0], options[1], False, options[3]

        def send_attempt(attempt: Attempt) -> Any:
            attempt.endpoint = self.endpoint_for(attempt.lease)
            invoke = getattr(attempt.endpoint, verb)
            request = resumption.request if resumption and resumption.received else requests(attempt)
            attempt.is_unread = self._shape.streams_responses
            if self._shape.streams_requests and min(plan.timeout, plan.attempt_timeout) < math.inf:
                request = timed_upload(attempt, request)
            return send(invoke, plan, request, attempt.time_left, attempt.header, options)

        return send_attempt

    def responses(self, request: Any) -> MethodResponses:
        beneath = self.endpoint.look_beneath()
        return MethodResponses(self._route.name, UNSEEN if beneath is None else beneath.deserializer, request)

    def _may_add_identity(self) -> bool:
        beneath = self.endpoint.look_beneath()
        return beneath is None or may_add_identity(beneath.interceptors)

    def _connection_for(self, plan: ClientPlan) -> Connection | None:
        """None where an attempt needs no proof that it was not sent, or none can be had."""
        is_asked = plan.idempotent is False or plan.max_attempts > 1
        if not is_asked or plan.may_run_twice or self.attachment.pool is not None:
            return None
        beneath = self.endpoint.look_beneath()
        return beneath and PlainConnection(beneath.channel)

    def _start_probing(self) -> None:
        service = self._route.service
        if self._prober is not None:
            self._prober.watch(service)
        else:
            self._registry.observer.warn("%r gets no health check from a standard interceptor", service)

    def _requests_of(self, invocation: Invocation, original: Any) -> Requests:
        if invocation.request is original and type(original) is not bytes:
            return unchanged_request(original, self.endpoint)
        return same_request(invocation.request)

    def _invocation(self, plan: ClientPlan, request: Any, options: Options, may_change: bool) -> Invocation:
        """`may_change`: the caller gets control back, and may change its message, before the call is over."""
        if may_change or plan.flights is not None or plan.batches is not None:
            request = copy_of(request)
        attachment, beneath = self.attachment, self.endpoint.look_beneath()
        if beneath is None:
            source: Hashable = attachment if attachment.is_trusted else None
            return Invocation(request, self.responses(request), source, pickled, *options[:2], propagated)
        is_safe = attachment.is_trusted or not may_add_identity(beneath.interceptors)
        source = (attachment, identity_of(beneath.channel), beneath.deserializer) if is_safe else None
        responses = MethodResponses(self._route.name, beneath.deserializer, request)
        ambient = propagated if beneath.interceptors else current_baggage
        return Invocation(request, responses, source, beneath.serializer, *options[:2], ambient)

    def _find_cache_key(self, call: ClientCall, request: Any, options: Options) -> None:
        call.cache_under(sharing_key(self._invocation(call.plan, request, options, False), call.plan))


class Methods:
    """Those of one channel. Some programs make a stub for each call, which then costs next to nothing."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._made: dict[Hashable, Any] = {}

    def get(self, make: Callable[..., Any], shape: Shape, *args: Any, **kwargs: Any) -> Any:
        interceptors = own_interceptors(self._channel) or ()  # Google's clients change them.
        try:
            method = self._made.get(key := (shape, *args, *kwargs.items(), *interceptors))
        except TypeError:  # A serialiser that cannot be hashed.
            return make(shape, *args, **kwargs)
        if method is None:
            method = make(shape, *args, **kwargs)
            if len(self._made) >= _MOST_METHODS:
                self._made = {}
            # A channel of an unknown kind, such as a mock, may give another answer each time.
            if interceptors_on(self._channel) is not None:
                self._made[key] = method
        return method


def looking_beneath(
    channel: Any, request_serializer: Any = None, response_deserializer: Any = None, *_: Any, **__: Any
) -> Callable[[], Continuation]:
    # Asked at each call, because Google's clients add interceptors to a channel that already exists.
    return lambda: Continuation(channel, interceptors_on(channel), request_serializer, response_deserializer)
