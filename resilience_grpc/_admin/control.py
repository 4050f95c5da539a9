"""Forcing a breaker, and the record of who did."""

import contextlib
import difflib
import logging
from typing import Any

import grpc

from .._core.plans.plans import ClientPlan
from .._core.plans.registry import Registry
from .._core.refusals import Reason
from .._mechanisms.breaker import State
from .._runtime import clock
from . import messages

_log = logging.getLogger("resilience_grpc")

FORCED_STATES = {"open": State.OPEN, "close": State.CLOSED, "release": None}
_LONGEST_QUOTED = 200


class Control:
    def __init__(self, registry: Registry, is_allowed: bool) -> None:
        self._registry = registry
        self.is_allowed = is_allowed

    def force_breaker(self, request: Any, context: grpc.ServicerContext) -> Any:
        if not self.is_allowed:
            # Without the port, so that one peer's attempts count as one warning.
            peer = context.peer().rpartition(":")[0]
            self._registry.observer.warn("Refused to force a breaker for %s: control is switched off", peer)
            context.abort(
                grpc.StatusCode.PERMISSION_DENIED,
                "control is switched off: the process must call serve_admin(allow_control=True)",
            )
        name, target = request.name, request.target if request.HasField("target") else None
        action = messages.ACTIONS.word(request.action)
        if action not in FORCED_STATES:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the action must be open, close or release")
        if not self._registry.force_breaker(name, target, FORCED_STATES[action], clock.now()):
            context.abort(grpc.StatusCode.NOT_FOUND, self._not_found(name, target))
        with contextlib.suppress(Exception):  # It is done, and a broken log handler must not say otherwise.
            _log.warning(
                "Admin request to %s the breaker %s, from %s, claiming to be %r, with reason %r",
                action,
                _described(name, target),
                _peer(context),
                request.requested_by[:_LONGEST_QUOTED],
                request.reason[:_LONGEST_QUOTED],
            )
        users = [plan for plan in self._guarded_plans() if (plan.breaker_name, plan.target) == (name, target)]
        return messages.ForceBreakerResponse(
            is_observed=any(Reason.CIRCUIT_OPEN in plan.observed for plan in users)
        )

    def _guarded_plans(self) -> list[ClientPlan]:
        plans = self._registry.plans()
        return [plan for plan in plans if isinstance(plan, ClientPlan) and plan.breaker is not None]

    def _not_found(self, name: str, target: str | None) -> str:
        wanted = _described(name, target)
        in_use = {_described(plan.breaker_name, plan.target) for plan in self._guarded_plans()}
        if not in_use:
            return f"no breaker {wanted}: this process has called no method that has one"
        nearest = difflib.get_close_matches(wanted, in_use, cutoff=0)
        return f"no breaker {wanted}; the nearest in use: {', '.join(nearest)}"


def _described(name: str, target: str | None) -> str:
    quoted = repr(name[:_LONGEST_QUOTED])
    return quoted if target is None else f"{quoted} with target {target[:_LONGEST_QUOTED]!r}"


def _peer(context: grpc.ServicerContext) -> str:
    names = [identity.decode(errors="replace") for identity in context.peer_identities() or ()]
    return f"{context.peer()} with a certificate for {names!r}" if names else context.peer()
