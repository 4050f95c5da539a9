"""Client CPU that `resilience.channel` adds to `intercept_channel`, with 5 replicas and with 200."""

from statistics import median

from resilience_grpc import Resilience

from ..harness.bench import Batch, Bench
from ..harness.paired import differences, estimate, ratios
from ..harness.report import header, row, title
from ..harness.runtimes import Aio, Sync
from ..harness.services import ManyPorts
from ..harness.targets import Target, print_targets
from ..peers.balancers import IN_TURN, grpcio_channel
from ..peers.ours import policy
from ..peers.peer import Call, stub_method

FLEETS = (5, 200)
LIMIT = 0.03
BARE, INTERCEPTED, BALANCED = "Bare round_robin", "`intercept_channel` over it", "`resilience.channel`"


def clients(runtime: Sync | Aio, addresses: list[str]) -> dict[str, Call]:
    """Each connects to every address, so that they differ only in who picks."""
    ours = Resilience.from_yaml(policy(replicas={"max_connections": len(addresses)}))
    channels = {
        BARE: grpcio_channel(runtime, addresses, IN_TURN),
        INTERCEPTED: Resilience.from_yaml(policy()).intercept_channel(
            grpcio_channel(runtime, addresses, IN_TURN)
        ),
        BALANCED: runtime.balanced_channel(ours, addresses),
    }
    return {label: stub_method(channel) for label, channel in channels.items()}


async def measure(bench: Bench) -> None:
    addresses = bench.host().start(ManyPorts(ports=max(FLEETS))).split(",")
    title(
        f"Cost of balancing, {bench.runtime.name}",
        "Microseconds of client CPU for a healthy call. The replicas are the ports of one server.",
    )
    header("Replicas", BARE, f"Added by {INTERCEPTED}", f"Added by {BALANCED}")
    targets = []
    for count in FLEETS:
        calls = clients(bench.runtime, addresses[:count])
        for call in calls.values():
            await bench.runtime.repeat(call, 3 * count)  # A connection's first call costs more.
        timings = await bench.time({label: Batch(call) for label, call in calls.items()})
        bare, intercepted, balanced = (timings[label].cpu for label in (BARE, INTERCEPTED, BALANCED))
        added = (estimate(differences(each, bare)) for each in (intercepted, balanced))
        row(count, f"{median(bare):.0f}", *(f"{each:+.1f}" for each in added))
        share = estimate(ratios(differences(balanced, intercepted), bare))
        targets.append(
            Target(f"Beyond `intercept_channel`, of a bare call, {count} replicas", share, "+.1%", LIMIT)
        )
    print_targets(targets)
