"""Settings that are valid one by one and cannot hold together."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from grpc import StatusCode

from .levels import Level, S, Side
from .problems import KeyPath, Place, Problems, quote
from .schema import ClientSettings, Limit, Replicas, ServerSettings
from .values import format_duration

_SHAREABLE = ("retry_budget", "circuit_breaker", "concurrency", "rate_limit", "throttle", "isolation")
_RUNS_TWICE = "can run a call twice"
_STANDS_IN = "answers one call with the work of another"


class Contradiction(NamedTuple):
    keys: tuple[str, ...]  # Dotted. It is reported at the first of these that a level writes.
    message: str


def client_contradictions(settings: ClientSettings) -> Iterator[Contradiction]:
    retry, hedge, breaker = settings.retry, settings.hedge, settings.circuit_breaker
    if retry and hedge:
        yield Contradiction(("hedge", "retry"), "retry and hedge cannot both be set at one level; keep one")
    if hedge:
        yield from _needs_idempotent(settings, "hedge", _RUNS_TWICE)
        yield from _at_most(settings, "hedge.after", "timeout")
    if retry:
        if retry.attempt_timeout:
            yield from _needs_idempotent(settings, "retry.attempt_timeout", _RUNS_TWICE)
        yield from _at_most(settings, "retry.attempt_timeout", "timeout")
        yield from _at_most(settings, "retry.backoff.initial", "retry.backoff.max")
    if breaker:
        yield from _at_most(settings, "circuit_breaker.open_for", "circuit_breaker.max_open_for")
        if breaker.failure_rate is None and breaker.consecutive_failures is None:
            yield Contradiction(
                ("circuit_breaker.failure_rate", "circuit_breaker.consecutive_failures"),
                "this breaker can never open: set failure_rate or consecutive_failures, or turn it off",
            )
    yield from _limit_contradictions(settings)
    yield from _fault_contradictions(settings)
    yield from _sharing_contradictions(settings)


def _sharing_contradictions(settings: ClientSettings) -> Iterator[Contradiction]:
    if settings.collapse:
        yield from _needs_idempotent(settings, "collapse", _STANDS_IN)
    if settings.batch:
        yield from _needs_idempotent(settings, "batch", _STANDS_IN)
        yield from _at_most(settings, "batch.window", "timeout")
        if not settings.batch.handler:
            yield Contradiction(("batch.handler", "batch"), "batch needs a handler")
    if fallback := settings.fallback:
        if fallback.cache_for:
            yield from _needs_idempotent(settings, "fallback.cache_for", _STANDS_IN)
        if not (fallback.cache_for or fallback.handler or fallback.response is not None):
            yield Contradiction(
                ("fallback.cache_for", "fallback.handler", "fallback.response", "fallback"),
                "fallback needs cache_for, handler or response; set one, or turn it off",
            )
        if StatusCode.CANCELLED in fallback.codes:
            yield Contradiction(("fallback.codes",), "a cancelled call has no use for a fallback")
    if revealing := sorted(settings.ignore_metadata & {"authorization", "cookie"}):
        yield Contradiction(
            ("ignore_metadata",), f"ignoring {revealing[0]!r} would give one user's responses to another"
        )


def server_contradictions(settings: ServerSettings) -> Iterator[Contradiction]:
    yield from _limit_contradictions(settings)
    yield from _fault_contradictions(settings)


def replicas_contradictions(replicas: Replicas) -> Iterator[Contradiction]:
    if (eject := replicas.eject) and eject.duration > eject.max_for:
        yield Contradiction(
            ("eject.for", "eject.max_for"),
            f"eject.for ({format_duration(eject.duration)}) is longer than eject.max_for "
            f"({format_duration(eject.max_for)})",
        )


def _fault_contradictions(settings: ClientSettings | ServerSettings) -> Iterator[Contradiction]:
    if settings.fault and not (settings.fault.code or settings.fault.delay):
        yield Contradiction(
            ("fault.code", "fault.delay", "fault"), "fault needs a code or a delay; set one, or turn it off"
        )


def _limit_contradictions(settings: ClientSettings | ServerSettings) -> Iterator[Contradiction]:
    if settings.rate_limit and not settings.rate_limit.per_second:
        yield Contradiction(("rate_limit.per_second", "rate_limit"), "rate_limit needs per_second")
    concurrency = settings.concurrency
    if concurrency is None:
        return
    yield from bounds_contradictions(concurrency, "concurrency")
    if not concurrency.limit:
        yield Contradiction(("concurrency.limit", "concurrency"), "concurrency needs a limit")
    if "max_queue" in concurrency.model_fields_set and "max_wait" not in concurrency.model_fields_set:
        yield Contradiction(
            ("concurrency.max_queue", "concurrency.max_wait"), "max_queue has no effect without max_wait"
        )


def bounds_contradictions(limit: Limit, name: str) -> Iterator[Contradiction]:
    if limit.min_limit > limit.max_limit:
        yield Contradiction(
            (f"{name}.min_limit", f"{name}.max_limit"),
            f"min_limit ({limit.min_limit}) is above max_limit ({limit.max_limit})",
        )


def _needs_idempotent(settings: ClientSettings, key: str, because: str) -> Iterator[Contradiction]:
    if not settings.idempotent:
        yield Contradiction(
            (key, "idempotent"),
            f"{key} {because}, so it needs 'idempotent: true'; set that, or turn it off here",
        )


def _at_most(settings: ClientSettings, key: str, bound_key: str) -> Iterator[Contradiction]:
    value, bound = _lookup(settings, key), _lookup(settings, bound_key)
    if isinstance(value, float) and bound is not None and value > bound:
        yield Contradiction(
            (key, bound_key),
            f"{key} ({format_duration(value)}) is longer than {bound_key} ({format_duration(bound)})",
        )


def _lookup(settings: Any, key: str) -> Any:
    for name in key.split("."):
        settings = getattr(settings, name)
    return settings


def report_contradictions(
    side: Side[S], rules: Callable[[S], Iterator[Contradiction]], faulty: set[KeyPath], problems: Problems
) -> None:
    found = [(level, each) for level in side.levels() for each in rules(level.settings)]
    for level, (keys, message) in (*found, *_disagreeing_sharers(side)):
        if place := place_to_report(level, keys, faulty):
            problems.add(place, message)


def place_to_report(level: Level[S], keys: tuple[str, ...], faulty: set[KeyPath]) -> Place | None:
    # A level that only inherits the keys has no place for them, and its parent reports them.
    place = next(filter(None, map(level.place_of, keys)), None)
    return None if place is None or any(_is_faulty(level, key, faulty) for key in keys) else place


def _is_faulty(level: Level[S] | None, key: str, faulty: set[KeyPath]) -> bool:
    """A value that was dropped as a mistake must not come back as a second, false one."""
    parts = key.split(".")
    while level is not None:
        if any((*level.path, *parts[:length]) in faulty for length in range(len(parts) + 1)):
            return True
        level = level.parent
    return False


def _disagreeing_sharers(side: Side[S]) -> Iterator[tuple[Level[S], Contradiction]]:
    for mechanism in filter(type(side.defaults.settings).model_fields.__contains__, _SHAREABLE):
        first_sharer = {
            name: level for name, level in side.services.items() if level.shares_with_service(mechanism)
        }
        for (service, _), level in side.methods.items():
            if not level.shares_with_service(mechanism):
                continue
            other = first_sharer.setdefault(service, level)
            if vars(getattr(level.settings, mechanism)) != vars(getattr(other.settings, mechanism)):
                message = (
                    f"{mechanism} is shared ('per: service') with {quote(other.path[-1])}, whose settings "
                    "differ; make them equal, or add 'per: method' here"
                )
                yield level, Contradiction((mechanism,), message)
