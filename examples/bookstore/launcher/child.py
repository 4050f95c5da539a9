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
from collections.abc import Callable

from ..services import SERVICES
from ..serving import aio, sync
from ..serving.service import Service
from ..serving.tracing import start_tracing, stop_tracing
from .faults import AioFaultInterceptor, Fault, FaultInterceptor, Faults
from .settings import Settings, silence_logs
from .spans import RecentSpans
from .variant import Variant
from .vitals import read_vitals
from .witness import AioWitness, Witness


def run(service: Service, settings: Settings) -> None:
    logging.basicConfig(format=f"{service.name}: %(message)s")
    if settings.quiet:
        silence_logs()

    variant, faults, spans = Variant(settings.policy), Faults(), RecentSpans()
    tracing = start_tracing(service.name, variant.namespace)
    resilience = variant.load(tracing)
    interceptors = [(AioFaultInterceptor if service.is_aio else FaultInterceptor)(faults)]
    if settings.witness is None:
        tracing.add_span_processor(spans)
    else:
        interceptors.append((AioWitness if service.is_aio else Witness)(settings.witness))

    arguments = service, settings.addresses, settings.database, resilience, tracing, interceptors
    commands = {
        "set_fault": lambda *fields: faults.set(Fault(*fields)),
        "counts": faults.counts,
        "spans": spans.of_trace,
        "serve_admin": lambda: resilience.serve_admin(name=service.name).address,
        "vitals": lambda: read_vitals(resilience),
    }

    async def run_aio() -> None:
        async with aio.serve(*arguments) as address:
            await asyncio.to_thread(_answer_parent, address, commands)

    if service.is_aio:
        asyncio.run(run_aio())
    else:
        with sync.serve(*arguments) as address:
            _answer_parent(address, commands)
    stop_tracing(tracing)


def _answer_parent(address: str, commands: dict[str, Callable[..., object]]) -> None:
    with contextlib.suppress(BrokenPipeError):
        print(json.dumps(address), file=sys.__stdout__, flush=True)
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(commands[name](*arguments)), file=sys.__stdout__, flush=True)
    commands["set_fault"]()  # A delayed call would hold up the exit.


if __name__ == "__main__":
    # Whatever a service prints goes to stderr, where it cannot be taken for a reply.
    sys.stdout = sys.stderr
    if settings := sys.stdin.readline():
        run(SERVICES[sys.argv[1]], Settings(*json.loads(settings)))
    os._exit(0)  # A normal exit would wait for any handler that is still stuck on a thread.
