"""Where a policy and the protos disagree."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from .._core.plans.compiler import INFRASTRUCTURE
from .._policy.levels import Level, Side
from .._policy.loader import METHOD_NAME, SERVICE_NAME, Policy
from .._policy.problems import Place, printable, quote
from .._policy.schema import ClientSettings
from .._policy.stubs import fill_stub
from .names import names_commands, some_of, suggest, suggest_service
from .protos import Services

# Each suggestion looks at every name, and a file with more strangers than this has the wrong protos.
_MOST_SUGGESTIONS = 50
_UNARY_ONLY = {
    "fallback": "fallback has no effect",
    "collapse": "collapse has no effect",
    "batch": "batch has no effect",
    "hedge": "hedge starts no attempt beside a slow one",
    "circuit_breaker.slow_call": "slow_call has no effect",
}


def unknown_names(
    policy: Policy, services: Services, assumed: Collection[str]
) -> Iterator[tuple[Place, str]]:
    for side in (policy.client, policy.server):
        for count, level in enumerate(_strangers(side, services, assumed)):
            service, _, method = level.name.partition("/")
            if method:
                message = f"{service} has no method {quote(method)}"
            else:
                message = f"the protos have no service {quote(service)}"
            if count < _MOST_SUGGESTIONS:
                message += (
                    suggest(method, services[service]) if method else suggest_service(service, services)
                )
            yield _place_of_name(policy, level), message


def _strangers(side: Side[Any], services: Services, assumed: Collection[str]) -> Iterator[Level[Any]]:
    """An impossible name is left out, because the loader has reported it."""
    excused = {name for name, level in side.methods.items() if names_commands(level) or level.name in assumed}
    with_excused_methods = {service for service, _ in excused}
    for service, level in side.services.items():
        is_excused = names_commands(level) or service in with_excused_methods or service in assumed
        is_known = service in services or service.startswith(INFRASTRUCTURE)
        if not (is_known or is_excused) and SERVICE_NAME.fullmatch(service):
            yield level
    for (service, method), level in side.methods.items():
        is_missing = service in services and method not in services[service]
        if is_missing and (service, method) not in excused and METHOD_NAME.fullmatch(method):
            yield level


def _place_of_name(policy: Policy, level: Level[Any]) -> Place:
    *sections, name = level.path
    parent: Any = policy.written
    for section in sections:
        parent = parent[section]
    place: Place = parent.key_places[name]
    return place


def unfit_stubs(policy: Policy, services: Services) -> Iterator[tuple[Place, str]]:
    misfits: defaultdict[Place, list[tuple[str, str]]] = defaultdict(list)
    for name, method, level in _real_methods(policy, services):
        fallback = level.settings.fallback
        if fallback and fallback.response and not _is_streaming(method):
            try:
                fill_stub(GetMessageClass(method.output_type)(), fallback.response)
            except ValueError as error:
                misfits[_origin(level, "fallback.response")].append((name, str(error)))
    for place, found in misfits.items():
        names, cause = some_of([name for name, _ in found]), printable(found[0][1])
        yield place, f"this response does not fit {names}: {cause}"


def misplaced_settings(policy: Policy, services: Services) -> Iterator[tuple[Place, str]]:
    affected: defaultdict[tuple[Place, str], list[str]] = defaultdict(list)
    only_streams = {name for name, methods in services.items() if all(map(_is_streaming, methods.values()))}
    for name, method, level in _real_methods(policy, services):
        for key, template in _misplaced(method, level, name.partition("/")[0] in only_streams):
            affected[_origin(level, key), template].append(name)
    for (place, template), names in affected.items():
        yield place, template.format(some_of(names))


def _misplaced(
    method: MethodDescriptor, level: Level[ClientSettings], has_only_streams: bool
) -> Iterator[tuple[str, str]]:
    if names_commands(level):
        yield (
            "isolation",
            "isolation is for @resilience.command functions and has no effect on {}; use concurrency",
        )
    if not _is_streaming(method):
        return
    for key, consequence in _UNARY_ONLY.items():
        # What is written for a whole service is meant for its unary methods, if it has any.
        if (origin := _named_origin(level, key)) and (has_only_streams or "/" in origin.name):
            yield key, f"{consequence} on a stream such as {{}}"
    for key in ("timeout", "retry.attempt_timeout"):
        origin = _named_origin(level, key)
        if origin and "/" not in origin.name and method.server_streaming:
            yield key, f"a service's {key} also cuts its streams; give {{}} a {key} of its own, or 'off'"


def _named_origin(level: Level[ClientSettings], key: str) -> Level[ClientSettings] | None:
    """The service or method that turns a setting on."""
    value: Any = level.settings
    for name in key.split("."):
        value = value and getattr(value, name)
    return level.origin_of(key) if value and not level.comes_from_defaults(key) else None


def _real_methods(
    policy: Policy, services: Services
) -> Iterator[tuple[str, MethodDescriptor, Level[ClientSettings]]]:
    for service, methods in services.items():
        for name, method in methods.items():
            yield f"{service}/{name}", method, policy.client.level_for(service, name)


def _is_streaming(method: Any) -> bool:
    return bool(method.client_streaming or method.server_streaming)


def _origin(level: Level[ClientSettings], key: str) -> Place:
    origin = level.origin_of(key)
    place = origin.place_of(key) if origin else None
    assert place is not None, "a setting that is on was written somewhere"
    return place
