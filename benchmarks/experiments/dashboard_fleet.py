"""How often does the page show new figures from a fleet of real processes? The target is every second.

Workers are forked as a server would fork them, eight to a loopback address, and find their ports in a range.
"""

import argparse
import gc
import itertools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.synchronize import Semaphore

from resilience_grpc import Resilience
from tests.admin.browser import CHROMIUM, chromium
from tests.support.admin import free_ports

from ..harness.report import header, row
from .dashboard_delay import dashboard

WORKERS = 8
METHODS = 10
_LIFETIME = 300
_TIMES_OF_UPDATES = """(seconds) => new Promise((resolve) => {
  const times = [];
  new MutationObserver(() => times.push(performance.now() / 1000))
    .observe(document.querySelector("#summary button"), { attributeFilter: ["aria-pressed"] });
  setTimeout(() => resolve(times), 1000 * seconds);
})"""


def work(resilience: Resilience, address: str, name: str, ready: Semaphore) -> None:
    resilience.serve_admin(address, name=name)
    commands = [resilience.command(f"shop.Store{index}/Get")(lambda: None) for index in range(METHODS)]
    ready.release()
    for _ in range(_LIFETIME):
        for command in commands:
            command()
        time.sleep(1)


@contextmanager
def fleet(pods: int) -> Iterator[list[str]]:
    with free_ports(WORKERS) as (first, last):
        ranges = [f"127.0.0.{2 + pod}:{first}-{last}" for pod in range(pods)]
    resilience = Resilience.from_yaml("{version: 1, client: {defaults: {circuit_breaker: {}}}}")
    gc.freeze()  # Or each worker's first collection copies all that it inherited.
    context = multiprocessing.get_context("fork")
    ready = context.Semaphore(0)
    workers = [
        context.Process(target=work, args=(resilience, address, f"service-{pod % 5}", ready), daemon=True)
        for pod, address in enumerate(ranges)
        for _ in range(WORKERS)
    ]
    try:
        for worker in workers:
            worker.start()
        if not all(ready.acquire(timeout=60) for _ in workers):
            raise RuntimeError("a worker did not start")
        yield ranges
    finally:
        for worker in (each for each in workers if each.pid):
            worker.kill()
            worker.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=20, choices=range(1, 101), metavar="N")
    parser.add_argument("--seconds", type=int, default=20, choices=range(3, 121), metavar="N")
    arguments = parser.parse_args()
    if CHROMIUM is None:
        sys.exit("This needs chromium on PATH.")
    size = arguments.pods * WORKERS
    with fleet(arguments.pods) as ranges, dashboard(*ranges) as url, chromium() as browser:
        page = browser.new_page()
        page.goto(url)
        page.get_by_text(f"{size}/{size} processes live").wait_for(timeout=60_000)
        times = page.evaluate(_TIMES_OF_UPDATES, arguments.seconds)
        ages = [each["silent_for"] for each in page.request.get(f"{url}state").json()["processes"]]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    header("Processes", "Median between updates", "Longest", "Oldest snapshot at the end")
    row(size, f"{statistics.median(gaps):.2f} s", f"{max(gaps):.2f} s", f"{max(ages):.2f} s")


if __name__ == "__main__":
    main()
