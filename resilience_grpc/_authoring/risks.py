"""Settings that load, and are likely to do harm or nothing."""

from collections.abc import Iterator
from typing import Any

from grpc import StatusCode

from .._mechanisms.backoff import full_jitter
from .._policy.contradictions import Flaw, locate
from .._policy.layers import Subject
from .._policy.levels import Level, lookup, place_in
from .._policy.loader import Policy
from .._policy.problems import KeyPath, Place, quote
from .._policy.schema import ClientSettings, Limit, Retry, ServerSettings
from .._policy.values import format_duration

# What a healthy server says about a bad request.
_ANSWERS = frozenset(
    {
        StatusCode.ALREADY_EXISTS,
        StatusCode.FAILED_PRECONDITION,
        StatusCode.INVALID_ARGUMENT,
        StatusCode.NOT_FOUND,
        StatusCode.OUT_OF_RANGE,
        StatusCode.PERMISSION_DENIED,
        StatusCode.UNAUTHENTICATED,
    }
)
_HARM_OF_ANSWERS = {
    "circuit_breaker": "one caller's bad requests would open the breaker for everyone",
    "throttle": "one caller's bad requests would get good ones refused",
    "retry": "a retry would only get the same answer",
    "hedge": "another attempt would only get the same answer",
    "fallback": "the fallback would hide that answer from the caller",
}
_KEYED = ("circuit_breaker", "concurrency", "rate_limit")
_NEW_FOR_EACH_REQUEST = frozenset(
    {"b3", "grpc-trace-bin", "traceparent", "x-b3-traceid", "x-correlation-id", "x-request-id"}
)
_AVERAGE_CHANCE = 0.5
_ROUNDING = 1e-9


def find_risks(policy: Policy, faulty: set[KeyPath]) -> Iterator[tuple[Place, str]]:
    found: list[tuple[Level[Any], Flaw]] = [
        *((level, risk) for level in policy.client.levels() for risk in _client_risks(level)),
        *((level, risk) for level in policy.server.levels() for risk in _server_risks(level, policy)),
    ]
    yield from locate(found, faulty)
    for name, place, _ in policy.written.section("client").entries("targets"):
        if "*" in name or name != name.strip() or not name:
            yield place, f"a target's name is matched exactly, and none is likely to be {quote(name)}"
    for keys, message, _ in _idle_bounds(policy.file.server.load_shedding, "server.load_shedding"):
        if written_at := place_in(policy.written, keys[0]):
            yield written_at, message


def _client_risks(level: Level[ClientSettings]) -> Iterator[Flaw]:
    settings = level.settings
    yield from _repeat_risks(settings)
    yield from _breaker_risks(level)
    yield from _waiting_risks(settings)
    yield from _risks_of_either_side(settings)
    # A target's defaults are left alone: one backend, such as a read replica, may well take only reads.
    if settings.read_only and next(level.writers_of("read_only")).subject == Subject():
        yield Flaw(
            ("read_only",),
            "read_only under defaults covers every method, so a write that is added later could run twice "
            "or be left half done; set it on the services or methods that only read",
            at_origin=True,
        )
    for name, harm in _HARM_OF_ANSWERS.items():
        if (mechanism := getattr(settings, name)) and (answers := mechanism.codes & _ANSWERS):
            codes = ", ".join(sorted(code.name for code in answers))
            yield Flaw((f"{name}.codes",), f"{name}.codes has {codes}, which a healthy server sends: {harm}")
    if level.names_commands():
        if settings.concurrency and level.place_of("concurrency"):
            yield Flaw(("concurrency",), "concurrency has no effect on a command that has isolation")
        for key in (f"{name}.by" for name in _KEYED if lookup(settings, f"{name}.by")):
            yield Flaw((key,), f"{key} has no effect on a command, which has no metadata")


def _repeat_risks(settings: ClientSettings) -> Iterator[Flaw]:
    retry, hedge, timeout, budget = settings.retry, settings.hedge, settings.timeout, settings.retry_budget
    if (repeat := retry or hedge) is None or repeat.max_attempts == 1:
        return
    name = "retry" if retry else "hedge"
    if retry and retry.codes and settings.idempotent is None:
        yield Flaw(
            ("retry", "idempotent"),
            "retry can run a call twice, and this is not marked idempotent; set 'idempotent: true' if that "
            "is safe, or 'idempotent: false' to retry only calls that never started",
        )
    if budget is None:
        yield Flaw(
            ("retry_budget",),
            "retry_budget is off, so in an outage every call uses all its attempts and multiplies the load",
            at_origin=True,
        )
    elif not (budget.ratio or budget.min_per_second):
        yield Flaw(
            ("retry_budget.ratio", "retry_budget.min_per_second"),
            f"this retry_budget allows nothing, so {name} has no effect",
        )
    if retry and timeout:
        yield from _retries_that_do_not_fit(retry, timeout)
    last_start = hedge.after * (hedge.max_attempts - 1) if hedge and isinstance(hedge.after, float) else 0
    if hedge and timeout and last_start >= timeout:
        yield Flaw(
            ("hedge.max_attempts", "hedge.after", "timeout"),
            f"{hedge.max_attempts} attempts cannot fit in timeout ({format_duration(timeout)}): "
            f"the last would start after {format_duration(last_start)}",
        )


