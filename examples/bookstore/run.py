"""Runs every service of the bookstore in one process, and prints their addresses, until Ctrl-C."""

import argparse
import asyncio
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from resilience_grpc import PolicyError, Resilience

from .services import FRONT_DOOR, SERVICES
from .serving import aio, sync, web
from .serving.tracing import start_tracing, stop_tracing

POLICY = Path(__file__).resolve().parents[__spec__.name.count(".")] / "policies" / "bookstore.yaml"


async def run_store(policy: str) -> None:
    async with AsyncExitStack() as stack:
        data = stack.enter_context(tempfile.TemporaryDirectory(prefix="bookstore-"))

        def equip(name: str) -> tuple:
            """What a service would make for itself, in a process of its own."""
            tracing = start_tracing(name, "bookstore")
            stack.callback(stop_tracing, tracing)
            resilience = Resilience.from_file(policy, watch=True, tracer_provider=tracing)
            return stack.enter_context(resilience), tracing

        addresses: dict[str, list[str]] = {name: [] for name in SERVICES}
        for service in SERVICES.values():
            for name in service.process_names:
                arguments = service, addresses, f"{data}/{service.name}.sqlite", *equip(service.name)
                if service.is_aio:
                    running = await stack.enter_async_context(aio.serve(*arguments))
                else:
                    running = stack.enter_context(sync.serve(*arguments))
                addresses[service.name].append(running.address)
                print(f"{name:<16} {running.address}")

        front_door = await stack.enter_async_context(web.serve(addresses["storefront"], *equip(FRONT_DOOR)))
        print(f"{FRONT_DOOR:<16} {front_door.address}")
        print("The store is open. Ctrl-C closes it.", flush=True)
        await front_door.wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.bookstore.run", description=__doc__)
    parser.add_argument("--policy", default=str(POLICY), help="default: policies/bookstore.yaml")
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(run_store(parser.parse_args().policy))
    except PolicyError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
