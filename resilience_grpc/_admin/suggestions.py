"""Turns measured traffic into a policy of timeouts and concurrency limits."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import yaml

from .._core.plans.compiler import INFRASTRUCTURE
from .._core.plans.routes import Route
from .._core.plans.states import Series
from .._mechanisms.statistics import WINDOW_SECONDS
from .._policy.loader import METHOD_NAME, SERVICE_NAME
from .._policy.values import MAX_LIMIT, format_duration
from .measuring import Measurement, Usage

CALLS_FOR_P99_9 = 1000
# Below these, a pause for garbage collection or a small burst would be enough to fail calls.
_SHORTEST_TIMEOUT = 0.1
_LOWEST_LIMIT = 10
_LONGEST_NAME = 1000  # YAML allows a key little more.


def suggest_policy(measurements: Sequence[Measurement], headroom: float) -> str:
    distinct = list({each.process_id: each for each in measurements}.values())
    notes = list(_preamble(distinct, headroom))
    sides: dict[str, defaultdict[str, list[str]]] = {"client": defaultdict(list), "server": defaultdict(list)}
    for (side, name), targets in sorted(_by_method(distinct).items()):
        if side not in sides or name.startswith(INFRASTRUCTURE):
            continue
        route = Route(name, streaming=False)
        if cause := _why_not(route, targets):
            notes.append(f"Left out {side} {name[:200]!a}: {cause}.")
            continue
        settings = _settings([each for each in targets if each.latency.count], headroom)
        sides[side][route.service] += [f"{_key(route.method)}:", *_indented(settings, 2)]
    if not any(sides.values()):
        notes.append("There were no calls to measure. Run it again while there is traffic.")

    lines = [*(f"# {note}" for note in notes), "version: 1"]
    for side, services in sides.items():
        if services:
            lines += [f"{side}:", "  services:"]
        for service, methods in services.items():
            lines += [f"    {_key(service)}:", "      methods:", *_indented(methods, 8)]
    return "\n".join(lines) + "\n"


def _preamble(measurements: list[Measurement], headroom: float) -> Iterator[str]:
    seconds = WINDOW_SECONDS * max(each.windows for each in measurements)
    processes = "1 process" if len(measurements) == 1 else f"{len(measurements)} processes"
    yield f"From about {seconds}s of the traffic of {processes}. Review it before use."
    yield f"timeout = p99.9 x {headroom:g}, at least {format_duration(_SHORTEST_TIMEOUT)}"
    yield f"limit = peak calls a second in one process x p99 x {headroom:g}, at least {_LOWEST_LIMIT}"
    if cut_short := sum(each.was_cut_short for each in measurements):
        yield f"The watch of {cut_short} of them ended early."


def _by_method(measurements: list[Measurement]) -> dict[tuple[str, str], list[Usage]]:
    """Processes are added, but targets are kept apart: a busy, fast one would hide a slow one."""
    fleet: defaultdict[Series, Usage] = defaultdict(Usage)
    for measurement in measurements:
        for series, usage in measurement.usage.items():
            fleet[series].add(usage)
    methods = defaultdict(list)
    for series, usage in fleet.items():
        methods[series.side, series.method].append(usage)
    return methods


def _why_not(route: Route, targets: list[Usage]) -> str | None:
    # A server's method names may come from its callers.
    is_valid = SERVICE_NAME.fullmatch(route.service) and METHOD_NAME.fullmatch(route.method)
    if not is_valid or len(route.name) > _LONGEST_NAME:
        return "it is not a name such as package.Service/Method"
    if any(each.is_streaming for each in targets):
        return "a stream has no latency to go by"
    if not any(each.latency.count for each in targets):
        return "every call was refused or cancelled"
    if all(each.errors + each.timeouts >= each.latency.count for each in targets):
        return "every call failed, so nothing shows how long an answer takes"
    return None


def _settings(targets: list[Usage], headroom: float) -> list[str]:
    slowest = max(targets, key=lambda each: each.latency.p99_9 or 0.0)
    busiest = max(targets, key=lambda each: each.peak_rate * (each.latency.p99 or 0.0))
    tail, calls, p99 = slowest.latency.p99_9 or 0.0, slowest.latency.count, busiest.latency.p99 or 0.0
    timeout = _rounded_up(max(_SHORTEST_TIMEOUT, tail * headroom))
    limit = min(max(_LOWEST_LIMIT, math.ceil(busiest.peak_rate * p99 * headroom)), MAX_LIMIT)
    demand = f"{busiest.peak_rate:.1f} a second, p99 {_shown(p99)}"

    lines = []
    if len(targets) > 1:
        lines.append(f"# Sized for the slowest and the busiest of {len(targets)} targets.")
    if calls < CALLS_FOR_P99_9:
        lines.append(f"# Too few calls to know p99.9 ({calls} of {CALLS_FOR_P99_9}): using the slowest.")
    if timeouts := sum(each.timeouts for each in targets):
        lines.append(f"# {timeouts} timed out, so the real tail is longer than what was measured.")
    if errors := sum(each.errors for each in targets):
        lines.append(f"# {errors} failed. Failures are often quicker than answers, so these may be too low.")
    basis = "slowest" if calls < CALLS_FOR_P99_9 else "p99.9"
    return [
        *lines,
        f"timeout: {format_duration(timeout)}  # {basis} {_shown(tail)} in {calls} calls",
        f"concurrency: {{limit: {limit}, per: method}}  # {demand}",
    ]


def _rounded_up(seconds: float) -> float:
    """To two significant digits: a bin is no more exact than that."""
    step = math.pow(10, math.floor(math.log10(seconds)) - 1)
    return math.ceil(round(seconds / step, 6)) * step


def _shown(seconds: float) -> str:
    return format_duration(float(f"{seconds:.2g}"))


def _key(name: str) -> str:
    """Quoted if it would read as something else, as a method named Off would."""
    return yaml.safe_dump(name).splitlines()[0]


def _indented(lines: list[str], spaces: int) -> list[str]:
    return [" " * spaces + line for line in lines]
