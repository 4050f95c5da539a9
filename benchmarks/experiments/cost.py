"""Client CPU and latency of a healthy call."""

from collections.abc import Mapping
from statistics import median

from ..harness.bench import Bench, Timings
from ..harness.paired import differences, estimate
from ..harness.report import header, row, title
from ..harness.services import Service
from ..harness.targets import Target, print_targets
from ..peers import OURS, OURS_WITH_SDK, PUSHBACK, PYRESILIENCE
from ..peers.grpcio import BARE, CONTROL
from ..peers.peer import Peer

_SHARE_OF_PEER = 0.8


def differs_at_the_client(peer: Peer) -> bool:
    return peer is not PUSHBACK


async def measure(bench: Bench) -> None:
    address = bench.host().start(Service())
    peers = [BARE, CONTROL, *bench.peers(differs_at_the_client)]
    timings = await bench.time({peer: bench.connect(peer, address).batch() for peer in peers})
    bare = timings[BARE]

    title(
        f"Cost of a healthy call, {bench.runtime.name}",
        f"Microseconds a call on loopback, {len(bare.cpu)} rounds. CPU is the client's, with any sidecar's.",
    )
    header("Client", "CPU", "CPU added", "Latency", "Latency added", "Lacks")
    for peer, timing in timings.items():
        cells = []
        for samples, baseline in zip(timing, bare, strict=True):
            added = "" if peer is BARE else f"{estimate(differences(samples, baseline)):+.1f}"
            cells += [f"{median(samples):.0f}", added]
        row(peer.label, *cells, peer.lacks)
    bench.print_absent(differs_at_the_client, columns=6)
    print_targets(cpu_targets(timings))


def cpu_targets(timings: Mapping[Peer, Timings]) -> list[Target]:
    if OURS not in timings:
        return []
    ours, limits = timings[OURS].cpu, []
    if PYRESILIENCE in timings:
        theirs = timings[PYRESILIENCE].cpu
        pairs = zip(theirs, timings[BARE].cpu, strict=True)
        allowed = [bare + _SHARE_OF_PEER * (peer - bare) for peer, bare in pairs]
        limits.append((f"CPU beyond {_SHARE_OF_PEER} times what pyresilience adds, us", ours, allowed))
    if OURS_WITH_SDK in timings:
        limits.append(("CPU that the SDK adds to a healthy call, us", timings[OURS_WITH_SDK].cpu, ours))
    return [Target(subject, estimate(differences(cpu, limit)), "+.1f", 0) for subject, cpu, limit in limits]
