"""What a caller gets in place of a failure: the last good response, a handler's, or a stub."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from grpc import StatusCode

from ..._mechanisms.statistics import Outcome
from ..._policy.schema import Fallback
from ..client.call import ClientCall
from ..messages import copy_of, freeze
from ..plans.plans import ClientPlan
from .key import Invocation
from .promise import Promise, Result
from .transport import Transport

# After one of these, the old response is no longer a good one.
_SUPERSEDING = (StatusCode.NOT_FOUND, StatusCode.PERMISSION_DENIED, StatusCode.UNAUTHENTICATED)
_CALLERS_DOING = (Outcome.CANCELLED, Outcome.LOCAL_ERROR)


class _OverLimit(Exception):
    pass


def keep_response(plan: ClientPlan, key: Hashable, response: Any, now: float) -> None:
    if (frozen := freeze(response)) is None:
        plan.cache.discard(key)
    else:
        plan.cache.put(key, frozen, len(frozen.data), now)


class Rescue:
    def __init__(
        self, call: ClientCall, settings: Fallback, invocation: Invocation, key: Hashable | None
    ) -> None:
        self._call, self._plan, self._settings, self._invocation = call, call.plan, settings, invocation
        self._key = key if settings.cache_for else None

    def is_needed(self) -> bool:
        return self._call.verdict.wants_fallback and not self._call.is_unwanted

    def remember(self, answer: Result, now: float) -> None:
        if self._key is None or self._call.verdict.outcome in _CALLERS_DOING:
            return
        # grpc.aio gives None with OK for a response that it cannot parse.
        if answer.code is StatusCode.OK and self._call.code is not StatusCode.OK:
            return
        if answer.code is StatusCode.OK:
            keep_response(self._plan, self._key, answer.response, now)
        elif answer.code in _SUPERSEDING:
            self._plan.cache.discard(self._key)

    def from_cache(self, now: float) -> Result | None:
        if self._key is None or self._settings.cache_for is None:
            return None
        frozen = self._plan.cache.get(self._key, self._settings.cache_for, now)
        try:
            return None if frozen is None else _degraded(frozen.thaw(), "cache")
        except Exception as error:
            return self._skip("The cached response for %r cannot be restored", error)

    def start_handler(self, error: BaseException | None, transport: Transport) -> Promise | None:
        plan, name = self._plan, self._settings.handler
        if name is None:
            return None
        if (handler := plan.functions.fallbacks.get(name)) is None:
            plan.observer.warn("No fallback handler %r is registered for %r", name, plan.method)
            return None
        return transport.run(
            partial(handler, self._invocation.request, error), partial(self._permit, transport)
        )

    def from_handler(self, returned: Result) -> Result | None:
        if isinstance(returned.error, _OverLimit):
            return self._skip("The fallback handler for %r is at its limit of concurrent calls", None)
        error = returned.error
        if returned.code is StatusCode.OK:
            try:
                self._invocation.responses.check(returned.response)
                return _degraded(copy_of(returned.response), "handler")
            except Exception as misfit:
                error = misfit
        return self._skip("The fallback handler for %r failed", error)

    def from_stub(self) -> Result | None:
        if self._settings.response is None:
            return None
        try:
            return _degraded(self._invocation.responses.stub(self._settings.response), "response")
        except Exception as error:
            return self._skip("The fallback response for %r does not fit", error)

    @contextmanager
    def _permit(self, transport: Transport) -> Iterator[None]:
        # Taken as the handler starts and not as it is scheduled, so that a burst of quick ones all pass.
        limiter = self._plan.handler_limiter
        assert limiter is not None
        try:
            if not limiter.take(self):
                raise _OverLimit
            yield
            limiter.release(self, transport.scheduler.now())
        except BaseException:  # Unlike `finally`, this also covers an interrupted release.
            limiter.release(self, transport.scheduler.now())
            raise

    def _skip(self, message: str, error: BaseException | None) -> Result | None:
        self._plan.observer.warn(message, self._plan.method, error=error)
        if error is not None:
            error.with_traceback(None)  # Its frames hold it, and the request with it.
        return None


def _degraded(response: Any, step: str) -> Result:
    return Result(StatusCode.OK, response, degraded=step)
