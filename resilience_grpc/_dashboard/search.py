"""The filter. A circuit must match every word."""

import re
from collections.abc import Callable, Iterable

from .circuits import Circuit

_FIELDS: dict[str, Callable[[Circuit], Iterable[str]]] = {
    "is": lambda circuit: (circuit.condition.word, circuit.condition.group),
    "side": lambda circuit: (circuit.key.side,),
    "method": lambda circuit: (circuit.key.method, circuit.key.method.rpartition("/")[2]),
    "target": lambda circuit: (circuit.key.target or "",),
    "service": lambda circuit: (*circuit.by_service, *circuit.callees),
}
_WORD = re.compile(rf'(?:({"|".join(_FIELDS)}):)?(?:"([^"]*)"?|(\S+))')


def matcher(search: str) -> Callable[[Circuit], bool]:
    # gRPC writes a slash before a method's name.
    words = [
        (field, (quoted or bare).removeprefix("/"))
        for field, quoted, bare in _WORD.findall(search.casefold())
    ]
    return lambda circuit: all(_matches(circuit, *word) for word in words)


def _matches(circuit: Circuit, field: str, word: str) -> bool:
    if not field and word in ("client", "server"):
        field = "side"
    if field:
        return any(word == text.casefold().removeprefix("/") for text in _FIELDS[field](circuit))
    return any(
        word in text.casefold() for name in ("method", "target", "service") for text in _FIELDS[name](circuit)
    )
