"""Follows the processes at some locations, as they come and go."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self

from .._admin.discovery import MAX_ADDRESSES, Connect, Host, Location, look_up
from .._admin.errors import AdminError
from .sources import Sighting, Source

FORGOTTEN_AFTER = 60.0
_LOOK_EVERY = 2.0
# A large fleet is asked for fewer snapshots, because each costs the dashboard time.
_INTERVAL, _LARGE_INTERVAL, _LARGE = 0.4, 0.8, 50


class Fleet:
    def __init__(
        self,
        locations: Sequence[Location],
        connect: Connect,
        look_up: Callable[[Location], list[Host]] = look_up,
        look_every: float = _LOOK_EVERY,
    ) -> None:
        self._locations, self._connect = locations, connect
        self._look_up, self._look_every = look_up, look_every
        self._hosts: dict[Host, list[Source]] = {}
        # Locations may overlap, and a process has few places for watchers.
        self._sources: dict[str, Source] = {}
        self._unresolved = {each: Sighting(str(each)) for each in locations}
        self._lock = threading.Lock()  # For changes. Readers see a table that is replaced whole.
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._follow, name="dashboard-fleet", daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closed.set()
        self._watch([])

    def sightings(self, now: float) -> list[Sighting]:
        found = list(self._unresolved.values())
        for host, sources in self._hosts.items():
            found += worth_showing(host, [source.latest for source in sources], now)
        return list({sighting.address: sighting for sighting in found}.values())

    def _follow(self) -> None:
        names = [each for each in self._locations if each.is_dns]
        # First, so that they wait for no name.
        self._watch([Host(each.host, each) for each in self._locations if not each.is_dns])
        self._unresolved = {each: self._unresolved[each] for each in names}
        while names and not self._closed.is_set():
            self._look(names)
            self._closed.wait(self._look_every)

    def _look(self, names: list[Location]) -> None:
        # A pod leaves DNS when it stops being ready, which is when it is most worth watching.
        now, unresolved = time.monotonic(), {}
        hosts = {
            host
            for host, sources in self._hosts.items()
            if not host.location.is_dns or any(source.latest.is_live(now) for source in sources)
        }
        for location in names:
            try:
                hosts = _within_limit(hosts | set(self._look_up(location)))
            except AdminError as error:
                unresolved[location] = Sighting(str(location), problem=str(error))
        self._watch(sorted(hosts, key=str))
        self._unresolved = unresolved

    def _watch(self, hosts: list[Host]) -> None:
        with self._lock:
            if self._closed.is_set():
                hosts = []
            wanted = {address: host.location for host in hosts for address in host.addresses}
            interval = _INTERVAL if len(wanted) <= _LARGE else _LARGE_INTERVAL
            known = self._sources
            self._sources = {
                address: known.get(address) or Source(self._connect(address, location), interval)
                for address, location in wanted.items()
            }
            self._hosts = {host: [self._sources[address] for address in host.addresses] for host in hosts}
            _close([source for address, source in known.items() if address not in wanted])


def _close(sources: list[Source]) -> None:
    # Together, because closing a channel can take a fifth of a second.
    with ThreadPoolExecutor(100) as pool:
        list(pool.map(Source.close, sources))


def _within_limit(hosts: set[Host]) -> set[Host]:
    if (size := sum(len(host.location.ports) for host in hosts)) > MAX_ADDRESSES:
        raise AdminError(f"it brings the addresses to {size:,}, over the limit of {MAX_ADDRESSES:,}")
    return hosts


def worth_showing(host: Host, ports: list[Sighting], now: float) -> list[Sighting]:
    """Leaves out spare ports and processes long gone. A host that has no process is shown once."""
    ports = [
        each if each.is_live(now) or now - each.heard_at < FORGOTTEN_AFTER else _forgotten(each)
        for each in ports
    ]
    if any(each.reading for each in ports):
        return [each for each in ports if each.reading or (each.problem and not each.is_vacant)]
    return [replace(min(ports, key=lambda each: each.is_vacant), address=str(host))]


def _forgotten(sighting: Sighting) -> Sighting:
    if sighting.reading is None:
        return sighting
    return replace(sighting, reading=None, problem=sighting.problem or "it has stopped answering")
