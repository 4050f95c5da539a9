"""The plans that a policy compiles to, and the registry that holds them."""

from resilience_grpc._core.plans import registry
from resilience_grpc._core.plans.routes import Route
from resilience_grpc._core.refusals import Reason
from resilience_grpc._policy.loader import load_text

__all__ = ["Reason", "Route", "freeze_clock", "limit_plans", "registry_of", "reload"]


def registry_of(resilience):
    return resilience._registry


def limit_plans(monkeypatch, most):
    monkeypatch.setattr(registry, "MAX_PLANS", most)


def reload(resilience, text):
    resilience._registry.reload(load_text("version: 1\n" + text))


def freeze_clock(monkeypatch, now):
    """As a coarse clock does between its ticks."""
    monkeypatch.setattr("resilience_grpc._runtime.clock.now", lambda: now)
