"""A program that treats its calls roughly: signals interrupt them, and event loops close beneath them.

It has a process of its own, since signals reach only a main thread, and grpcio keeps the calls of a closed
loop for ever. It prints a `Report` as JSON.
"""

import asyncio
import contextlib
import faulthandler
import json
import os
import random
import signal
import subprocess
import sys
import time
from typing import NamedTuple

import grpc

from resilience_grpc import Resilience

from ..bookstore.serving.service import CHANNEL_OPTIONS
from ..bookstore.stubs.bookstore_pb2 import BookRequest
from ..bookstore.stubs.bookstore_pb2_grpc import InventoryStub
from ..launcher.settings import silence_logs
from ..launcher.variant import ROOT
from ..launcher.vitals import read_vitals

_POLICY = """
version: 1
client:
  defaults:
    timeout: 1s
    read_only: true
    retry: {backoff: {initial: 1ms}}
    concurrency: {limit: 2, max_wait: 1s}
"""
_EMMA = BookRequest(book_id="emma")
_SIGNALS, _LOOPS, _CALLS_A_LOOP = 30, 5, 4
_LONGEST_DELAY = 0.005  # Before a signal, or the end of a loop.
_SETTLING_SECONDS = 3.0
_LONGEST_RUN = 60.0


class Report(NamedTuple):
    interrupted: int = 0
    orphaned: int = 0  # Calls that were under way when their loop closed.
    permits_out: int = 0
    failure: str = ""

    def plus(self, later: "Report") -> "Report":
        return Report(
            self.interrupted + later.interrupted,
            self.orphaned + later.orphaned,
            self.permits_out + later.permits_out,
            self.failure or later.failure,
        )


class _Interrupt(BaseException):
    pass


def run_script(addresses: list[str], seed: int) -> Report:
    command = [sys.executable, "-m", __name__, str(seed), *addresses]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        return Report(failure=f"it exited with {done.returncode}: {done.stderr[-4000:]}")
    return Report(*json.loads(done.stdout))


def _interrupt(*_: object) -> None:
    raise _Interrupt


def _interrupt_calls(resilience: Resilience, addresses: list[str], chance: random.Random) -> int:
    interrupted = 0
    signal.signal(signal.SIGALRM, _interrupt)
    with resilience.channel(addresses, options=CHANNEL_OPTIONS) as channel:
        inventory = InventoryStub(channel)
        for _ in range(_SIGNALS):
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(0, _LONGEST_DELAY))
                with contextlib.suppress(grpc.RpcError):
                    inventory.GetStock(_EMMA)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except _Interrupt:
                interrupted += 1
    return interrupted


def _close_a_loop(resilience: Resilience, addresses: list[str], chance: random.Random) -> int:
    async def start_calls() -> int:
        inventory = InventoryStub(resilience.aio_channel(addresses, options=CHANNEL_OPTIONS))
        calls = [inventory.GetStock(_EMMA) for _ in range(_CALLS_A_LOOP)]
        await asyncio.sleep(chance.uniform(0, _LONGEST_DELAY))
        return sum(not call.done() for call in calls)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(start_calls())


def _main(seed: str, *addresses: str) -> Report:
    silence_logs()
    arguments = (resilience := Resilience.from_yaml(_POLICY)), list(addresses), random.Random(seed)
    interrupted = _interrupt_calls(*arguments)
    orphaned = sum(_close_a_loop(*arguments) for _ in range(_LOOPS))
    give_up_at = time.monotonic() + _SETTLING_SECONDS
    while (out := read_vitals(resilience).permits_out) and time.monotonic() < give_up_at:
        time.sleep(0.1)
    return Report(interrupted, orphaned, sum(out.values()))


if __name__ == "__main__":
    faulthandler.dump_traceback_later(_LONGEST_RUN, exit=True)  # So that a hang shows where it is.
    print(json.dumps(_main(*sys.argv[1:])), flush=True)
    os._exit(0)  # grpcio may wait at exit for the calls of the closed loops.
