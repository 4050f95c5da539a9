"""What the end of an attempt says about the health of the dependency."""

from grpc import StatusCode

from .._mechanisms.breaker import Verdict
from .._policy.schema import CircuitBreaker
from .attempt import Reply


def judge(
    settings: CircuitBreaker, reply: Reply, *, was_shed: bool, was_rushed: bool, latency: float | None
) -> Verdict:
    """`was_rushed`: a deadline from outside gave the attempt under half of what the policy allows one."""
    # Opening on sheds would drop the share of calls that the server can still serve.
    if was_shed or reply.is_local or reply.code is StatusCode.CANCELLED:
        return Verdict.IGNORED
    if settings.slow_call is not None and latency is not None and latency >= settings.slow_call:
        return Verdict.FAILURE
    if reply.code is StatusCode.DEADLINE_EXCEEDED:
        # One impatient caller must not block the rest, and a timeout is never a sign of health.
        return Verdict.FAILURE if reply.code in settings.codes and not was_rushed else Verdict.IGNORED
    return Verdict.FAILURE if reply.code in settings.codes else Verdict.SUCCESS
