"""The application. Nothing here retries, sets a timeout or limits anything: the policy does."""

from ..serving.service import Service
from ..stubs import bookstore_pb2_grpc as rpc
from .checkout import Checkout
from .inventory import Inventory
from .loyalty import Loyalty
from .payment import Payment
from .recommendations import Recommendations
from .storefront import Storefront

# Each comes after the services that it calls.
_IN_STARTING_ORDER = (
    Service(Inventory, rpc.add_InventoryServicer_to_server, is_aio=True, uses=("database",), replicas=3),
    Service(Payment, rpc.add_PaymentServicer_to_server),
    Service(Recommendations, rpc.add_RecommendationsServicer_to_server, is_aio=True),
    Service(Loyalty, rpc.add_LoyaltyServicer_to_server, is_aio=True),
    Service(
        Checkout,
        rpc.add_CheckoutServicer_to_server,
        is_aio=True,
        calls=("inventory", "payment", "loyalty"),
        uses=("resilience", "database"),
        background=Checkout.replay_points,
    ),
    Service(
        Storefront,
        rpc.add_StorefrontServicer_to_server,
        calls=("checkout", "inventory", "recommendations"),
        uses=("resilience",),
    ),
)

SERVICES = {service.name: service for service in _IN_STARTING_ORDER}
FRONT_DOOR = "front-door"  # It speaks HTTP, and calls the storefront.
