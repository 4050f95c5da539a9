"""Instructions for a call, at the client, the server and a middle hop. It needs valgrind, and no quiet."""

import shutil
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

from ..harness.bench import Bench
from ..harness.callgrind import CountedHost, counted_host
from ..harness.paired import differences, estimate, interleave, ratios
from ..harness.report import header, row, title
from ..harness.runtimes import RUNTIMES
from ..harness.server_cost import with_header
from ..harness.services import ManyPorts, Relay, Service
from ..peers import OURS, PYRESILIENCE
from ..peers.grpcio import BARE, CONTROL
from ..peers.ours import policy
from ..peers.peer import Call, Link, Peer
from . import replica_cost

_CALLS, _ROUNDS = 100, 7
_WITH_HEADER = f"{OURS.label}, called with the header"

Variants = Mapping[str, Callable[[int], Awaitable[object]]]  # Each makes so many calls. The first is bare.

_repeaters: dict[str, Callable[[int], Awaitable[object]]] = {}  # In the counted process.


async def _connect(runtime: str, peer: Peer, address: str, cleanup: AsyncExitStack) -> None:
    caller = RUNTIMES[runtime](cleanup)
    _repeaters[peer.label] = partial(
        caller.repeat, peer.connect(Link(runtime, partial(caller.channel, address)))
    )


async def _connect_to_fleet(runtime: str, addresses: list[str], cleanup: AsyncExitStack) -> list[str]:
    caller = RUNTIMES[runtime](cleanup)
    calls = replica_cost.clients(caller, addresses)
    for label, call in calls.items():
        await caller.repeat(call, 3 * len(addresses))  # A connection's first call costs more.
        _repeaters[label] = partial(caller.repeat, call)
    return list(calls)


async def _repeat(label: str, times: int, cleanup: AsyncExitStack) -> None:
    await _repeaters[label](times)


def _callers(host: CountedHost, labels: list[str]) -> Variants:
    async def repeat(label: str, times: int) -> None:
        host.perform(partial(_repeat, label, times))

    return {label: partial(repeat, label) for label in labels}


def _servers(bench: Bench, host: CountedHost, bare: Service, ours: Service) -> Variants:
    def start(service: Service) -> Call:
        return bench.connect(BARE, host.start(service)).call

    calls = {
        BARE.label: start(bare),
        CONTROL.label: start(bare),
        OURS.label: start(ours),
        _WITH_HEADER: with_header(start(ours)),
    }
    return {label: partial(bench.runtime.repeat, call) for label, call in calls.items()}


async def _compare(bench: Bench, host: CountedHost, place: str, variants: Variants) -> None:
    calls, rounds = (10, 1) if bench.options.quick else (_CALLS, _ROUNDS)

    async def count(label: str) -> float:
        host.take_count()
        await variants[label](calls)
        return host.take_count() / calls / 1000

    counts = await interleave({label: partial(count, label) for label in variants}, 0, rounds)
    bare = next(iter(counts.values()))
    for label, samples in counts.items():
        share = "" if samples is bare else f"{estimate(ratios(differences(samples, bare), bare)):+.1%}"
        row(place, label, f"{median(samples):,.1f}", share)


async def measure(bench: Bench) -> None:
    runtime = bench.runtime.name
    title(f"Instructions, {runtime}", "Thousands for an empty call, in all threads of one process.")
    if shutil.which("valgrind") is None:
        print("\nvalgrind is not installed.")
        return
    header("Counted at", "Variant", "Thousands", "Over bare")
    addresses = bench.host().start(ManyPorts(ports=max(replica_cost.FLEETS))).split(",")
    host, leaf = bench.cleanup.enter_context(counted_host()), addresses[0]
    compare = partial(_compare, bench, host)

    peers = [BARE, CONTROL, *bench.peers(lambda peer: peer in (OURS, PYRESILIENCE))]
    for peer in peers:
        host.perform(partial(_connect, runtime, peer, leaf))
    await compare("Client", _callers(host, [peer.label for peer in peers]))
    await compare("Server", _servers(bench, host, Service(runtime), Service(runtime, policy())))
    relays = Relay(runtime, peer=BARE, downstream=leaf), Relay(runtime, policy(), peer=OURS, downstream=leaf)
    await compare("Middle hop", _servers(bench, host, *relays))
    # These come last, because their idle connections may cost something meanwhile.
    for count in replica_cost.FLEETS:
        labels = host.perform(partial(_connect_to_fleet, runtime, addresses[:count]))
        await compare(f"Client of {count} replicas", _callers(host, labels))
