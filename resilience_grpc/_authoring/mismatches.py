"""Where a policy and the protos disagree."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from .._core.plans.compiler import INFRASTRUCTURE
from .._policy.cursors import copies_between
from .._policy.layers import Layer, is_wildcard, matches
from .._policy.levels import Level, Side, lookup, overrules_proto, place_in
from .._policy.loader import Policy
from .._policy.problems import Place, printable, quote, some_of, suggest, suggest_service
from .._policy.schema import ClientSettings
from .._policy.stubs import fill_stub
from .protos import Services
from .reads import has_no_side_effects, has_side_effects

# Each suggestion looks at every name, and a file with more strangers than this has the wrong protos.
_MOST_SUGGESTIONS = 50
_UNARY_ONLY = {
    "fallback": "fallback has no effect",
    "collapse": "collapse has no effect",
    "batch": "batch has no effect",
    "hedge": "hedge starts no attempt beside a slow one",
    "circuit_breaker.slow_call": "slow_call has no effect",
}

RealMethod = tuple[str, MethodDescriptor, Level[ClientSettings]]


def unknown_names(
    policy: Policy, services: Services, assumed: Collection[str]
) -> Iterator[tuple[Place, str]]:
    for side in (policy.client, policy.server):
        for count, (layer, covered) in enumerate(_strangers(side, services, assumed)):
            _, service, method, _ = layer.subject
            if method:
                message = f"{service} has no method {quote(method)}"
            elif is_wildcard(service):
                message = f"no service in the protos matches {quote(service)}"
            else:
                message = f"the protos have no service {quote(service)}"
            if count < _MOST_SUGGESTIONS and method:
                message += suggest(method, [name for each in covered for name in services[each]])
            elif count < _MOST_SUGGESTIONS and not is_wildcard(service):
                message += suggest_service(service, services)
            yield layer.place, message


def _strangers(
    side: Side[Any], services: Services, assumed: Collection[str]
) -> Iterator[tuple[Layer, list[str]]]:
    """Each entry that names nothing in the protos, with the services there that its name covers."""
    excused = {each for each, level in side.named.items() if level.names_commands() or each.name in assumed}
    excused |= {each._replace(method="") for each in excused}
    presumed = [*(name.partition("/")[0] for name in assumed), *INFRASTRUCTURE]
    for layer in side.layers:
        _, name, method, _ = layer.subject
        if not name or layer.subject in excused:
            continue
        candidates = services if is_wildcard(name) else {name} & services.keys()
        covered = [each for each in candidates if matches(name, each)]
        if method:
            is_stranger = bool(covered) and not any(method in services[each] for each in covered)
        else:
            is_presumed = name.startswith(INFRASTRUCTURE) or any(matches(name, each) for each in presumed)
            is_stranger = not (covered or is_presumed)
        if is_stranger:
            yield layer, covered


def unfit_cursors(methods: Iterable[RealMethod]) -> Iterator[tuple[Place, str]]:
    for name, method, level in methods:
        fields = lookup(level.settings, "stream.resume.set")
        is_resumed = method.server_streaming and not method.client_streaming
        if fields and is_resumed and not name.startswith(INFRASTRUCTURE):
            try:
                copies_between(method.input_type, method.output_type, fields)
            except ValueError as error:
                yield origin(level, "stream.resume.set"), f"{name} cannot be resumed so: {error}"


def unfit_stubs(methods: Iterable[RealMethod]) -> Iterator[tuple[Place, str]]:
    misfits: defaultdict[Place, dict[str, str]] = defaultdict(dict)
    for name, method, level in methods:
        if cause := why_unfit(method, level):
            misfits[origin(level, "fallback.response")][name] = cause
    for place, causes in misfits.items():
        yield place, f"this response does not fit {some_of(list(causes))}: {next(iter(causes.values()))}"


def why_unfit(method: MethodDescriptor, level: Level[ClientSettings]) -> str | None:
    fallback = level.settings.fallback
    if fallback and fallback.response and not is_streaming(method):
        try:
            fill_stub(GetMessageClass(method.output_type)(), fallback.response)
        except ValueError as error:
            return printable(str(error))
    return None


def misplaced_settings(policy: Policy, services: Services) -> Iterator[tuple[Place, str]]:
    affected: defaultdict[tuple[Place, str], list[str]] = defaultdict(list)
    only_streams = {name for name, methods in services.items() if all(map(is_streaming, methods.values()))}
    for name, method, level in real_methods(policy, services):
        for key, template in _misplaced(method, level, name.partition("/")[0] in only_streams):
            affected[origin(level, key), template].append(name)
    for (place, template), names in affected.items():
        yield place, template.format(some_of(list(dict.fromkeys(names))))


def _misplaced(
    method: MethodDescriptor, level: Level[ClientSettings], has_only_streams: bool
) -> Iterator[tuple[str, str]]:
    if level.names_commands():
        yield (
            "isolation",
            "isolation is for @resilience.command functions and has no effect on {}; use concurrency",
        )
    yield from _against_the_proto(method, level)
    needs = {"stream": method.server_streaming, "stream.resume": not method.client_streaming}
    for key, fits in needs.items():
        if not fits and (writer := _named_writer(level, key)) and writer.subject.method:
            kind = "with a stream of requests" if method.server_streaming else "with one response"
            yield key, f"{key} has no effect on a method {kind}, such as {{}}"
            break
    if not is_streaming(method):
        return
    for key, consequence in _UNARY_ONLY.items():
        # What is written for a whole service is meant for its unary methods, if it has any.
        if (writer := _named_writer(level, key)) and (has_only_streams or writer.subject.method):
            yield key, f"{consequence} on a stream such as {{}}"
    for key in ("timeout", "retry.attempt_timeout"):
        writer = _named_writer(level, key)
        if writer and not writer.subject.method and method.server_streaming:
            yield key, f"a service's {key} also cuts its streams; give {{}} a {key} of its own, or 'off'"


def _against_the_proto(method: MethodDescriptor, level: Level[ClientSettings]) -> Iterator[tuple[str, str]]:
    if level.settings.read_only and has_side_effects(method):
        yield (
            "read_only",
            "read_only covers {}, whose proto says IDEMPOTENT and not NO_SIDE_EFFECTS; a write that is "
            "taken for a read can be left half done, so give it 'read_only: false' and 'idempotent: true'",
        )
    # What is written on the method itself is a decision. What it inherits may be an oversight.
    elif (
        has_no_side_effects(method)
        and level.settings.read_only is None
        and overrules_proto(level)
        and not any(layer.subject.method for layer in level.writers_of("idempotent"))
    ):
        yield (
            "idempotent",
            "'idempotent: false' also covers {}, whose proto says NO_SIDE_EFFECTS, so it is not cancelled "
            "when its request's caller leaves; give it 'read_only: true', or 'read_only: false' if it writes",
        )


def _named_writer(level: Level[ClientSettings], key: str) -> Layer | None:
    """The service or method that turns a setting on."""
    is_named = lookup(level.settings, key) and not level.comes_from_defaults(key)
    return next(level.writers_of(key)) if is_named else None


def real_methods(policy: Policy, services: Services) -> Iterator[RealMethod]:
    """Each method, with each level that a target can give it."""
    targets = dict.fromkeys(layer.subject.target for layer in policy.client.layers)
    for service, methods in services.items():
        for name, method in methods.items():
            for level in dict.fromkeys(policy.client.level_for(service, name, each) for each in targets):
                yield f"{service}/{name}", method, level


def is_streaming(method: Any) -> bool:
    return bool(method.client_streaming or method.server_streaming)


def origin(level: Level[ClientSettings], key: str) -> Place:
    place = place_in(level.merged, key)
    assert place is not None, "a setting that is on was written somewhere"
    return place
