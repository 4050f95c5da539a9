"""What a failure says about the health of the dependency."""

from grpc import StatusCode

from .._mechanisms.breaker import Verdict
from .._mechanisms.statistics import Outcome
from .client.attempt import Reply


def outcome_of(reply: Reply, was_shed: bool, failure_codes: frozenset[StatusCode]) -> Outcome:
    if was_shed:
        return Outcome.REJECTED
    if reply.is_local:
        return Outcome.LOCAL_ERROR
    if reply.code is StatusCode.CANCELLED:
        return Outcome.CANCELLED
    if reply.code is StatusCode.DEADLINE_EXCEEDED:
        return Outcome.TIMEOUT
    return Outcome.ERROR if reply.code in failure_codes else Outcome.SUCCESS


def judge(
    reply: Reply, failure_codes: frozenset[StatusCode], *, was_shed: bool, was_slow: bool, was_rushed: bool
) -> Verdict:
    """`was_rushed`: a deadline from outside gave the attempt under half of what the policy allows one."""
    # Opening on sheds would drop the share of calls that the server can still serve.
    if was_shed or reply.is_local or reply.code is StatusCode.CANCELLED:
        return Verdict.IGNORED
    if was_slow:
        return Verdict.FAILURE
    if reply.code is StatusCode.DEADLINE_EXCEEDED:
        # One impatient caller must not block the rest, and a timeout is never a sign of health.
        return Verdict.FAILURE if reply.code in failure_codes and not was_rushed else Verdict.IGNORED
    return Verdict.FAILURE if reply.code in failure_codes else Verdict.SUCCESS
