"""Reads the status in an exception that a user's function raised. It may be from either runtime."""

from grpc import StatusCode

from .._mechanisms.statistics import Outcome
from .classify import outcome_of
from .client.attempt import Reply
from .refusals import Refusal
from .wire import read_trailer


def reply_in(error: BaseException) -> Reply | None:
    try:
        code, trailers = error.code(), error.trailing_metadata()  # type: ignore[attr-defined]
    except Exception:
        return None
    return Reply(code, trailers) if isinstance(code, StatusCode) and code is not StatusCode.OK else None


def refusal_in(error: BaseException) -> Refusal | None:
    refusal = getattr(error, "_refusal", None)
    return refusal if isinstance(refusal, Refusal) else None


def outcome_of_error(error: BaseException, reply: Reply, failure_codes: frozenset[StatusCode]) -> Outcome:
    if (refusal := refusal_in(error)) is not None:
        return refusal.outcome
    return outcome_of(reply, read_trailer(reply.trailers).tells_of_shed(reply.code), failure_codes)
