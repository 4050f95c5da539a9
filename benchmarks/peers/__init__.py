"""This library and its peers, each set up for deadline, retry, budget, breaker and limit."""

from .client_kit import CLIENT_KIT
from .envoy_sidecar import ENVOY
from .grpcio import BUILT_IN, PUSHBACK
from .ours import OURS, OURS_WITH_SDK
from .pyresilience_decorator import PYRESILIENCE
from .tenacity_pybreaker import TENACITY

PEERS = {
    peer.name: peer
    for peer in (OURS, OURS_WITH_SDK, BUILT_IN, PUSHBACK, PYRESILIENCE, TENACITY, CLIENT_KIT, ENVOY)
}
