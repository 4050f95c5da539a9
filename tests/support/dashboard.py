"""The dashboard's model of its cards, and its server on loopback."""

import threading
from contextlib import contextmanager

from resilience_grpc._admin.client import AdminClient
from resilience_grpc._admin.discovery import parse_location
from resilience_grpc._dashboard.board import HISTORY_POINTS, MAX_CARDS, SINKS_AFTER, Board
from resilience_grpc._dashboard.fleet import Fleet
from resilience_grpc._dashboard.server import Dashboard
from resilience_grpc._dashboard.sources import Sighting
from tests.support.servers import PATIENCE

__all__ = ["HISTORY_POINTS", "MAX_CARDS", "SINKS_AFTER", "Board", "Sighting", "running_dashboard"]


def fleet_of(*addresses, **options):
    return Fleet(
        [parse_location(each) for each in addresses], lambda address, _: AdminClient(address), **options
    )


@contextmanager
def running_dashboard(*addresses, **options):
    with Dashboard(fleet_of(*addresses), "127.0.0.1", 0, **options) as dashboard:
        thread = threading.Thread(target=dashboard.run, daemon=True)
        thread.start()
        try:
            yield dashboard
        finally:
            dashboard.stop()
            thread.join(PATIENCE)
