"""Runs one side-by-side experiment."""

import asyncio
import multiprocessing
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from typing import TypeVar

from .bench import Bench, Options

_T = TypeVar("_T")


def run_here(measure: Callable[[Bench], Awaitable[_T]], options: Options, runtime: str) -> _T:
    async def main() -> _T:
        async with AsyncExitStack() as cleanup:
            return await measure(Bench(options, runtime, cleanup))

    return asyncio.run(main())


def _keep_to_one_core() -> None:
    """Waking a process on another core of a virtual machine costs more than a call, and varies as much."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def run_apart(
    measure: Callable[[Bench], Awaitable[_T]], options: Options, runtime: str, on_one_core: bool
) -> _T:
    """In a fresh process, where no thread or garbage of an earlier experiment can add to the figures."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), _keep_to_one_core if on_one_core else None
    ) as pool:
        return pool.submit(run_here, measure, options, runtime).result()
