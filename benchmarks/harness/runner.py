"""Runs one side-by-side experiment."""

import asyncio
import multiprocessing
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack

from .bench import Bench, Options

Measure = Callable[[Bench], Awaitable[None]]


def run_here(measure: Measure, options: Options, runtime: str) -> None:
    async def main() -> None:
        async with AsyncExitStack() as cleanup:
            await measure(Bench(options, runtime, cleanup))

    asyncio.run(main())


def run_apart(measure: Measure, options: Options, runtime: str) -> None:
    """In a fresh process, where no thread or garbage of an earlier experiment can add to the figures."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(run_here, measure, options, runtime).result()
