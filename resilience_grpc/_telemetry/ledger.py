"""The registries that report to one meter provider, and what those that are gone had counted."""

import os
import threading
import weakref
from collections import Counter
from typing import NamedTuple

from .._core.plans.registry import Registry
from .._core.plans.states import MAX_SERIES, OTHER, Series
from .._mechanisms.statistics import Totals


class Counters(NamedTuple):
    totals: dict[Series, Totals]
    ejections: dict[str | None, int]  # By target.
    reloads: int
    failed_reloads: int
    registry: Registry | None = None  # While it lasts.


class Ledger:
    """A backend takes any fall of a counter for a restart, so a registry's counts outlive it."""

    def __init__(self) -> None:
        self._entries: list[tuple[weakref.ref[Registry], Counters]] = []
        self._start_afresh()

    def add(self, registry: Registry) -> None:
        self._update(registry)

    def registries(self) -> list[Registry]:
        return self._update()[0]

    def counters(self) -> list[Counters]:
        registries, retired = self._update()
        return [retired, *(_copy_of(registry) for registry in registries)]

    def _start_afresh(self) -> None:
        self._pid, self._lock, self._retired = os.getpid(), threading.Lock(), Counters({}, {}, 0, 0)
        self._entries = [entry for entry in self._entries if entry[0]() is not None]

    def _update(self, *added: Registry) -> tuple[list[Registry], Counters]:
        if os.getpid() != self._pid:  # A forked child counts from zero.
            self._start_afresh()
        with self._lock:
            entries = [(reference(), counters) for reference, counters in self._entries]
            for registry, counters in entries:
                if registry is None:
                    self._retired = _sum(self._retired, counters)
            registries = [registry for registry, _ in entries if registry is not None] + list(added)
            self._entries = [(weakref.ref(registry), _view_of(registry)) for registry in registries]
            return registries, self._retired


def _view_of(registry: Registry) -> Counters:
    """Its own tables, which go on counting, and which do not keep it alive."""
    return Counters(registry.states.totals, registry.ejections, registry.reloads, registry.failed_reloads)


def _copy_of(registry: Registry) -> Counters:
    return _view_of(registry)._replace(
        totals=registry.totals(), ejections=dict(registry.ejections), registry=registry
    )


def _sum(ours: Counters, theirs: Counters) -> Counters:
    """Made anew, because another thread may be reading ours."""
    totals = dict(ours.totals)
    for series, counted in theirs.totals.items():
        if series not in totals and len(totals) >= MAX_SERIES:
            series = Series(series.side, None, OTHER)
        both = Totals()
        both.add(counted)
        both.add(totals.get(series) or Totals())
        totals[series] = both
    ejections = list((Counter(ours.ejections) + Counter(theirs.ejections)).items())
    return Counters(
        totals,
        dict(ejections[:MAX_SERIES]),
        ours.reloads + theirs.reloads,
        ours.failed_reloads + theirs.failed_reloads,
    )
