"""How long after a breaker opens does its card say so, in headless Chromium? The target is 2 s."""

import logging
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection

import grpc

from resilience_grpc import Resilience
from tests.admin.browser import CHROMIUM, chromium

from ..harness.processes import METHOD, listen, server_process
from ..harness.report import header, row

TRIPS = 20
POLICY = "{version: 1, client: {defaults: {circuit_breaker: {consecutive_failures: 1, open_for: 1h}}}}"


def serve(parent: Connection) -> None:
    def work(request: bytes, context: grpc.ServicerContext) -> bytes:
        if request == b"fail":
            context.abort(grpc.StatusCode.UNAVAILABLE, "down")
        return b""

    server = grpc.server(ThreadPoolExecutor(2))
    listen(server, grpc.unary_unary_rpc_method_handler(work), parent)
    server.start()
    server.wait_for_termination()


@contextmanager
def dashboard(*addresses: str) -> Iterator[str]:
    command = [sys.executable, "-m", "resilience_grpc", "dashboard", *addresses, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def delays(backend: str, circuits: int) -> Iterator[float]:
    chance = random.Random(1)
    with (
        Resilience.from_yaml(POLICY) as resilience,
        grpc.insecure_channel(backend) as channel,
        dashboard(resilience.serve_admin().address) as url,
        chromium() as browser,
    ):
        methods = [
            resilience.intercept_channel(channel, f"shard-{index}").unary_unary(METHOD)
            for index in range(circuits)
        ]
        for method in methods:
            method(b"")
        page = browser.new_page()
        page.goto(url)
        page.locator(".card").nth(circuits - 1).wait_for()
        for tripped, method in enumerate(methods[:TRIPS]):
            time.sleep(chance.random())  # Or every trip would fall at the same point of the update cycle.
            started_at = time.monotonic()
            method.future(b"fail").exception()
            # Playwright's own waiting backs off to half a second, which would be counted.
            while page.locator('.card[data-condition="open"]').count() <= tripped:
                if time.monotonic() - started_at > 30:
                    raise TimeoutError("the card never turned to open")
                time.sleep(0.02)
            yield time.monotonic() - started_at


def main() -> None:
    if CHROMIUM is None:
        sys.exit("This needs chromium on PATH.")
    logging.getLogger("resilience_grpc").setLevel(logging.ERROR)
    header("Circuits", "Trips", "Median", "Longest")
    with server_process(serve) as (backend, _):
        for circuits in (TRIPS, 100):
            seconds = list(delays(backend, circuits))
            row(circuits, len(seconds), f"{statistics.median(seconds):.2f} s", f"{max(seconds):.2f} s")


if __name__ == "__main__":
    main()
