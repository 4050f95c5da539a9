"""A forked child has none of its parent's threads, so it starts afresh."""

import os
import weakref
from collections.abc import Callable

from .._core.context import current_request
from .._core.plans.registry import Registry

# Channels and interceptors keep a registry alive, and may outlive their `Resilience`.
_registries: weakref.WeakSet[Registry] = weakref.WeakSet()


def after_fork(registry: Registry, *steps: Callable[[], object]) -> None:
    """The registry is reset before them."""
    _registries.add(registry)
    registry.fork_steps.extend(steps)


def _start_afresh() -> None:
    current_request.set(None)  # Nothing in the child would ever end it.
    for registry in list(_registries):
        registry.reset()
        for step in registry.fork_steps:
            step()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
