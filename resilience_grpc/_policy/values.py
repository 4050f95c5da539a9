"""The kinds of single values: durations, ratios, counts, sizes, status codes and switches."""

import ipaddress
import json
import re
from enum import IntEnum
from typing import Annotated, Any, Literal, NamedTuple

from grpc import StatusCode

from .kinds import Kind, T, either, kind, matching, one_word, reference_to, whole
from .problems import printable, quote, suggestion
from .yaml_reader import plain_data

NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_ADDRESS = re.compile(
    r"unix:\S{1,200}|(?:dns:///)?(?:(?P<ipv4>[0-9.]{1,64})|\[(?P<ipv6>[\w:.%]{1,64})\]|[\w.-]{1,253})"
    r":(?P<port>[0-9]{1,5})",
    re.ASCII,
)
_MAX_CHARACTERS = 64
SHORTEST_DURATION = 1e-6
_LONGEST_DURATION = 365 * 86400.0
SECONDS_IN = {
    name: seconds
    for seconds, names in {
        1e-6: "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s microsecond microseconds",
        1e-3: "ms msec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hour hours",
        86400.0: "d day days",
    }.items()
    for name in names.split()
}
BYTES_IN = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
_AMOUNT = re.compile(rf"({NUMBER})\s*([^\W\d_]+)\s*")
ON_WORDS = frozenset({"true", "yes", "on"})
OFF_WORDS = frozenset({"false", "no", "off"})
# Go's logs spell codes as DeadlineExceeded and Canceled.
CODES = {
    "canceled": StatusCode.CANCELLED,
    **{code.name.replace("_", "").lower(): code for code in StatusCode},
    **{str(code.value[0]): code for code in StatusCode},
}
ERRORS = [code.name for code in StatusCode if code is not StatusCode.OK]
CODE_SEPARATOR = r"(?<=[a-z])[\s_-](?=[a-z])"
PERCENTILE = r"[pP][5-9][0-9](?:\.[0-9]{1,2})?"
FIELD_PATH = r"[A-Za-z_][A-Za-z0-9_]*(?:\.[A-Za-z_][A-Za-z0-9_]*)*"
MAX_LIMIT = 1_000_000
MAX_MARGIN = 0.5
MAX_MULTIPLIER = 100
MAX_LIST_ITEMS = 100
OFF, ON, _DURATION = reference_to("off"), reference_to("on"), reference_to("duration")
# A name such as 404 or `on` reaches the schema as a number or a boolean.
_NAME = {"type": ["string", "number", "boolean"], "pattern": whole(r"[^\s:/]+")}


class Priority(IntEnum):
    SHEDDABLE = 0
    NORMAL = 1
    CRITICAL = 2


RANKS = 1000  # Within each priority.
PRIORITIES = {level.name.lower(): level for level in Priority}


class Percentile(NamedTuple):
    fraction: float


class Margin(NamedTuple):
    """How much of its remaining time a hop keeps back: a share of it, and never less than `seconds`."""

    share: float
    seconds: float


def _text(value: object, expected: str) -> str:
    if not isinstance(value, str) or len(value) > _MAX_CHARACTERS:
        raise _not_a(expected, value)
    return value.strip().lower()


def _not_a(expected: str, value: object) -> ValueError:
    return ValueError(f"expected {expected}, not {quote(value)}")


def _is_word(value: object, words: frozenset[str]) -> bool:
    return isinstance(value, str) and value.strip().lower() in words


def is_off(value: object) -> bool:
    # YAML 1.1 tools rewrite `off` as `false`.
    return _is_word(value, OFF_WORDS)


def is_on(value: object) -> bool:
    return _is_word(value, ON_WORDS)


def _amount(value: object, units: dict[str, Any], expected: str) -> float:
    text = _text(value, expected)
    if re.fullmatch(NUMBER, text):
        raise ValueError(f"{quote(value)} needs a unit: write {expected}")
    total, position = 0.0, 0
    while (part := _AMOUNT.match(text, position)) and part[2] in units:
        total += float(part[1]) * units[part[2]]
        position = part.end()
    if not text or position < len(text):
        raise _not_a(expected, value)
    return total


def format_duration(seconds: float, digits: int = 6) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{digits}g}ms"
    return f"{seconds:.{digits}g}s" if seconds % 3600 else f"{seconds / 3600:.{digits}g}h"


def show_duration(seconds: float) -> str:
    return format_duration(seconds, digits=12)


@kind("duration", _DURATION, show_duration)
def duration_or_zero(value: object) -> float:
    seconds = _amount(value, SECONDS_IN, "a duration such as 250ms, 1.5s or 1m30s")
    if seconds > _LONGEST_DURATION:
        raise ValueError(f"{quote(value)} is longer than the limit of 365 days")
    return seconds


