"""Client CPU a call as the methods in use grow from 10 to 10,000."""

from itertools import cycle
from statistics import median
from typing import Any

from resilience_grpc import Resilience

from ..harness.bench import Batch, Bench
from ..harness.paired import differences, estimate, ratios
from ..harness.report import header, row, title
from ..harness.services import Service, method_names
from ..harness.targets import Target, print_targets
from ..peers.grpcio import BARE
from ..peers.ours import OURS, policy
from ..peers.peer import Call, stub_method

_COUNTS = (10, 100, 1_000, 10_000)
_FLAT = 0.05  # Growth that still counts as flat, as a share of a bare call.


def _in_turn(channel: Any, count: int) -> Call:
    methods = cycle([stub_method(channel, name) for name in method_names(count)])
    return lambda request, timeout: next(methods)(request, timeout=timeout)


async def measure(bench: Bench) -> None:
    address = bench.host().start(Service())
    counts = _COUNTS[:2] if bench.options.quick else _COUNTS
    batches = {}
    for count in counts:
        # grpcio has costs of its own for each method, so each count has a bare twin.
        wrapped = Resilience.from_yaml(policy()).intercept_channel(bench.runtime.channel(address))
        for peer, channel in ((BARE, bench.runtime.channel(address)), (OURS, wrapped)):
            batches[peer, count] = Batch(_in_turn(channel, count))
            await bench.runtime.repeat(batches[peer, count].call, count)
    cpu = {key: timing.cpu for key, timing in (await bench.time(batches)).items()}
    added = {count: differences(cpu[OURS, count], cpu[BARE, count]) for count in counts}
    fewest, *others = counts

    title(
        f"Methods in use, {bench.runtime.name}",
        f"Microseconds of client CPU a call on loopback, {len(added[fewest])} rounds. Methods are called in "
        "turn, so among many, each call finds its method's state cold and its windows due to roll.",
    )
    header("Methods", "Bare", "Added by resilience_grpc")
    for count in counts:
        row(f"{count:,}", f"{median(cpu[BARE, count]):.0f}", f"{estimate(added[count]):+.1f}")
    targets = []
    for count in others:
        growth = estimate(ratios(differences(added[count], added[fewest]), cpu[BARE, fewest]))
        subject = f"Flat: growth from {fewest} to {count:,} methods, as a share of a bare call"
        targets.append(Target(subject, growth, "+.1%", _FLAT))
    print_targets(targets)