def _retries_that_do_not_fit(retry: Retry, timeout: float) -> Iterator[Flaw]:
    attempts, each = retry.max_attempts, retry.attempt_timeout
    waits = sum(full_jitter(retry.backoff, retries, _AVERAGE_CHANCE) for retries in range(attempts - 1))
    if each and attempts * each > timeout + _ROUNDING:
        cause = (
            f"at an attempt_timeout of {format_duration(each)} they take {format_duration(attempts * each)}"
        )
    elif waits >= timeout:
        cause = f"the waits between them alone average {format_duration(waits, digits=4)}"
    else:
        return
    yield Flaw(
        ("retry.max_attempts", "retry.attempt_timeout", "retry.backoff", "timeout", "retry"),
        f"{attempts} attempts cannot fit in timeout ({format_duration(timeout)}): {cause}",
    )


def _breaker_risks(level: Level[ClientSettings]) -> Iterator[Flaw]:
    settings = level.settings
    if (breaker := settings.circuit_breaker) is None:
        return
    time_limit = (settings.retry and settings.retry.attempt_timeout) or settings.timeout
    if breaker.slow_call:
        if time_limit and breaker.slow_call > time_limit:
            yield Flaw(
                ("circuit_breaker.slow_call", "retry.attempt_timeout", "timeout"),
                f"slow_call ({format_duration(breaker.slow_call)}) is never reached, because an attempt "
                f"times out after {format_duration(time_limit)}",
            )
    elif not breaker.codes:
        yield Flaw(
            ("circuit_breaker.codes", "circuit_breaker.slow_call"),
            "this breaker counts nothing as a failure, so it never opens",
        )
    # Not where a breaker is only inherited: `timeout: off` on one method is how a watch is kept open.
    elif not time_limit and level.place_of("circuit_breaker"):
        yield Flaw(
            ("circuit_breaker", "timeout", "circuit_breaker.slow_call", "retry.attempt_timeout"),
            "with no timeout or slow_call, the breaker does not open on a dependency that hangs",
        )


def _waiting_risks(settings: ClientSettings) -> Iterator[Flaw]:
    timeout, concurrency = settings.timeout, settings.concurrency
    if settings.wait_for_ready and timeout is None:
        yield Flaw(
            ("wait_for_ready", "timeout"),
            "with wait_for_ready and no timeout, a call waits for as long as its server is down",
        )
    if timeout and concurrency and concurrency.max_wait and concurrency.max_wait >= timeout:
        yield Flaw(
            ("concurrency.max_wait", "timeout"),
            f"max_wait ({format_duration(concurrency.max_wait)}) lets a call spend its whole timeout "
            f"({format_duration(timeout)}) waiting for a permit",
        )


def _risks_of_either_side(settings: ClientSettings | ServerSettings) -> Iterator[Flaw]:
    yield from _idle_bounds(settings.concurrency, "concurrency")
    if settings.fault and settings.fault.share:
        yield Flaw(
            ("fault",),
            "fault makes calls fail or wait on purpose, in any program that passes allow_faults=True; "
            "remove it when the rehearsal is over",
            at_origin=True,
        )
    for name in _KEYED:
        key = getattr(getattr(settings, name, None), "by", None)
        if key in _NEW_FOR_EACH_REQUEST:
            yield Flaw(
                (f"{name}.by",),
                f"{key} differs for each request, so each would get a {name} of its own; "
                "use a key that names a tenant",
            )
        elif isinstance(settings, ClientSettings) and key in settings.ignore_metadata:
            yield Flaw(
                ("ignore_metadata", f"{name}.by"),
                f"{name}.by tells tenants apart by {key}, and ignore_metadata lets them share responses",
            )


def _route_risks(settings: ServerSettings) -> Iterator[Flaw]:
    for key in ("concurrency.per", "rate_limit.per"):
        if lookup(settings, key) == "service":
            yield Flaw((key,), "'per: service' has no effect on a route; each has its own limits")
    needed, timeout = settings.min_time_remaining, settings.timeout
    if needed and timeout and needed >= timeout:
        yield Flaw(
            ("min_time_remaining", "timeout"),
            f"min_time_remaining ({format_duration(needed)}) is as long as this route's whole timeout "
            f"({format_duration(timeout)})",
        )


def _server_risks(level: Level[ServerSettings], policy: Policy) -> Iterator[Flaw]:
    yield from _risks_of_either_side(level.settings)
    _, service, method, route = level.subject
    if route:
        yield from _route_risks(level.settings)
    # A process's `defaults` on the two sides are about different services.
    if service and (needed := level.settings.min_time_remaining):
        caller = policy.client.level_for(service, method)
        if caller.parent and (timeout := caller.settings.timeout) and needed >= timeout:
            yield Flaw(
                ("min_time_remaining",),
                f"min_time_remaining ({format_duration(needed)}) refuses every call made with this "
                f"file's client timeout for it ({format_duration(timeout)})",
            )


def _idle_bounds(limit: Limit | None, name: str) -> Iterator[Flaw]:
    # Inherited bounds are left alone: a fixed limit on one method is a fair exception to an adaptive one.
    if limit is not None and isinstance(limit.limit, int) and limit.limit:
        for bound in ("min_limit", "max_limit"):
            yield Flaw((f"{name}.{bound}",), f"{bound} has no effect unless limit is 'adaptive'")
