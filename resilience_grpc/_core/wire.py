"""The `x-resilience` header and trailer, and the standard fields beside it. See docs/wire-protocol.md."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from .._policy.values import PRIORITIES, RANKS, Priority
from .retry_info import DETAILS_KEY, retry_delay

KEY = "x-resilience"
PUSHBACK_KEY = "grpc-retry-pushback-ms"
STOP = -1.0

Metadata = Iterable[Any]
Pairs = tuple[tuple[str, Any], ...]

_NORMAL = Priority.NORMAL
_MAX_LENGTH = 1024
_MAX_DIGITS = 9
_DECIMAL = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")
_RANKS = {str(rank): rank for rank in range(RANKS)}
_new_tuple = tuple.__new__  # Several times quicker than a named tuple's own constructor.
# What each of these says on a request that is not a retry.
_FOREIGN_ATTEMPT_KEYS = {"grpc-previous-rpc-attempts": 0, "x-envoy-attempt-count": 1}


class Header(NamedTuple):
    attempt: int = 1
    sealed: bool = False
    timeout: float | None = None
    priority: Priority | None = None
    retried: bool = False  # A proxy, or gRPC itself, has sent this request before.
    rank: int | None = None


class Trailer(NamedTuple):
    attempt: int | None = None  # None: the reply says nothing of the attempts made below.
    sealed: bool = False
    rejected: str | None = None
    pushback: float | None = None  # Seconds to wait, or STOP.
    side_effects: bool = False  # A call marked `idempotent: false` may have run below.
    contained: bool = False  # The failure is that of a call with a breaker of its own.
    retried: bool = False
    admit: int | None = None  # Its server is shedding, and serves this many ranks of the call's priority.
    limit: float | None = None  # That which refused the call.
    by: str | None = None  # The key of the tenant whose limit that is.


_NO_HEADER = Header()
NO_TRAILER = Trailer()
_FLAGS = ("side_effects", "contained", "retried")


def format_header(
    attempt: int, sealed: bool, timeout: float | None, priority: Priority, rank: int | None = None
) -> str:
    value = f"attempt={attempt},sealed=1" if sealed else f"attempt={attempt}"
    if timeout is not None:
        value += f",timeout_ms={int(timeout * 1000)}"
    if priority is not _NORMAL:
        value += f",priority={priority.name.lower()}"
    return value if rank is None else f"{value},rank={rank}"


def format_trailers(trailer: Trailer) -> Pairs:
    value = f"attempt={trailer.attempt}"
    if trailer.sealed:
        value += ",sealed=1"
    if trailer.rejected:
        value += f",rejected={trailer.rejected}"
    if trailer.limit is not None:
        value += f",limit={trailer.limit:.9g}"
    if trailer.by is not None:
        value += f",by={trailer.by}"
    value += "".join(f",{flag}=1" for flag in _FLAGS if getattr(trailer, flag))
    if trailer.admit is not None:
        value += f",admit={trailer.admit}"
    if trailer.pushback is None:
        return ((KEY, value),)
    milliseconds = -1 if trailer.pushback == STOP else math.ceil(trailer.pushback * 1000)
    return ((KEY, value), (PUSHBACK_KEY, str(milliseconds)))


def read_header(metadata: Metadata | None) -> Header:
    ours, retried_by_another = None, False
    for key, value in metadata or ():
        if key == KEY:
            ours = value
        elif key in _FOREIGN_ATTEMPT_KEYS and (_integer(value) or 0) > _FOREIGN_ATTEMPT_KEYS[key]:
            retried_by_another = True
    if ours is None and not retried_by_another:
        return _NO_HEADER
    header = _NO_HEADER
    if isinstance(ours, str) and len(ours) <= _MAX_LENGTH:
        # The rank comes last, and is kept out of the cache's key, which it would make unique.
        rest, _, last = ours.rpartition(",rank=")
        rank = _RANKS.get(last) if rest else None
        header = _parse_header(ours) if rank is None else _new_tuple(Header, (*_parse_header(rest)[:5], rank))
    return header._replace(sealed=True, retried=True) if retried_by_another else header


@lru_cache(maxsize=1024)  # Headers differ in little but their milliseconds.
def _parse_header(value: str) -> Header:
    fields = _fields(value)
    milliseconds = _integer(fields.get("timeout_ms"))
    return Header(
        _integer(fields.get("attempt")) or 1,
        fields.get("sealed") == "1",
        None if milliseconds is None else milliseconds / 1000,
        PRIORITIES.get(fields.get("priority", "")),
        rank=_RANKS.get(fields.get("rank", "")),
    )


def read_trailer(metadata: Metadata | None) -> Trailer:
    ours = pushback = None
    for key, value in metadata or ():
        if key == KEY:
            ours = value
        elif key == PUSHBACK_KEY:
            # gRFC A6: a negative or unreadable value means "do not retry".
            milliseconds = _integer(value)
            pushback = STOP if milliseconds is None else milliseconds / 1000
        elif key == DETAILS_KEY and pushback is None:
            pushback = retry_delay(value)
    if ours is None and pushback is None:
        return NO_TRAILER
    fields = _fields(ours)
    attempt = _integer(fields.get("attempt")) or None
    limit = float(fields["limit"]) if _DECIMAL.fullmatch(fields.get("limit", "")) else None
    flags = (fields.get(flag) == "1" for flag in _FLAGS)
    others: Any = [*flags, _integer(fields.get("admit")), limit, fields.get("by") or None]
    return Trailer(attempt, fields.get("sealed") == "1", fields.get("rejected") or None, pushback, *others)


def fallback_trailers(step: str | None) -> Pairs:
    """These never travel: they tell a caller in this process that its response is degraded."""
    return () if step is None else ((KEY, f"fallback={step}"),)


def read_fallback(metadata: Metadata | None) -> str | None:
    return next((_fields(value).get("fallback") for key, value in metadata or () if key == KEY), None)


def with_header(metadata: Any, header: str | None) -> Any:
    """A copy of the caller's metadata with ours in place of any that was forwarded."""
    if type(metadata) is tuple:
        for pair in metadata:
            if pair[0] == KEY:
                break
        else:  # The usual case, which needs no copy.
            return metadata if header is None else (*metadata, (KEY, header))
    elif metadata is None or not (metadata or isinstance(metadata, Iterable)):  # As `flag and pairs` gives.
        return None if header is None else ((KEY, header),)
    pairs = [pair for pair in metadata if pair[0] != KEY]
    if header is not None:
        pairs.append((KEY, header))
    # An inner interceptor may count on getting the list that the caller passed.
    return pairs if isinstance(metadata, list) else tuple(pairs)


def with_trailers(metadata: Metadata | None, ours: Pairs) -> Pairs:
    """A handler's trailers with ours in place of any that it forwarded."""
    replaced = (KEY, PUSHBACK_KEY) if len(ours) > 1 else (KEY,)
    return (*(pair for pair in metadata or () if pair[0] not in replaced), *ours)


def _fields(value: object) -> dict[str, str]:
    if not isinstance(value, str) or len(value) > _MAX_LENGTH:
        return {}
    fields = {}
    for field in value.split(","):
        name, _, text = field.partition("=")
        fields[name.strip()] = text.strip()
    return fields


def _integer(text: object) -> int | None:
    if isinstance(text, str) and len(text) <= _MAX_DIGITS and text.isascii() and text.isdigit():
        return int(text)
    return None