@kind("duration", _DURATION, show_duration)
def duration(value: object) -> float:
    seconds = duration_or_zero(value)
    if seconds < SHORTEST_DURATION:
        raise _not_a("a duration above zero", value)
    return seconds


@kind("duration, or off", either(_DURATION, OFF, {"const": 0}, matching("0")), show_duration)
def duration_or_none(value: object) -> float:
    """For a span that can be left out: `off` and a bare `0` are no time at all."""
    return 0.0 if is_off(value) or _is_word(value, frozenset({"0"})) else duration_or_zero(value)


def _show_size(size: int) -> str:
    unit = next((unit for unit in ("GiB", "MiB", "KiB") if size % BYTES_IN[unit.lower()] == 0), "B")
    return f"{size // BYTES_IN[unit.lower()]}{unit}"


@kind("size", reference_to("size"), _show_size)
def size(value: object) -> int:
    amount = _amount(value, BYTES_IN, "a size such as 256KiB or 4MB")
    if amount > 1 << 40:
        raise ValueError(f"{quote(value)} is larger than the limit of 1024GiB")
    return int(amount)


def show_ratio(share: float) -> str:
    return f"{share * 100:.10g}%"


def ratio(lowest: float, highest: float) -> Kind[float]:
    schema = either(
        {"type": "number", "minimum": lowest, "maximum": min(highest, 1)}, matching(rf"\+?{NUMBER}\s*%?")
    )

    @kind(f"ratio, {show_ratio(lowest)} to {show_ratio(highest)}", schema, show_ratio)
    def parse(value: object) -> float:
        expected = f"a ratio from {lowest * 100:g}% to {highest * 100:g}%, such as 10% or 0.1"
        match = re.fullmatch(rf"({NUMBER})\s*(%?)", _text(value, expected).removeprefix("+"))
        if match is None:
            raise _not_a(expected, value)
        share = float(match[1]) / (100 if match[2] else 1)
        if share > 1 and not match[2]:
            raise ValueError(f"{quote(value)} is ambiguous as a ratio: write a percentage, such as 10%")
        if not lowest <= share <= highest:
            raise _not_a(expected, value)
        return share

    return parse


def number(lowest: float, highest: float) -> Kind[float]:
    schema = either({"type": "number", "minimum": lowest, "maximum": highest}, matching(r"[0-9_.eE+-]+"))

    @kind(f"number, {lowest:g} to {highest:,.0f}", schema, "{:.12g}".format)
    def parse(value: object) -> float:
        expected = f"a number from {lowest:g} to {highest:,.0f}"
        text = _text(value, expected).replace("_", "").removeprefix("+")
        if not (re.fullmatch(NUMBER, text) and lowest <= float(text) <= highest):
            raise _not_a(expected, value)
        return float(text)

    return parse


def whole_number(lowest: int, highest: int) -> Kind[int]:
    bounded = {"type": "integer", "minimum": lowest, "maximum": highest}

    @kind(f"{lowest} to {highest:,}", either(bounded, matching(r"[0-9_+]+(?:\.[0_]+)?")))
    def parse(value: object) -> int:
        expected = f"a whole number from {lowest} to {highest:,}"
        # `1.000` is a thousand in much of the world, so only `1.0` passes as whole.
        match = re.fullmatch(r"\+?([0-9]+)(?:\.0)?", _text(value, expected).replace("_", ""))
        if match is None or not lowest <= int(match[1]) <= highest:
            raise _not_a(expected, value)
        return int(match[1])

    return parse


count = whole_number(1, MAX_LIMIT)
_margin_share = ratio(0, MAX_MARGIN)


@kind("1", either({"const": 1}, matching(r"1(?:\.0)?")))
def version(value: object) -> int:
    if not isinstance(value, str) or value.strip() not in ("1", "1.0"):
        raise ValueError(f"this release reads version 1, not {quote(value)}")
    return 1


@kind("true, false", either({"type": "boolean"}, ON, OFF), json.dumps)
def switch(value: object) -> bool:
    if not (is_on(value) or is_off(value)):
        raise _not_a("true or false", value)
    return is_on(value)


def choice(options: dict[str, T]) -> Kind[T]:
    words = {value: word for word, value in options.items()}

    @kind(", ".join(options), one_word(list(options), options), words.__getitem__)
    def parse(value: object) -> T:
        text = _text(value, " or ".join(options))
        if text not in options:
            raise ValueError(f"unknown value {quote(value)}; {suggestion(text, options)}")
        return options[text]

    return parse


def status_code(value: object) -> StatusCode:
    text = _text(value, "a status code")
    code = CODES.get(re.sub(CODE_SEPARATOR, "", text))
    if code is None:
        raise ValueError(f"unknown status code {quote(value)}; {suggestion(text, ERRORS)}")
    return code


