"""Interleaved rounds, and the statistics of figures that were taken in pairs.

A machine's speed drifts by more than the differences of interest. So each variant runs briefly in every
round, is compared only with others of that round, and the median over rounds discards the disturbed ones.
"""

import math
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Sample = TypeVar("_Sample")

_TAIL = 0.025


class Estimate(NamedTuple):
    """A median and its 95% confidence interval, which is infinite for fewer than six samples."""

    median: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        interval = f"{self.low:{spec}} to {self.high:{spec}}" if math.isfinite(self.low) else "too few rounds"
        return f"{self.median:{spec}} ({interval})"


def estimate(samples: Sequence[float]) -> Estimate:
    """The interval is that of the sign test, which assumes nothing about the shape of the noise."""
    ordered, count = sorted(samples), len(samples)
    rank, ways = 0, 1
    while ways / 2**count <= _TAIL:
        rank += 1
        ways += math.comb(count, rank)
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (-math.inf, math.inf)
    return Estimate(statistics.median(ordered), low, high)


def differences(samples: Sequence[float], baseline: Sequence[float]) -> list[float]:
    return [sample - base for sample, base in zip(samples, baseline, strict=True)]


def ratios(samples: Sequence[float], baseline: Sequence[float]) -> list[float]:
    return [sample / base for sample, base in zip(samples, baseline, strict=True)]


async def interleave(
    variants: Mapping[_Key, Callable[[], Awaitable[_Sample]]], seconds: float, min_rounds: int
) -> dict[_Key, list[_Sample]]:
    """One sample of each variant a round, in shuffled order, after one round that is thrown away."""
    for take in variants.values():
        await take()
    samples: dict[_Key, list[_Sample]] = {key: [] for key in variants}
    order, chance = list(variants), random.Random(1)
    rounds, ends = 0, time.monotonic() + seconds
    while rounds < min_rounds or time.monotonic() < ends:
        chance.shuffle(order)
        for key in order:
            samples[key].append(await variants[key]())
        rounds += 1
    return samples
