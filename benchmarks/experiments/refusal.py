"""A call refused by an open breaker, against a real one."""

from statistics import median

from ..harness.bench import Bench
from ..harness.paired import estimate, ratios
from ..harness.report import header, row, title
from ..harness.services import Failing, Service, take_failures
from ..harness.targets import Target, print_targets
from ..peers import OURS, OURS_WITH_SDK
from ..peers.grpcio import BARE
from ..peers.peer import BREAKER_CALLS, Peer

_REFUSALS = (Exception,)  # Each peer has its own.


def _has_breaker(peer: Peer) -> bool:
    return peer.has_breaker


async def measure(bench: Bench) -> None:
    host = bench.host()
    batches = {BARE: bench.connect(BARE, host.start(Service())).batch()}
    failing = host.start(Failing())
    for peer in bench.peers(_has_breaker):
        client = bench.connect(peer, failing)
        await bench.runtime.repeat(client.call, BREAKER_CALLS + 1, _REFUSALS)
        if host.run(take_failures) < BREAKER_CALLS:
            raise RuntimeError(f"{peer.label} failed for some reason other than its breaker")
        batches[peer] = client.batch(_REFUSALS)
    timings = await bench.time(batches, effort=0.4)
    if reached := host.run(take_failures):
        raise RuntimeError(f"a breaker was not open: {reached} calls reached the server")
    real = timings[BARE].cpu
    shares = {peer: estimate(ratios(timing.cpu, real)) for peer, timing in timings.items()}

    title(
        f"A call refused by an open breaker, {bench.runtime.name}",
        f"Microseconds a call, {len(real)} rounds, against a bare call that succeeds on loopback.",
    )
    header("Client", "CPU", "Latency", "Share of a real call's CPU")
    for peer, timing in timings.items():
        share = "" if peer is BARE else f"{shares[peer]:.1%}"
        row(peer.label, f"{median(timing.cpu):.1f}", f"{median(timing.latency):.1f}", share)
    bench.print_absent(_has_breaker, columns=4)
    ours = [peer for peer in (OURS, OURS_WITH_SDK) if peer in shares]
    print_targets([Target(f"Refused by {peer.label}", shares[peer], ".1%", 0.1) for peer in ours])
