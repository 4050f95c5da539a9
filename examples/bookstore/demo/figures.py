"""Measurements as text."""

import statistics

from ..launcher.shopper import Outcome


def duration(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms"


def median_time(outcomes: list[Outcome]) -> str:
    return duration(statistics.median(outcome.seconds for outcome in outcomes))


def longest_time(outcomes: list[Outcome]) -> str:
    return duration(max(outcome.seconds for outcome in outcomes))


def served(outcomes: list[Outcome]) -> str:
    return f"{sum(outcome.ok for outcome in outcomes)} of {len(outcomes)}"
