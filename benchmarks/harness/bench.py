"""What an experiment is given: the options of the run, and the means to start and time things."""

import time
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from ..peers import PEERS
from ..peers.peer import Call, Link, Peer, Sidecar
from .host import Host, host_process
from .paired import interleave
from .report import row
from .runtimes import RUNTIMES, Errors

_Key = TypeVar("_Key", bound=Hashable)
_Sample = TypeVar("_Sample")

_WARM_UP_CALLS = 5


@dataclass(frozen=True)
class Options:
    seconds: float = 12  # Of rounds, for a table of ordinary size.
    quick: bool = False
    variants: tuple[str, ...] = tuple(PEERS)


@dataclass(frozen=True)
class Batch:
    """Calls made one after another, and timed as a whole."""

    call: Call
    size: int = 50
    cpu_clock: Callable[[], float] = time.process_time
    tolerated: Errors = ()


class Client(NamedTuple):
    call: Call
    sidecar: Sidecar | None = None

    def cpu_seconds(self) -> float:
        return time.process_time() + (self.sidecar.cpu_seconds() if self.sidecar else 0)

    def batch(self, tolerated: Errors = ()) -> Batch:
        return Batch(self.call, cpu_clock=self.cpu_seconds, tolerated=tolerated)


class Timings(NamedTuple):
    """Microseconds a call, in each round."""

    cpu: Sequence[float]
    latency: Sequence[float]


class Bench:
    def __init__(self, options: Options, runtime: str, cleanup: AsyncExitStack) -> None:
        self.options = options
        self.runtime = RUNTIMES[runtime](cleanup)
        self.cleanup = cleanup

    def host(self) -> Host:
        return self.cleanup.enter_context(host_process())

    def peers(self, among: Callable[[Peer], bool]) -> list[Peer]:
        """The chosen ones that can run here."""
        return [peer for peer in self._chosen(among) if not peer.obstacle(self.runtime.name)]

    def print_absent(self, among: Callable[[Peer], bool], columns: int) -> None:
        for peer in self._chosen(among):
            if obstacle := peer.obstacle(self.runtime.name):
                row(peer.label, obstacle, *[""] * (columns - 2))

    def route(self, peer: Peer, address: str, guarded: bool = True) -> tuple[str, Sidecar | None]:
        """Where `peer` must dial to reach `address`."""
        if peer.sidecar is None:
            return address, None
        sidecar = self.cleanup.enter_context(peer.sidecar(address, guarded))
        return sidecar.address, sidecar

    def connect(self, peer: Peer, address: str, guarded: bool = True) -> Client:
        address, sidecar = self.route(peer, address, guarded)
        link = Link(self.runtime.name, partial(self.runtime.channel, address), guarded)
        return Client(peer.connect(link), sidecar)

    async def rounds(
        self, variants: Mapping[_Key, Callable[[], Awaitable[_Sample]]], effort: float = 1
    ) -> dict[_Key, list[_Sample]]:
        if self.options.quick:
            return await interleave(variants, 0, min_rounds=2)
        return await interleave(variants, effort * self.options.seconds, min_rounds=6)

    async def time(self, batches: Mapping[_Key, Batch], effort: float = 1) -> dict[_Key, Timings]:
        variants = {key: partial(self._time_once, batch) for key, batch in batches.items()}
        samples = await self.rounds(variants, effort)
        return {key: Timings(*zip(*pairs, strict=True)) for key, pairs in samples.items()}

    async def _time_once(self, batch: Batch) -> tuple[float, float]:
        # The variant before this one has had the processor's caches.
        await self.runtime.repeat(batch.call, _WARM_UP_CALLS, batch.tolerated)
        cpu, start = batch.cpu_clock(), time.perf_counter()
        await self.runtime.repeat(batch.call, batch.size, batch.tolerated)
        elapsed, cpu = time.perf_counter() - start, batch.cpu_clock() - cpu
        return cpu * 1e6 / batch.size, elapsed * 1e6 / batch.size

    def _chosen(self, among: Callable[[Peer], bool]) -> list[Peer]:
        return [peer for name, peer in PEERS.items() if name in self.options.variants and among(peer)]
