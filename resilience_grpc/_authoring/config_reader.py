"""A service config's JSON, read field by field with the policy's own parsers.

Keys match as proto JSON has them or in any other case, and null is the same as absent.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from .._policy.problems import MAX_PROBLEMS, START_OF_FILE, ConfigError, Place, Problems, nearest, quote
from .._policy.yaml_reader import MAX_BYTES

_T = TypeVar("_T")

_MAX_NAME_CHARACTERS = 300
_ATTRIBUTE = re.compile(r"\A\s*grpc_config\s*=", re.IGNORECASE)
# A zone file and `dig` show a TXT record as quoted strings of up to 255 bytes, after its name and type.
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_QUOTED_RECORD = re.compile(rf'^[^"\n;{{]*+((?="grpc_config=)(?:{_STRING}\s*+)++)', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:([0-9]{3})|(.))")  # RFC 1035, section 5.1.


class _Object(dict[str, Any]):
    """Keeps repeated keys, of which `json` would silently keep the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


class Remarks:
    def __init__(self, file: str) -> None:
        self._file = file
        self._mistakes: list[str] = []
        self.not_understood: list[tuple[str, str]] = []
        self.notes: list[tuple[str, str]] = []  # Where, and what does not carry over as written.

    def mistake(self, path: str, message: str) -> None:
        self._mistakes.append(f"{self._file}: {path or 'top level'}: {message}")
        if len(self._mistakes) >= MAX_PROBLEMS:
            self.raise_if_mistaken()

    def note(self, path: str, message: str) -> None:
        if len(self.notes) >= MAX_PROBLEMS:
            raise self.fatal(path, f"more than the limit of {MAX_PROBLEMS:,} things do not carry over")
        self.notes.append((path, message))

    def fatal(self, path: str, message: str) -> ConfigError:
        self.mistake(path, message)
        return self._error()

    def raise_if_mistaken(self) -> None:
        if self._mistakes:
            raise self._error()

    def _error(self) -> ConfigError:
        return ConfigError("\n".join(dict.fromkeys(self._mistakes)))


def read_json(data: bytes, file: str) -> Any:
    """The JSON that is the file, or the value of its DNS record. Numbers stay text, as in a policy."""
    problems = Problems(file)
    if len(data) > MAX_BYTES:
        raise problems.fatal(START_OF_FILE, f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return _json_or_record(data, problems)
    except json.JSONDecodeError as error:
        raise problems.fatal(Place(error.lineno, error.colno), _syntax_error(error)) from None
    except UnicodeDecodeError as error:
        place = Place(data.count(b"\n", 0, error.start) + 1, 1)
        raise problems.fatal(place, f"unreadable text ({error.reason}); save the file as UTF-8") from None
    except RecursionError:
        raise problems.fatal(START_OF_FILE, "nested too deeply to be a service config") from None


def _parse(source: str | bytes) -> Any:
    return json.loads(source, object_pairs_hook=_Object, parse_int=str, parse_float=str, parse_constant=str)


def _json_or_record(data: bytes, problems: Problems) -> Any:
    try:
        written = _parse(data)
    except json.JSONDecodeError as error:
        if _ATTRIBUTE.match(error.doc):
            return _record_value(error.doc)
        records = list(_QUOTED_RECORD.finditer(error.doc))
        if not records:
            raise
        place = Place(error.doc.count("\n", 0, records[-1].start()) + 1, 1)
        if len(records) > 1:
            raise problems.fatal(place, "there is more than one grpc_config record; keep one") from None
        written = "".join(_unquote(string) for string in re.findall(_STRING, records[0][1]))
    else:
        place = START_OF_FILE
        if not (isinstance(written, str) and _ATTRIBUTE.match(written)):  # One quoted string is also JSON.
            return written
    try:
        return _record_value(written)
    except json.JSONDecodeError as error:  # Its position is within the record, not the file.
        raise problems.fatal(place, f"in the grpc_config record: {_syntax_error(error)}") from None


def _record_value(record: str) -> Any:
    # Blanked instead of cut, so that a syntax error keeps its line and column.
    return _parse(_ATTRIBUTE.sub(lambda name: re.sub(r"[^\n]", " ", name[0]), record))


def _unquote(string: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[2] or chr(int(escape[1])), string[1:-1])


def _syntax_error(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "the file is empty; the shortest service config is {}"
    if rest.startswith(("//", "/*", "#")):
        return "invalid JSON: comments are not allowed"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "invalid JSON: a comma before the closing bracket"
    found = quote(rest.splitlines()[0][:20]) if rest.strip() else "the end of the file"
    return f"invalid JSON: {error.msg.removesuffix(' at')} at {found}"


def _canonical(key: str) -> str:
    return key.strip().lower().replace("_", "").replace("-", "")


def as_name(written: object) -> str:
    if not isinstance(written, str) or len(written) > _MAX_NAME_CHARACTERS:
        raise ValueError(f"expected a name of up to {_MAX_NAME_CHARACTERS} characters, not {quote(written)}")
    return written


def has_key(written: Any, key: str) -> bool:
    return isinstance(written, dict) and _canonical(key) in map(_canonical, written)


class Fields:
    """One JSON object."""

    def __init__(self, written: Any, path: str, known: Collection[str], remarks: Remarks) -> None:
        self.path, self._remarks = path, remarks
        self._values: dict[str, Any] = {}
        self.has_unknown_keys = False
        if not isinstance(written, _Object):
            remarks.mistake(path, f"expected an object, not {quote(written)}")
            return
        by_canonical = {_canonical(key): key for key in known}
        for spelling, value in written.pairs:
            key = by_canonical.get(_canonical(spelling))
            if key is None:
                self.has_unknown_keys = True
                meant = nearest(spelling, known)
                self.not_understood(
                    f"{quote(spelling)} is unknown and left out" + (f" (is it {meant}?)." if meant else ".")
                )
            elif key in self._values and self._values[key] != value:
                self.mistake(f"{key} is given twice, with different values")
            elif value is not None:
                self._values[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def note(self, message: str) -> None:
        self._remarks.note(self.path, message)

    def not_understood(self, message: str) -> None:
        """A note, which becomes a mistake if nothing else in the file carries over."""
        self.note(message)
        self._remarks.not_understood.append((self.path, message))

    def mistake(self, message: str) -> None:
        self._remarks.mistake(self.path, message)

    def value(self, key: str, parse: Callable[[Any], _T]) -> _T | None:
        return self._parsed(self._values[key], self._path_of(key), parse) if key in self else None

    def values(self, key: str, parse: Callable[[Any], _T]) -> list[_T]:
        parsed = (self._parsed(item, path, parse) for item, path in self._items(key))
        return [item for item in parsed if item is not None]

    def section(self, key: str, known: Collection[str]) -> "Fields | None":
        return Fields(self._values[key], self._path_of(key), known, self._remarks) if key in self else None

    def sections(self, key: str, known: Collection[str]) -> Iterator["Fields"]:
        return (Fields(item, path, known, self._remarks) for item, path in self._items(key))

    def _items(self, key: str) -> Iterator[tuple[Any, str]]:
        written = self._values.get(key, [])
        for index, item in enumerate(written if isinstance(written, list) else [written]):
            yield item, f"{self._path_of(key)}[{index}]"

    def _path_of(self, key: str) -> str:
        return f"{self.path}.{key}".removeprefix(".")

    def _parsed(self, written: Any, path: str, parse: Callable[[Any], _T]) -> _T | None:
        try:
            return parse(json.dumps(written) if isinstance(written, bool) else written)
        except ValueError as error:
            self._remarks.mistake(path, str(error))
            return None
