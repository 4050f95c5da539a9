"""Whether a running program has everything that its policy counts on."""

import contextlib
import sys
from collections.abc import Iterator

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor

from .._core.plans.functions import Functions
from .._policy.layers import is_wildcard
from .._policy.levels import lookup
from .._policy.loader import Policy
from .._policy.problems import Place, Problems, quote, suggest
from .mismatches import RealMethod, is_streaming, origin, real_methods, unfit_cursors, unfit_stubs, why_unfit
from .protos import Services


def verify(policy: Policy, functions: Functions) -> None:
    """Raises one PolicyError for all the functions that are not registered and the fields that do not fit."""
    problems = Problems(*policy.names)
    methods = list(real_methods(policy, _loaded_services(policy)))
    misfits = *unfit_stubs(_held_to_stubs(methods)), *unfit_cursors(methods)
    for place, message in (*_unregistered(policy, functions), *misfits):
        problems.add(place, message)
    problems.raise_if_any()


def _unregistered(policy: Policy, functions: Functions) -> Iterator[tuple[Place, str]]:
    kinds = {
        "fallback": ("fallback.handler", functions.fallbacks),
        "batcher": ("batch.handler", functions.batchers),
        "resumer": ("stream.resume.handler", functions.resumers),
        "classifier": ("classifier", functions.classifiers),
    }
    for kind, (key, registered) in kinds.items():
        levels = (level for level in policy.client.levels() if lookup(level.settings, key))
        for place, name in {origin(level, key): lookup(level.settings, key) for level in levels}.items():
            if name in registered:
                continue
            other = next((each for each, (_, names) in kinds.items() if name in names), None)
            hint = f"; it is registered with @resilience.{other}" if other else suggest(name, registered)
            yield place, f"no function is registered with @resilience.{kind}({quote(name)}){hint}"


def _held_to_stubs(methods: list[RealMethod]) -> list[RealMethod]:
    """A program loads many services that it never calls, such as its own and its telemetry exporter's.

    So a stub under `defaults` is held to a service that the policy does not name only if it fits none at all.
    """
    stubbed = [
        ((name, method, level), origin(level, "fallback.response"))
        for name, method, level in methods
        if lookup(level.settings, "fallback.response")
        and not (is_streaming(method) or level.names_commands())
    ]
    fitting = {place for (_, method, level), place in stubbed if why_unfit(method, level) is None}
    return [each for each, place in stubbed if place not in fitting or each[2].subject.service.strip("*")]


def _loaded_services(policy: Policy) -> Services:
    # A pool finds a service by its name and cannot list them, so wildcards need the generated modules.
    found = [
        service
        for name, module in sys.modules.copy().items()
        if name.endswith("_pb2") and isinstance(file := getattr(module, "DESCRIPTOR", None), FileDescriptor)
        for service in file.services_by_name.values()
    ]
    for name in {layer.subject.service for layer in policy.client.layers}:
        if name and not is_wildcard(name):
            with contextlib.suppress(KeyError):
                found.append(descriptor_pool.Default().FindServiceByName(name))
    return {each.full_name: dict(each.methods_by_name) for each in sorted(found, key=lambda it: it.full_name)}
