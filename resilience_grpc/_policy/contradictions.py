"""Settings that are valid one by one and cannot hold together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from grpc import StatusCode

from .layers import Layer, Subject
from .levels import Level, S, Side, lookup, place_in
from .problems import KeyPath, Place, Problems, quote, some_of
from .schema import ClientSettings, Limit, ServerSettings
from .values import format_duration

_SHAREABLE = ("retry_budget", "circuit_breaker", "concurrency", "rate_limit", "throttle", "isolation")
_NEEDS_IDEMPOTENT = {
    **dict.fromkeys(("hedge", "retry.attempt_timeout", "stream.resume"), "can run a call twice"),
    **dict.fromkeys(("collapse", "batch", "fallback.cache_for"), "answers one call with the work of another"),
}
_AT_MOST = {
    **dict.fromkeys(("hedge.after", "retry.attempt_timeout", "batch.window"), "timeout"),
    "retry.backoff.initial": "retry.backoff.max",
    "circuit_breaker.open_for": "circuit_breaker.max_open_for",
}
# A mechanism that is on needs one of these keys.
_NEEDS_ONE_OF = {
    "batch": (["handler"], "a handler"),
    "concurrency": (["limit"], "a limit"),
    "rate_limit": (["per_second"], "per_second"),
    "fault": (["code", "delay"], "a code or a delay; set one, or turn it off"),
    "fallback": (
        ["cache_for", "handler", "response"],
        "cache_for, handler or response; set one, or turn it off",
    ),
}


class Flaw(NamedTuple):
    """A contradiction or a risk in the settings of a level."""

    keys: tuple[str, ...]  # The dotted keys that it depends on. It is reported at the first that is written.
    message: str
    at_origin: bool = False  # Reported once, where its first key is written, and not at each heir.


def report_contradictions(side: Side[Any], faulty: set[KeyPath], problems: Problems) -> None:
    found = [(level, flaw) for level in side.levels() for flaw in _contradictions(level.settings)]
    for place, message in locate([*found, *_disagreeing_sharers(side)], faulty):
        problems.add(place, message)


def _contradictions(settings: ClientSettings | ServerSettings) -> Iterator[Flaw]:
    for name, (keys, needed) in _NEEDS_ONE_OF.items():
        mechanism = getattr(settings, name, None)
        # An empty `response` is set, though it is false.
        if mechanism and all(getattr(mechanism, key) in (None, 0, "") for key in keys):
            yield Flaw((*(f"{name}.{key}" for key in keys), name), f"{name} needs {needed}")
    if concurrency := settings.concurrency:
        yield from bounds_contradictions(concurrency, "concurrency")
        if "max_queue" in concurrency.model_fields_set and "max_wait" not in concurrency.model_fields_set:
            yield Flaw(
                ("concurrency.max_queue", "concurrency.max_wait"), "max_queue has no effect without max_wait"
            )
    if isinstance(settings, ClientSettings):
        yield from _client_contradictions(settings)


def _client_contradictions(settings: ClientSettings) -> Iterator[Flaw]:
    for key, because in _NEEDS_IDEMPOTENT.items():
        if not settings.idempotent and lookup(settings, key):
            yield Flaw(
                (key, "idempotent", "read_only"),
                f"{key} {because}, so it needs 'idempotent: true'; set that, or turn it off here",
            )
    for key, bound_key in _AT_MOST.items():
        yield from at_most(key, lookup(settings, key), bound_key, lookup(settings, bound_key))
    if settings.retry and settings.hedge:
        yield Flaw(("hedge", "retry"), "retry and hedge cannot both be set at one level; keep one")
    breaker = settings.circuit_breaker
    if breaker and breaker.failure_rate is None and breaker.consecutive_failures is None:
        yield Flaw(
            ("circuit_breaker.failure_rate", "circuit_breaker.consecutive_failures"),
            "this breaker can never open: set failure_rate or consecutive_failures, or turn it off",
        )
    if (resume := lookup(settings, "stream.resume")) and bool(resume.set) == bool(resume.handler):
        yield Flaw(
            ("stream.resume.handler", "stream.resume.set", "stream.resume"),
            "resume needs either set or handler, and not both",
        )
    if settings.fallback and StatusCode.CANCELLED in settings.fallback.codes:
        yield Flaw(("fallback.codes",), "a cancelled call has no use for a fallback")
    if revealing := sorted(settings.ignore_metadata & {"authorization", "cookie"}):
        yield Flaw(
            ("ignore_metadata",), f"ignoring {revealing[0]!r} would give one user's responses to another"
        )


def bounds_contradictions(limit: Limit, name: str) -> Iterator[Flaw]:
    if limit.min_limit > limit.max_limit:
        yield Flaw(
            (f"{name}.min_limit", f"{name}.max_limit"),
            f"min_limit ({limit.min_limit}) is above max_limit ({limit.max_limit})",
        )


def at_most(key: str, value: object, bound_key: str, bound: float | None) -> Iterator[Flaw]:
    if isinstance(value, float) and bound is not None and value > bound:
        yield Flaw(
            (key, bound_key),
            f"{key} ({format_duration(value)}) is longer than {bound_key} ({format_duration(bound)})",
        )


def locate(found: Iterable[tuple[Level[Any], Flaw]], faulty: set[KeyPath]) -> Iterator[tuple[Place, str]]:
    """Once for each place. If an entry is wrong only for some of the calls that it covers, they are named."""
    affected: defaultdict[tuple[Layer, Place, str], list[Subject]] = defaultdict(list)
    for heir, (keys, message, at_origin) in found:
        level = (at_origin and heir.origin_of(keys[0])) or heir
        # A level that only inherits the keys has no place for them, and its parent reports them.
        places = ((layer, place_in(layer.written, key)) for layer in reversed(level.layers) for key in keys)
        layer, place = next((each for each in places if each[1]), (None, None))
        if layer and place and not any(_is_faulty(level, key, faulty) for key in keys):
            affected[layer, place, message].append(level.subject)
    for (layer, place, message), subjects in affected.items():
        names = some_of([str(subject._replace(target=None)) for subject in subjects])
        yield place, message if layer.subject in subjects else f"{message} (for {names})"


def _is_faulty(level: Level[Any], key: str, faulty: set[KeyPath]) -> bool:
    """A value that was dropped as a mistake must not come back as a second, false one."""
    parts = key.split(".")
    paths = (layer.path for each in level.lineage() for layer in each.layers)
    return any((*path, *parts[:length]) in faulty for path in paths for length in range(len(parts) + 1))


def _disagreeing_sharers(side: Side[S]) -> Iterator[tuple[Level[S], Flaw]]:
    for mechanism in filter(type(side.defaults.settings).model_fields.__contains__, _SHAREABLE):
        first_sharers: dict[Subject, Level[S]] = {}
        for subject, level in side.named.items():
            if not level.shares_with_service(mechanism):
                continue
            other = first_sharers.setdefault(subject._replace(method=""), level)
            if vars(getattr(level.settings, mechanism)) == vars(getattr(other.settings, mechanism)):
                continue
            if level.subject.target != subject.target or not level.place_of(mechanism):
                level, other = other, level  # It is the other one that this target changes.
            name = other.subject.method or other.subject.service
            message = (
                f"{mechanism} is shared ('per: service') with {quote(name)}, whose settings "
                "differ; make them equal, or add 'per: method' here"
            )
            yield level, Flaw((mechanism,), message)
