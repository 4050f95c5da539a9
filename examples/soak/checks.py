"""What must hold, however the store was treated. Each check also fails if it had nothing to look at."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..bookstore.services import SERVICES
from ..launcher.vitals import Vitals
from ..launcher.witness import Arrival, Charge
from .calls import RESUMED
from .control import Leak
from .script import Report
from .tally import Tally

# Pools start threads as they need them, and bounded tables and the allocator's arenas take time to fill.
ALLOWED_GROWTH = {"threads": 16, "tasks": 4, "objects": 2000, "resident_kib": 16 * 1024}
CALLERS = "callers"  # The name of the soak's own process.

Readings = Mapping[str, Vitals]


class Finding(NamedTuple):
    subject: str
    holds: bool
    figures: str


def calls_end(tally: Tally, wanted: int) -> Finding:
    stuck = tally.started - tally.ended
    return Finding(
        "Calls",
        tally.ended >= wanted and not stuck and not tally.crashes,
        f"{tally.ended:,} ended, of at least {wanted:,}; {stuck} never did; "
        f"{tally.crashes} ended in an unexpected exception {tally.first_crash}",
    )


def deadlines(tally: Tally, slack: float) -> Finding:
    overrun, culprit = tally.worst_overrun
    return Finding(
        "Deadlines",
        tally.ended > 0 and overrun <= slack,
        f"the latest call ended {overrun * 1000:,.0f} ms after its deadline ({culprit}); "
        f"the slack is {slack * 1000:,.0f} ms, and the callers' event loop was at most "
        f"{tally.longest_stall * 1000:,.0f} ms behind",
    )


def attempts(record: Iterable[Arrival | Charge], max_attempts: int) -> Finding:
    """The bound is A + (A - 1) x L. A lost reply or a hedge seals what follows, so L is 0 for the rest."""
    requests: defaultdict[str, list[Arrival]] = defaultdict(list)
    for entry in record:
        # A resumed stream counts its attempts anew whenever it makes progress.
        if isinstance(entry, Arrival) and not entry.method.endswith(RESUMED):
            requests[entry.trace_id].append(entry)

    most_by_hops: Counter[int] = Counter()
    breaches: Counter[str] = Counter()  # By the method that was reached most.
    most_unsealed = 0
    for arrivals in requests.values():
        methods = Counter(arrival.method for arrival in arrivals)
        unsealed = max(Counter(each.method for each in arrivals if not each.is_sealed).values(), default=0)
        most_unsealed = max(most_unsealed, unsealed)
        is_breach = unsealed > max_attempts
        for method, count in methods.items():
            hops = _hops_above(method, methods)
            most_by_hops[hops] = max(most_by_hops[hops], count)
            is_breach |= count > _bound(max_attempts, hops)
        if is_breach:
            breaches[methods.most_common(1)[0][0]] += 1

    by_depth = ", ".join(
        f"{most} (bound {_bound(max_attempts, hops)}) at layer {hops + 1}"
        for hops, most in sorted(most_by_hops.items())
    )
    return Finding(
        "Attempts",
        most_unsealed > 1 and not breaches,
        f"{breaches.total()} of {len(requests):,} requests broke the bound; the most at one method were "
        f"{by_depth}, and {most_unsealed} (bound {max_attempts}) unsealed {dict(breaches) or ''}",
    )


def charges(record: Iterable[Arrival | Charge]) -> Finding:
    """`Charge` is the method that is marked `idempotent: false`."""
    orders = Counter(entry.order_id for entry in record if isinstance(entry, Charge))
    repeated = sum(count > 1 for count in orders.values())
    return Finding(
        "Charges", bool(orders) and not repeated, f"{repeated} of {len(orders):,} orders were charged twice"
    )


def streams(counts: Counter[str]) -> Finding:
    return Finding(
        "Streams",
        counts["moved"] > 0 and not counts["garbled"],
        f"{counts['garbled']} of {counts.total():,} had a gap or a repeat; "
        f"{counts['moved']:,} were resumed in another process",
    )


def calm(stretches: Iterable[Counter[str]]) -> Finding:
    outcomes = sum(stretches, Counter())
    failed = {name: count for name, count in outcomes.items() if name not in ("OK", "NOT_FOUND")}
    figures = f"{sum(failed.values())} of {outcomes.total():,} calls were refused or failed {failed or ''}"
    return Finding("Calm", outcomes["OK"] > 0 and not failed, figures)


def scripts(report: Report) -> Finding:
    interrupted, orphaned, out, failure = report
    return Finding(
        "Interruptions",
        interrupted > 0 and orphaned > 0 and not out and not failure,
        f"signals interrupted {interrupted:,} calls, and {orphaned:,} lost their event loop; "
        f"{out} permits stayed out {failure}",
    )


def patterns(figures: Counter[str], failure: str = "") -> Iterator[Finding]:
    yield Finding(
        "Whole work",
        figures["left"] > 0 and not figures["half done"] and not failure,
        f"{figures['half done']} requests were left half done; {figures['left']:,} wrote and lost their "
        f"caller, and in {figures['overran']:,} a write began before the deadline and ran past it {failure}",
    )
    yield Finding(
        "Fan-out",
        figures["retried"] > 0 and not figures["over the bound"],
        f"{figures['over the bound']} requests broke the attempt bound; {figures['retried']:,} retried in a "
        "thread or a task",
    )
    yield Finding(
        "Run once",
        figures["left"] > 0 and not figures["ran twice"],
        f"{figures['ran twice']} of {figures['requests']:,} requests ran a write twice",
    )


def permits(*rests: Readings) -> Finding:
    out = {
        f"{name}, {limit}": count
        for rest in rests
        for name, vitals in rest.items()
        for limit, count in vitals.permits_out.items()
    }
    limits = [vitals.limits for vitals in rests[-1].values()]
    figures = f"{sum(out.values())} still out at rest, of {sum(limits)} limits in {len(limits)} processes"
    return Finding("Permits", all(limits) and not out, f"{figures} {out or ''}")


def reloads(end: Readings) -> Finding:
    good, bad = (sum(getattr(each, key) for each in end.values()) for key in ("reloads", "failed_reloads"))
    return Finding(
        "Reloads", good > 0 and bad > 0, f"the processes now running took {good} and refused {bad}"
    )


def flatness(middle: Readings, end: Readings, names: Sequence[str], bare: Leak) -> Iterator[Finding]:
    """The callers' resident memory may also grow by what `bare` grpcio leaked for calls like theirs."""
    for vital, allowed in ALLOWED_GROWTH.items():
        before = {name: getattr(middle[name], vital) for name in names}
        growth = {name: getattr(end[name], vital) - before[name] for name in names}
        changes = ", ".join(f"{name} {before[name]:,} {growth[name]:+,}" for name in names)
        figures = f"{changes}; each may grow by {allowed:,}"
        if vital == "resident_kib":
            growth[CALLERS] -= bare.kib
            figures += (
                f", and the callers by {bare.kib:,} more, which a bare channel leaked for as many aio calls "
                f"cancelled or timed out ({bare.calls:,}) {bare.failure}"
            )
        yield Finding(vital.capitalize().replace("_kib", " KiB"), max(growth.values()) <= allowed, figures)


def _bound(max_attempts: int, inner_hops: int) -> int:
    return max_attempts + (max_attempts - 1) * inner_hops


def _hops_above(method: str, reached: Iterable[str]) -> int:
    """How many services passed the request on, on its way to this method."""
    services, path = {_service_of(each) for each in reached}, {_service_of(method)}
    for name, service in SERVICES.items():  # Each comes after those that it calls.
        if name in services and path.intersection(service.calls):
            path.add(name)
    return len(path) - 1


def _service_of(method: str) -> str:
    return method.split("/")[1].removeprefix("bookstore.").lower()