@kind("code", reference_to("code"), lambda code: str(code.name))
def error_code(value: object) -> StatusCode:
    if (code := status_code(value)) is StatusCode.OK:
        raise ValueError("OK is not an error code")
    return code


def _show_delay(after: float | Percentile) -> str:
    return f"p{after.fraction * 100:g}" if isinstance(after, Percentile) else show_duration(after)


@kind("duration, or p50 to p99.99", either(_DURATION, matching(PERCENTILE)), _show_delay)
def delay_or_percentile(value: object) -> float | Percentile:
    text = _text(value, "a duration such as 50ms, or a percentile such as p95")
    if not text.startswith("p"):
        return duration_or_zero(value)
    if not re.fullmatch(PERCENTILE, text):
        raise _not_a("a percentile from p50 to p99.99", value)
    return Percentile(float(text[1:]) / 100)


def _show_margin(margin: Margin) -> str:
    if margin.share:
        return show_ratio(margin.share)
    return show_duration(margin.seconds) if margin.seconds else "off"


@kind(
    f"ratio up to {show_ratio(MAX_MARGIN)}, duration, or off",
    either(_margin_share.schema, _DURATION, OFF),
    _show_margin,
)
def margin(value: object) -> Margin:
    if is_off(value):
        return Margin(0.0, 0.0)
    if _AMOUNT.match(_text(value, "a ratio such as 5% or a duration such as 10ms")):
        return Margin(0.0, duration_or_zero(value))
    return Margin(_margin_share(value), 0.005)


@kind(f"{count.label}, or adaptive", either(count.schema, one_word(["adaptive"], ["adaptive"])))
def limit(value: object) -> int | Literal["adaptive"]:
    if _is_word(value, frozenset({"adaptive"})):
        return "adaptive"
    try:
        return count(value)
    except ValueError as error:
        raise ValueError(str(error).replace("expected", "expected 'adaptive' or", 1)) from None


@kind("name", _NAME)
def name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w.-]{1,200}", value.strip()):
        raise _not_a("the name under which a function is registered", value)
    return value.strip()


@kind("metadata key", _NAME)
def metadata_key(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[a-z0-9_.-]{1,200}", value.strip().lower()):
        raise _not_a("a metadata key such as x-request-id", value)
    return value.strip().lower()


@kind("host:port", matching(r"\S+:\S+"))
def address(value: object) -> str:
    expected = "an address such as orders:50051, 10.0.0.7:50051 or unix:/run/orders.sock"
    match = _ADDRESS.fullmatch(value.strip()) if isinstance(value, str) else None
    if match is None or not 0 < int(match["port"] or 1) < 65536:
        raise _not_a(expected, value)
    if ip := match["ipv4"] or match["ipv6"]:
        ipaddress.ip_address(ip)  # It raises a ValueError that names the address.
    return match[0]


@kind("message", {"type": "object"}, lambda it: printable(json.dumps(plain_data(it), ensure_ascii=False)))
def message(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _not_a("the response's fields, or {} for the empty response", value)
    return value


@kind(
    "pairs of fields",
    {"type": "object", "minProperties": 1, "additionalProperties": _NAME},
    lambda pairs: f"{{{', '.join(f'{to}: {source}' for to, source in pairs.items())}}}",
)
def field_copies(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not 0 < len(value) <= MAX_LIST_ITEMS:
        raise _not_a("pairs of a request's field and a response's, such as {after: revision}", value)
    for path in (*value, *value.values()):
        if not (isinstance(path, str) and re.fullmatch(FIELD_PATH, path)):
            raise _not_a("a field's name, such as revision or header.revision", path)
    return dict(value)


def or_off(inner: Kind[T]) -> Kind[T | None]:
    label, schema = f"{inner.label}, or off", either(inner.schema, OFF)
    return Kind(lambda value: None if is_off(value) else inner(value), label, schema, inner.show, "off")


def as_list(value: object) -> object:
    # Every method that inherits a list reads it again.
    if isinstance(value, list) and len(value) > MAX_LIST_ITEMS:
        raise ValueError(f"the list is longer than the limit of {MAX_LIST_ITEMS} items")
    return [value] if isinstance(value, str) else value


def list_of(item: Kind[Any]) -> Kind[object]:
    schema = either({"type": "array", "items": item.schema, "maxItems": MAX_LIST_ITEMS}, item.schema)
    return Kind(
        as_list, f"list of {item.label}s", schema, lambda it: f"[{', '.join(sorted(map(item.show, it)))}]"
    )


Duration = Annotated[float, duration]
DurationOrZero = Annotated[float, duration_or_zero]
DurationOrOff = Annotated[float | None, or_off(duration)]
CountOrOff = Annotated[int | None, or_off(count)]
Switch = Annotated[bool, switch]
