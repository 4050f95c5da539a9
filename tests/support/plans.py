"""The plans that a policy compiles to, and the registry that holds them."""

from resilience_grpc._core.plans import registry
from resilience_grpc._core.plans.routes import Route
from resilience_grpc._core.refusals import Reason

__all__ = ["Reason", "Route", "limit_plans", "registry_of"]


def registry_of(resilience):
    return resilience._registry


def limit_plans(monkeypatch, most):
    monkeypatch.setattr(registry, "MAX_PLANS", most)
