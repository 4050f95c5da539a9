from typing import Any

from .._core.frozen import copy_of
from .._core.plans import ClientPlan
from .._core.question import Question
from .invocation import Attachment, Shape
from .probers import Prober
from .responses import UNSEEN, MethodResponses


class Method:
    """One method of one channel. A standard interceptor has neither its deserialiser nor a prober."""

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
        if prober is not None:
            prober.watch(self._route.service)

    def plan(self) -> ClientPlan:
        plan = self._registry.client_plan(self._route)
        if plan.health is not None:
            if self._prober is not None:
                self._prober.watch(self._route.service)
            else:
                plan.observer.warn("%r gets no health check from a standard interceptor", self._route.service)
        return plan

    def _question(
        self, plan: ClientPlan, request: Any, metadata: Any, credentials: Any, is_left: bool
    ) -> Question:
        """`is_left`: the caller gets control back, and may change its message, before the call is over."""
        if is_left or plan.flights is not None or plan.batches is not None:
            request = copy_of(request)
        responses = MethodResponses(plan.method, self._deserializer, request)
        return Question(request, metadata, credentials, (self._attachment, self._deserializer), responses)


def deserializer_in(
    request_serializer: Any = None, response_deserializer: Any = None, *_: Any, **__: Any
) -> Any:
    return response_deserializer
