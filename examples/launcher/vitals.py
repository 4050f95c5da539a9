"""What a process is holding, for finding leaks."""

import asyncio
import gc
import mmap
import threading
from pathlib import Path
from typing import NamedTuple

from resilience_grpc import Resilience


class Vitals(NamedTuple):
    limits: int
    permits_out: dict[str, int]  # Held or waited for, by limit. A limit with none is left out.
    reloads: int
    failed_reloads: int
    threads: int
    tasks: int
    objects: int
    resident_kib: int


def read_vitals(resilience: Resilience) -> Vitals:
    snapshot = resilience.snapshot()
    limits = {f"{each.side} {each.limit.name}": each.limit for each in snapshot.methods if each.limit}
    if snapshot.load_shedding:
        limits["load shedding"] = snapshot.load_shedding
    resident_kib = read_resident_kib()
    objects = gc.get_objects()
    return Vitals(
        limits=len(limits),
        permits_out={name: out for name, limit in limits.items() if (out := limit.in_flight + limit.waiting)},
        reloads=snapshot.reloads,
        failed_reloads=snapshot.failed_reloads,
        threads=threading.active_count(),
        tasks=sum(type(each) is asyncio.Task and not each.done() for each in objects),
        objects=len(objects),
        resident_kib=resident_kib,
    )


def read_resident_kib() -> int:
    """Collects the garbage first."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE // 1024
