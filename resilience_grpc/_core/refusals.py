from enum import StrEnum
from typing import NamedTuple

from grpc import StatusCode

from .._mechanisms.statistics import Outcome


class Reason(StrEnum):
    """Why a call was refused or not retried. The values appear in `Rejected.reason`, trailers and spans."""

    CIRCUIT_OPEN = "circuit_open"
    CONCURRENCY_LIMIT = "concurrency_limit"
    RATE_LIMIT = "rate_limit"
    THROTTLED = "throttled"
    OVERLOAD = "overload"
    DEADLINE = "deadline"
    CANCELLED = "cancelled"

    MAX_ATTEMPTS = "max_attempts"
    BUDGET = "budget"
    PUSHBACK = "pushback"
    SEALED = "sealed"
    NOT_IDEMPOTENT = "not_idempotent"
    COMMITTED = "committed"


_CODES = {
    Reason.CIRCUIT_OPEN: StatusCode.UNAVAILABLE,
    Reason.DEADLINE: StatusCode.DEADLINE_EXCEEDED,
    Reason.CANCELLED: StatusCode.CANCELLED,
}
_OUTCOMES = {Reason.CIRCUIT_OPEN: Outcome.SHORT_CIRCUITED, Reason.CANCELLED: Outcome.CANCELLED}
_EXPLANATIONS = {
    Reason.CIRCUIT_OPEN: "its circuit breaker is open",
    Reason.CONCURRENCY_LIMIT: "its concurrency limit is reached",
    Reason.RATE_LIMIT: "its rate limit is reached",
    Reason.THROTTLED: "its server is refusing most calls",
    Reason.OVERLOAD: "the server is overloaded",
    Reason.DEADLINE: "too little of the deadline is left",
    Reason.CANCELLED: "the request that it serves was cancelled",
}


class Refusal(NamedTuple):
    reason: Reason
    method: str

    @property
    def code(self) -> StatusCode:
        """The code of a local refusal. A server's is always RESOURCE_EXHAUSTED."""
        return _CODES.get(self.reason, StatusCode.RESOURCE_EXHAUSTED)

    @property
    def outcome(self) -> Outcome:
        return _OUTCOMES.get(self.reason, Outcome.REJECTED)

    @property
    def details(self) -> str:
        return f"{self.method} was refused: {_EXPLANATIONS[self.reason]}"
