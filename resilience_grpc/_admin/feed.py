"""The stream of snapshots, whose cost to the process does not depend on who is watching."""

import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import grpc

from .._core.plans.registry import Registry
from .._runtime import clock
from .._telemetry.snapshot import take_snapshot
from .encoding import encode_lists, encode_process
from .reading import Reading

MAX_WATCHERS = 8
SHORTEST_INTERVAL = 0.25
_DEFAULT_INTERVAL = 1.0
_LONGEST_INTERVAL = 60.0
# A snapshot is taken under the GIL, so a process with thousands of methods sends fewer.
_SHARE_OF_A_CORE = 0.1


class Feed:
    def __init__(self, registry: Registry, name: str) -> None:
        self._name = name
        self._registry = registry
        self._process_id = uuid.uuid4().hex
        self._places = threading.BoundedSemaphore(MAX_WATCHERS)
        self._lock = threading.Lock()
        self._latest: tuple[Reading, list[bytes]] | None = None
        self._due_at = -math.inf

    def watch(self, request: Any, context: grpc.ServicerContext) -> Iterator[bytes]:
        wanted = min(request.interval_ms / 1000 or _DEFAULT_INTERVAL, _LONGEST_INTERVAL)
        ended = threading.Event()
        if not context.add_callback(ended.set):
            return
        if not self._places.acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"it already has {MAX_WATCHERS} watchers")
        try:
            while not ended.is_set():
                reading, parts = self._recent()
                interval = max(wanted, reading.interval)
                yield from parts[:-1]
                # Messages that are joined are read as one, and each message costs both ends a wake-up.
                yield b"".join([*parts[-1:], encode_process(replace(reading, interval=interval))])
                ended.wait(interval)
        finally:
            self._places.release()

    def _recent(self) -> tuple[Reading, list[bytes]]:
        with self._lock:
            if self._latest is None or clock.now() >= self._due_at:
                reading, _ = self._latest = self._take()
                self._due_at = reading.started_at + reading.interval
            return self._latest

    def _take(self) -> tuple[Reading, list[bytes]]:
        started_at, cpu_before = clock.now(), time.thread_time()
        snapshot = take_snapshot(self._registry, started_at)
        finished_at = clock.now()
        parts = encode_lists(snapshot)
        reading = Reading(
            process_id=self._process_id,
            name=self._name,
            host=socket.gethostname(),
            pid=os.getpid(),
            started_at=started_at,
            finished_at=finished_at,
            interval=max(SHORTEST_INTERVAL, (time.thread_time() - cpu_before) / _SHARE_OF_A_CORE),
            snapshot=replace(snapshot, methods=(), replicas=()),  # Kept only in their encoded form.
        )
        return reading, parts
