from typing import Any

from .._core.messages import copy_of
from .._core.plans.plans import ClientPlan
from .._core.unary.key import Invocation
from .endpoint import Attachment, Shape
from .identity import current_baggage
from .probers import Prober
from .responses import UNSEEN, MethodResponses


class Method:
    """One method of one channel. A standard interceptor has neither its deserialiser nor a prober."""

    _plan: ClientPlan

    def __init__(
        self,
        attachment: Attachment,
        method: str | bytes,
        shape: Shape,
        deserializer: Any = UNSEEN,
        prober: Prober | None = None,
    ) -> None:
        self._attachment = attachment
        self._registry = attachment.registry
        self._threads = attachment.threads
        self._route = attachment.route(method, shape)
        self._shape = shape
        self._deserializer = deserializer
        self._prober = prober
        self._epoch: object = None
        if prober is not None:
            prober.watch(self._route.service)

    def plan(self) -> ClientPlan:
        if self._epoch is not (epoch := self._registry.epoch):
            self._plan, self._epoch = self._registry.client_plan(self._route), epoch
            if self._plan.health is not None:
                self._start_probing()
        return self._plan

    def _start_probing(self) -> None:
        service = self._route.service
        if self._prober is not None:
            self._prober.watch(service)
        else:
            self._registry.observer.warn("%r gets no health check from a standard interceptor", service)

    def _invocation(
        self, plan: ClientPlan, request: Any, metadata: Any, credentials: Any, is_left: bool
    ) -> Invocation:
        """`is_left`: the caller gets control back, and may change its message, before the call is over."""
        if is_left or plan.flights is not None or plan.batches is not None:
            request = copy_of(request)
        responses = MethodResponses(plan.method, self._deserializer, request)
        source, hides_identity = (self._attachment, self._deserializer), self._attachment.hides_identity
        return Invocation(
            request, metadata, credentials, source, responses, current_baggage(), hides_identity
        )


def deserializer_in(
    request_serializer: Any = None, response_deserializer: Any = None, *_: Any, **__: Any
) -> Any:
    return response_deserializer
