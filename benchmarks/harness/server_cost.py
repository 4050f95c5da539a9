"""Compares the CPU of a server with the library against the same server without."""

from dataclasses import replace
from itertools import cycle
from statistics import median
from typing import Any

from ..peers.grpcio import BARE, CONTROL
from ..peers.peer import DEADLINE, Call
from .bench import Batch, Bench
from .paired import differences, estimate, ratios
from .report import header, row
from .services import Service
from .targets import Target, print_targets

_PLAIN, _WITH_HEADER = "resilience_grpc, called with no header", "resilience_grpc, called with the header"
_STANDARD_POOL = "resilience_grpc, with the standard pool in place of its own"


def with_header(call: Call) -> Call:
    """Sends what a service above would. The time that it states varies, as it does there."""
    values = (f"attempt=1,timeout_ms={int(DEADLINE * 1000) - spent}" for spent in range(100))
    headers = cycle([(("x-resilience", value),) for value in values])

    def send(request: bytes, timeout: float) -> Any:
        return call(request, timeout=timeout, metadata=next(headers))

    return send


async def compare_servers(bench: Bench, bare: Service, ours: Service, limit: float) -> None:
    """The bare server is sent no header, so the cost of carrying one counts against the library."""
    host = bench.host()

    def start(service: Service) -> Call:
        return bench.connect(BARE, host.start(service)).call

    calls = {
        BARE.label: start(bare),
        CONTROL.label: start(bare),
        "An interceptor that only wraps the handler": start(replace(bare, is_wrapped=True)),
        _PLAIN: start(ours),
        _WITH_HEADER: with_header(start(ours)),
    }
    if ours.runtime == "sync":
        calls[_STANDARD_POOL] = start(replace(ours, keeps_pool=True))
    batches = {label: Batch(call, cpu_clock=host.cpu_seconds) for label, call in calls.items()}
    cpu = {label: timing.cpu for label, timing in (await bench.time(batches)).items()}
    baseline = cpu.pop(BARE.label)

    header(f"Server, {len(baseline)} rounds", "CPU, us", "CPU added, us", "Share of bare")
    row(BARE.label, f"{median(baseline):.0f}", "", "")
    shares = {}
    for label, samples in cpu.items():
        added = differences(samples, baseline)
        shares[label] = estimate(ratios(added, baseline))
        row(label, f"{median(samples):.0f}", f"{estimate(added):+.1f}", f"{shares[label]:+.1%}")
    print_targets([Target(label, shares[label], "+.1%", limit) for label in (_PLAIN, _WITH_HEADER)])
