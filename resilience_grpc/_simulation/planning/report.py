import math

from ..text import amount, paragraphs, span, table
from .availability import MONTH, YEAR, Availability
from .concurrency import Use
from .plan import Plan
from .resources import Kind

_MOST_DECIMALS = 6
_SEVERITIES = {True: "contradiction", False: "warning"}


def as_text(plan: Plan) -> str:
    return paragraphs(
        _availability(plan),
        _amplification(plan),
        _deadlines(plan),
        *(_concurrency(plan, time) for time in plan.concurrency),
        _detection(plan),
        _writes(plan),
        _findings(plan),
    )


def percentage(share: float) -> str:
    """With two digits of what is missing from 100%, which is the part that matters."""
    if share >= 1:
        return "100%"
    decimals = 1 - math.floor(math.log10(100 * (1 - share)) + 1e-6)
    if decimals > _MOST_DECIMALS:
        return f"over 99.{'9' * (_MOST_DECIMALS - 1)}%"
    digits = f"{100 * share:.{max(1, decimals)}f}"
    return digits.rstrip("0").rstrip(".") + "%"


def _availability(plan: Plan) -> str:
    def needs(each: Availability) -> str:
        factors = [f"{name} {percentage(share)}" for name, share in each.factors.items() if share < 1]
        return f"{each.entry.callee.name} = {' x '.join(factors)}\n" if len(factors) > 1 else ""

    rows = (
        (
            each.entry.callee.name,
            percentage(each.share),
            span(each.downtime(MONTH)),
            span(each.downtime(YEAR)),
            # Rounding to 1 is no promise that nothing ever fails.
            percentage(min(each.with_retries, math.nextafter(1, 0)) if each.share < 1 else 1),
        )
        for each in plan.availability
    )
    return table(
        "Availability",
        ("entry point", "up", "down in 30 days", "down in a year", "with retries*"),
        dict.fromkeys(rows),
        "".join(dict.fromkeys(map(needs, plan.availability)))
        + "* At best, and only if failures are independent. An outage outlasts every retry.",
    )


def _amplification(plan: Plan) -> str:
    rows = (
        (" > ".join(each.path), *map(amount, (each.independent, each.shared, each.if_replies_are_lost)))
        for each in plan.amplification
    )
    columns = ("worst path", "plain retries", "shared count", "if replies are lost")
    return table("Attempts of one call for one request, at worst", columns, dict.fromkeys(rows))


def _deadlines(plan: Plan) -> str:
    rows = (
        (each.edge.name, *map(span, (each.gets, each.one_attempt_gets, each.median, each.slow)))
        for each in plan.deadlines
    )
    return table("Deadlines, on the tightest path", ("call", "gets", "an attempt", "takes", "at p99"), rows)


def _concurrency(plan: Plan, time: float | None) -> str:
    def remark(kind: Kind, use: Use) -> str:
        limit = use.limit or 0.0
        if use.is_over():
            return (
                "runs out" if kind in (Kind.THREADS, Kind.SLOTS) else f"refuses {1 - limit / use.needs:.0%}"
            )
        if use.without_limits is not None and use.without_limits > limit:
            return f"without the policy's limits it would need {amount(use.without_limits)}, and stall"
        return ""

    rows = (
        (
            resource.process,
            str(resource),
            amount(use.needs),
            "adaptive" if use.limit is None else "none" if use.limit == math.inf else amount(use.limit),
            remark(resource.kind, use),
        )
        for resource, use in plan.concurrency[time].items()
        if time is None or use != plan.concurrency[None].get(resource)
        if resource.process in plan.scenario.services or use.limit != math.inf
    )
    title = "Concurrency of each replica" + ("" if time is None else f": what changes from {span(time)}")
    return table(title, ("in", "for", "needs", "limit", ""), rows)


def _detection(plan: Plan) -> str:
    def time(seconds: float | None) -> str:
        return "-" if seconds is None else "never" if seconds == math.inf else span(seconds)

    return table(
        "Time to detect a dead dependency",
        ("call", "by health probes", "by its breaker*"),
        ((each.edge.name, time(each.by_probes), time(each.by_breaker)) for each in plan.detection),
        "* If calls fail at once and are not retried. Retries shorten it, and a hang adds one timeout.",
    )


def _writes(plan: Plan) -> str:
    rows = (
        (each.method, f"{amount(each.per_second)}/s", span(each.lag), amount(each.writes))
        for each in plan.writes_at_risk
    )
    return table("Writes at risk in a failover", ("method", "rate", "lag", "writes"), rows)


def _findings(plan: Plan) -> str:
    lines = [
        f"{plan.scenario.file}:{place.line}:{place.column}: {_SEVERITIES[is_contradiction]}: {message}"
        for place, is_contradiction, message in plan.findings
    ]
    contradictions = sum(each.is_contradiction for each in plan.findings)
    return "\n".join([*lines, f"Contradictions: {contradictions}. Warnings: {len(lines) - contradictions}."])
