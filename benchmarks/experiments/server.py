"""Server CPU added by propagation and adaptive shedding."""

from ..harness.bench import Bench
from ..harness.report import title
from ..harness.server_cost import compare_servers
from ..harness.services import Service
from ..peers.ours import policy

LIMITS = {"sync": 0.08, "aio": 0.12}


async def measure(bench: Bench) -> None:
    runtime = bench.runtime.name
    title(f"Server CPU, {runtime}", "An empty handler, with propagation and adaptive shedding.")
    await compare_servers(bench, Service(runtime), Service(runtime, policy()), LIMITS[runtime])
