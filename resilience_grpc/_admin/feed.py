"""The stream of snapshots, whose cost to the process does not depend on who is watching."""

import os
import socket
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any

import grpc

from .._core.plans.registry import Registry
from .._mechanisms.statistics import WINDOW_SECONDS
from .._runtime import clock
from .._telemetry.listeners import Announcer
from .._telemetry.snapshot import take_snapshot
from .codec import encode_lists, encode_process
from .reading import ProcessEvent, Reading

MAX_WATCHERS = 8
SHORTEST_INTERVAL = 0.25
_DEFAULT_INTERVAL = 1.0
_LONGEST_INTERVAL = 60.0
# A snapshot is taken under the GIL, so a process with thousands of methods sends fewer.
_SHARE_OF_A_CORE = 0.1
_SAMPLES = 25  # Ten seconds, at a dashboard's pace.
_LONGEST_NAME = 200


class Feed:
    def __init__(self, registry: Registry, announcer: Announcer, name: str | None) -> None:
        self._registry, self._announcer, self._name = registry, announcer, _service_name(name)
        self._cpu_times = deque([(clock.now(), time.process_time())], _SAMPLES)
        self._delays = deque([0.0], _SAMPLES)
        self._process_id = uuid.uuid4().hex
        self._places = threading.BoundedSemaphore(MAX_WATCHERS)
        self._lock = threading.Lock()
        self._latest: tuple[Reading, list[bytes]] | None = None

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
                # A thread wakes late if it must wait for a core, for its container's quota or for the GIL.
                due = clock.now() + interval
                if not ended.wait(interval):
                    self._delays.append(max(0.0, clock.now() - due))
        finally:
            self._places.release()

    def _recent(self) -> tuple[Reading, list[bytes]]:
        with self._lock:
            if self._latest is None or clock.now() >= self._latest[0].started_at + self._latest[0].interval:
                self._latest = self._take()
            return self._latest

    def _take(self) -> tuple[Reading, list[bytes]]:
        started_at, cpu_before = clock.now(), time.thread_time()
        snapshot = take_snapshot(self._registry, started_at)
        finished_at = clock.now()
        parts = encode_lists(snapshot)
        since, cpu_then = self._cpu_times[0]
        self._cpu_times.append((finished_at, cpu_now := time.process_time()))
        reading = Reading(
            process_id=self._process_id,
            name=self._name,
            host=socket.gethostname(),
            pid=os.getpid(),
            started_at=started_at,
            finished_at=finished_at,
            interval=max(SHORTEST_INTERVAL, (time.thread_time() - cpu_before) / _SHARE_OF_A_CORE),
            snapshot=replace(snapshot, methods=(), replicas=()),  # Kept only in their encoded form.
            cpu_cores=(cpu_now - cpu_then) / max(finished_at - since, 1),
            scheduling_delay=fmean(self._delays.copy()),
            events=tuple(
                ProcessEvent(
                    at, type(event).__name__, {key: str(it) for key, it in asdict(event).items() if it}
                )
                for at, event in self._announcer.recent.copy()
                if started_at - at < WINDOW_SECONDS
            ),
        )
        return reading, parts


def _service_name(name: str | None) -> str:
    if name is None:
        return os.environ.get("OTEL_SERVICE_NAME", "").strip()[:_LONGEST_NAME]
    if not (isinstance(name, str) and 0 < len(name.strip()) <= _LONGEST_NAME):
        raise ValueError(f"expected a name of 1 to {_LONGEST_NAME} characters, not {name!r:.80}")
    return name.strip()
