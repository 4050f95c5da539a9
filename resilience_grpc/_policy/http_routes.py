"""The patterns under `server.routes`, and which of them an HTTP request matches."""

import re
from dataclasses import dataclass, field
from enum import Enum
from urllib.parse import unquote

from .problems import quote

MAX_SEGMENTS = 32
ROUTE_PATTERN = re.compile(r"\s*(?:([A-Za-z][A-Za-z_-]*)\s+)?(/(?:.*\S)?)\s*")
_PLACEHOLDER = re.compile(r"\{[^{}]+\}")
# An everyday word names a probe only near the root: `/status` is one, and `/orders/status` is not.
_PROBE = re.compile(
    r"\s*((GET|HEAD)\s+)?/(([^*{}]*[/_.-])?(healthy?|liveness|readiness|heartbeat|probe|livez|readyz)"
    r"|((api|v\d+|-|_\w*|health\w*|probes?|internal|status)/)*_*(a?live|ready|started|startup|ping|status|up))"
    r"(z|[_-]?check)?_*(/\*?)?\s*",
    re.IGNORECASE,
)


class Wildcard(Enum):
    SEGMENT = "{}"
    REST = "*"


def parse_pattern(text: str) -> tuple[str | None, list[str | Wildcard]]:
    """Its method and segments. Raises ValueError if it would not match what its author meant."""
    match = ROUTE_PATTERN.fullmatch(text)
    if match is None or not match[2].isprintable():
        raise ValueError(f"{quote(text)} is not a route such as 'GET /books/{{id}}' or '/books/*'")
    method, path = match.groups()
    if "?" in path or "#" in path:
        raise ValueError(f"{quote(text)} has a query or a fragment, and a route matches only the path")
    if "//" in path:
        raise ValueError(f"{quote(text)} has two slashes in a row")
    parts = _split(path.rstrip("/"))
    if len(parts) > MAX_SEGMENTS:
        raise ValueError(f"{quote(text)} has more than the limit of {MAX_SEGMENTS} segments")
    segments = [_segment(part, is_last=count == len(parts)) for count, part in enumerate(parts, 1)]
    return method and method.upper(), segments


def names_a_probe(pattern: str) -> bool:
    """Whether it ends in one of the words that people use for a health check."""
    return bool(_PROBE.fullmatch(pattern))


def _segment(text: str, is_last: bool) -> str | Wildcard:
    if text == "*":
        return Wildcard.REST if is_last else Wildcard.SEGMENT
    if _PLACEHOLDER.fullmatch(text):
        # Starlette's way to write the rest of a path.
        return Wildcard.REST if is_last and text.endswith(":path}") else Wildcard.SEGMENT
    if re.search(r"[*{}<>]|^:", text):
        raise ValueError(f"{quote(text)} is not a wildcard; write * or {{name}} in place of a whole segment")
    return unquote(text)  # Servers decode a path before the application sees it.


def _split(path: str) -> list[str]:
    """The root is one empty segment, so that `/*` matches it and `/{name}` does not."""
    return path.removeprefix("/").split("/", MAX_SEGMENTS)


@dataclass(slots=True)
class _Node:
    children: "dict[str | Wildcard, _Node]" = field(default_factory=dict)
    by_method: dict[str | None, str] = field(default_factory=dict)

    def pattern_for(self, method: str) -> str | None:
        own = self.by_method.get(method) or (self.by_method.get("GET") if method == "HEAD" else None)
        return own or self.by_method.get(None)


class RouteTable:
    """A tree of segments. A search visits each node at most once, whatever the path is."""

    def __init__(self) -> None:
        self._root = _Node()

    def add(self, text: str) -> None:
        (method, segments), node = parse_pattern(text), self._root
        for segment in segments:
            node = node.children.setdefault(segment, _Node())
        if (first := node.by_method.setdefault(method, text)) != text:
            raise ValueError(f"{quote(text)} matches the same requests as {quote(first)}; keep one")

    def match(self, method: str, path: str, prefix: str = "") -> str | None:
        """A pattern may be written with or without the `prefix` at which the application is mounted.

        Spellings that frameworks take for one path match alike, or they would be a way around a limit.
        Werkzeug drops extra slashes, and Starlette's patterns let a newline follow.
        """
        if not self._root.children:
            return None
        paths = [re.sub("//+", "/", f"/{each}").removesuffix("\n") for each in (path, f"{prefix}/{path}")]
        own, whole = (_search(self._root, method.upper(), _split(each), 0) for each in paths)
        return max(own, whole, key=_literals_in) if own and whole and own != whole else own or whole


def _literals_in(pattern: str) -> int:
    _, segments = parse_pattern(pattern)
    return sum(isinstance(segment, str) for segment in segments)


def _search(node: _Node, method: str, segments: list[str], depth: int) -> str | None:
    """From the left, a literal segment beats a wildcard for one segment, which beats one for the rest."""
    if depth == len(segments):
        return node.pattern_for(method)
    segment, children = segments[depth], node.children
    # A final slash leaves an empty segment: `/books/` is `/books` if that is a route, or else `/books/*`.
    for child in (children.get(segment), children.get(Wildcard.SEGMENT) if segment else node):
        if child and (found := _search(child, method, segments, depth + 1)):
            return found
    rest = children.get(Wildcard.REST)
    return rest.pattern_for(method) if rest else None
