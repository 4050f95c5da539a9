"""The process of one service.

It reads lines of JSON on stdin and answers each on stdout: first its settings, answered with its address,
then commands. It exits when stdin closes, so it cannot outlive its parent, however that ends.
"""

import asyncio
import contextlib
import json
import logging
import os
import sys

from ..services import SERVICES
from ..serving import aio, sync
from ..serving.service import Service
from ..serving.tracing import start_tracing, stop_tracing
from .faults import AioFaultInterceptor, FaultInterceptor, Faults
from .spans import RecentSpans
from .variant import Variant


def run(service: Service, policy: str | None, addresses: dict[str, str], quiet: bool) -> None:
    logging.basicConfig(format=f"{service.name}: %(message)s")
    if quiet:
        for name in ("resilience_grpc", "opentelemetry"):
            logging.getLogger(name).setLevel(logging.CRITICAL)

    variant, faults, spans = Variant(policy), Faults(), RecentSpans()
    tracing = start_tracing(service.name, variant.namespace)
    tracing.add_span_processor(spans)
    resilience = variant.load(tracing)

    async def run_aio() -> None:
        interceptors = [AioFaultInterceptor(faults)]
        async with aio.serve(service, addresses, resilience, tracing, interceptors) as address:
            await asyncio.to_thread(_answer_parent, address, faults, spans)

    if service.is_aio:
        asyncio.run(run_aio())
    else:
        with sync.serve(service, addresses, resilience, tracing, [FaultInterceptor(faults)]) as address:
            _answer_parent(address, faults, spans)
    stop_tracing(tracing)


def _answer_parent(address: str, faults: Faults, spans: RecentSpans) -> None:
    commands = {"set_fault": faults.set, "counts": faults.counts, "spans": spans.of_trace}
    with contextlib.suppress(BrokenPipeError):
        print(json.dumps(address), file=sys.__stdout__, flush=True)
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(commands[name](*arguments)), file=sys.__stdout__, flush=True)
    faults.set(is_down=False, delay=0)  # A delayed call would hold up the exit.


if __name__ == "__main__":
    # Whatever a service prints goes to stderr, where it cannot be taken for a reply.
    sys.stdout = sys.stderr
    if settings := sys.stdin.readline():
        run(SERVICES[sys.argv[1]], **json.loads(settings))
    os._exit(0)  # A normal exit would wait for any handler that is still stuck on a thread.
