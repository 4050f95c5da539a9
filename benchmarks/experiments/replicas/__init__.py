"""Replicas that break, recover, restart and move, beside grpcio's balancers and Envoy."""

from .churn import churn
from .faults import bad_replica, mended
from .restarts import restarts
from .watches import watches

PARTS = (bad_replica, mended, restarts, watches, churn)
