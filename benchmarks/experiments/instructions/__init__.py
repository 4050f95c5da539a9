"""Instructions for a call, at the client, the server and a middle hop. It needs valgrind, and no quiet."""

import shutil
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

from ...harness.bench import Bench, Options
from ...harness.callgrind import CountedHost, counted_host
from ...harness.cells import Cell, part
from ...harness.paired import differences, estimate, interleave, ratios
from ...harness.runner import run_here
from ...harness.runtimes import RUNTIMES
from ...harness.server_cost import with_header
from ...harness.services import ManyPorts, Relay, Service
from ...peers import OURS, PYRESILIENCE
from ...peers.grpcio import BARE, CONTROL
from ...peers.ours import policy
from ...peers.peer import Call, Link, Peer
from .. import replica_cost

_CALLS = 100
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


def _client(bench: Bench, host: CountedHost) -> Variants:
    address = bench.host().start(Service())
    peers = [BARE, CONTROL, *bench.peers(lambda peer: peer in (OURS, PYRESILIENCE))]
    for peer in peers:
        host.perform(partial(_connect, bench.runtime.name, peer, address))
    return _callers(host, [peer.label for peer in peers])


def _server(bench: Bench, host: CountedHost) -> Variants:
    return _servers(bench, host, Service(bench.runtime.name), Service(bench.runtime.name, policy()))


def _hop(bench: Bench, host: CountedHost) -> Variants:
    relay = partial(Relay, bench.runtime.name, downstream=bench.host().start(Service()))
    return _servers(bench, host, relay(peer=BARE), relay(policy(), peer=OURS))


def _fleet(count: int, bench: Bench, host: CountedHost) -> Variants:
    addresses = bench.host().start(ManyPorts(ports=count)).split(",")
    return _callers(host, host.perform(partial(_connect_to_fleet, bench.runtime.name, addresses)))


@part(
    {"client": _client, "server": _server, "hop": _hop}
    | {f"{count}-replicas": partial(_fleet, count) for count in replica_cost.FLEETS},
    *("Variant", "Thousands", "Over bare"),
)
def call(cell: Cell) -> list[list[str]]:
    """Instructions for an empty call, in all threads of the process that the case names."""
    if shutil.which("valgrind") is None:
        return [["valgrind is not installed", "", ""]]

    async def measure(bench: Bench) -> dict[str, list[float]]:
        host = bench.cleanup.enter_context(counted_host())
        variants = cell.case(bench, host)

        async def count(label: str) -> float:
            host.take_count()
            await variants[label](_CALLS)
            return host.take_count() / _CALLS / 1000

        chosen = [label for label in variants if cell.has_controls or label != CONTROL.label]
        return await interleave({label: partial(count, label) for label in chosen}, 0, cell.length(7, 21))

    (label, bare), *others = run_here(measure, Options(), cell.runtime).items()
    return [[label, f"{median(bare):,.1f}", ""]] + [
        [label, f"{median(each):,.1f}", f"{estimate(ratios(differences(each, bare), bare)):+.1%}"]
        for label, each in others
    ]


PARTS = (call,)
