"""Client CPU over a channel that does nothing: steady enough to tune by, but lower than on a network."""

from ..harness.bench import Batch, Bench
from ..harness.null_channel import NULL_CHANNELS
from ..harness.paired import differences, estimate
from ..harness.report import header, row, title
from ..harness.targets import print_targets
from ..peers.grpcio import BARE, CONTROL
from ..peers.peer import Link, Peer
from .cost import cpu_targets


def _fits(peer: Peer) -> bool:
    return peer.wraps_any_channel


async def measure(bench: Bench) -> None:
    link = Link(bench.runtime.name, NULL_CHANNELS[bench.runtime.name])
    batches = {peer: Batch(peer.connect(link), size=200) for peer in (BARE, CONTROL, *bench.peers(_fits))}
    timings = await bench.time(batches, effort=0.25)
    bare = timings[BARE].cpu

    title(
        f"Overhead over a no-op channel (no network), {bench.runtime.name}",
        f"Microseconds a call, {len(bare)} rounds. The caches stay hot, so a real call pays more: "
        "`cost` has the figures to quote.",
    )
    header("Client", "CPU added")
    for peer, timing in timings.items():
        if peer is not BARE:
            row(peer.label, f"{estimate(differences(timing.cpu, bare)):+.2f}")
    bench.print_absent(_fits, columns=2)
    print_targets([each._replace(subject=f"No-op channel: {each.subject}") for each in cpu_targets(timings)])
