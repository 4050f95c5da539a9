"""Reloads a policy file when its bytes change.

Polling the bytes sees every way of replacing a file, where a watch on it misses all but the first of a
Kubernetes ConfigMap's symlink swaps.
"""

import logging
import os
import weakref

from .._core.plans.registry import Registry
from .._policy.loader import load_text, read_file
from .._policy.problems import PolicyError
from .threads import Threads

POLL_SECONDS = 0.3

_log = logging.getLogger("resilience_grpc")


class Watcher:
    def __init__(
        self, path: str | os.PathLike[str], contents: bytes, registry: Registry, threads: Threads
    ) -> None:
        # Not resolved, because it is the links that change.
        self._path = os.path.abspath(path)
        self._registry = weakref.ref(registry)
        self._threads = threads
        # The file's bytes, or why there are none.
        self._handled: bytes | str = contents
        self._last_read: bytes | str = contents

    def start(self) -> None:
        self._threads.reloads.call_later(POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        registry = self._registry()
        if registry is None or self._threads.is_closed:
            return
        self.start()
        previous, self._last_read = self._last_read, self._read()
        # Half of a file that is still being written may well be a valid policy.
        if self._last_read == previous != self._handled:
            self._handled = previous
            self._apply(previous, registry)

    def _read(self) -> bytes | str:
        try:
            return read_file(self._path)
        except PolicyError as error:
            return str(error)

    def _apply(self, contents: bytes | str, registry: Registry) -> None:
        if isinstance(contents, bytes):
            try:
                registry.reload(load_text(contents, self._path))
            except PolicyError as error:
                contents = str(error)
            else:
                _log.info("Reloaded the policy from %r", self._path)
                return
        registry.reload_failed(contents)
        _log.error("The policy was not reloaded, and the last good one stays in use:\n%s", contents)
