"""CPU added to a middle service: its server side and its client side together."""

from ..harness.bench import Bench
from ..harness.report import title
from ..harness.server_cost import compare_servers
from ..harness.services import Relay, Service
from ..peers.grpcio import BARE
from ..peers.ours import OURS, policy

LIMIT = 0.16


async def measure(bench: Bench) -> None:
    runtime, leaf = bench.runtime.name, bench.host().start(Service())
    title(
        f"A middle hop, {runtime}",
        "A handler that makes one call, with shedding, every client policy and the header that it sends on. "
        "The bare hop passes its deadline on by hand.",
    )
    bare = Relay(runtime, peer=BARE, downstream=leaf)
    await compare_servers(bench, bare, Relay(runtime, policy(), peer=OURS, downstream=leaf), LIMIT)
