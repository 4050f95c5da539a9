"""The text of `explain`."""

import functools
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .._policy.http_routes import ROUTE_PATTERN
from .._policy.layers import Subject
from .._policy.levels import Level, Side
from .._policy.loader import METHOD_NAME, SERVICE_NAME, SIDES, WILDCARD, Policy
from .._policy.problems import Place, UserError, printable, quote, some_of, suggest, suggest_service
from .._policy.schema import Retry
from .effective import OFF, Value, level_values, side_values, target_values
from .reads import consequences, read_or_write
from .service_plans import ANY_METHOD, ServicePlans

_SHARERS_IN_AN_OVERVIEW = 6
_WIDEST_ALIGNED_VALUE = 24
_WIDTH = 110


def explain_file(policy: Policy, target: str | None = None) -> Iterator[str]:
    """Every entry of the policy. With a target, everything that a call to that target can get."""
    yield from _warning_if_unknown(policy, target)
    for name in SIDES if target is None else ("client",):
        side: Side[Any] = getattr(policy, name)
        yield from _process_blocks(policy, name, target)
        if target is None:
            subjects = dict.fromkeys(layer.subject for layer in side.layers)
        else:
            subjects = {
                each._replace(target=target): None for each in side.named if each.target in (None, target)
            }
        plans_of = functools.cache(functools.partial(ServicePlans, policy, name))
        for subject in subjects:
            if subject.route:
                yield from _route_block(policy, subject.route)
            else:
                plans = plans_of(subject.service, subject.target)
                yield from _level_block(policy, name, subject, plans, is_overview=True)
        for each in policy.targets if name == "client" and target is None else ():
            yield from _target_block(policy, each)


def explain_name(policy: Policy, name: str, target: str | None = None) -> Iterator[str]:
    """Of a method, a service or an HTTP request."""
    if (request := _http_request(policy, name)) is not None:
        pattern = name if name in policy.server.routes else policy.route_for(*request)
        if pattern is None:
            yield f"No route matches {printable(' '.join(request))}, so it gets the server's defaults.\n"
        yield from _route_block(policy, pattern)
        yield from _process_blocks(policy, "server", None)
        return
    service, method = _resolve(policy, name)
    subject = Subject(target, service, "" if method == ANY_METHOD else method)
    yield from _warning_if_unknown(policy, target)
    yield from _warning_if_unnamed(policy, subject)
    yield from _targets_that_differ(policy, subject)
    for side, each in (("client", subject), ("server", subject._replace(target=None))):
        yield from _level_block(policy, side, each, ServicePlans(policy, side, service, each.target))
        yield from _process_blocks(policy, side, each.target)


def _http_request(policy: Policy, name: str) -> tuple[str, str] | None:
    """A bare path is taken for a GET, unless it is a gRPC method's, as in /package.Service/Method."""
    if (match := ROUTE_PATTERN.fullmatch(name)) is None:
        return None
    verb, path = match.groups()
    first = path.split("/")[1]
    is_grpc = not verb and (not policy.server.routes or "." in first or first in _named(policy)[0])
    return None if is_grpc and name not in policy.server.routes else (verb or "GET", path.partition("?")[0])


def _named(policy: Policy) -> tuple[list[str], list[tuple[str, str]]]:
    subjects = [layer.subject for side in (policy.client, policy.server) for layer in side.layers]
    services = dict.fromkeys(each.service for each in subjects if each.service)
    return list(services), list(
        dict.fromkeys((each.service, each.method) for each in subjects if each.method)
    )


def _resolve(policy: Policy, typed: str) -> tuple[str, str]:
    """Takes a name as logs, traces and grpcurl write it."""
    services, methods = _named(policy)
    name = typed.strip().removeprefix("/")
    service, separator, method = name.rpartition("/")
    if not separator:
        service, _, method = name.rpartition(".")
        owners = [owner for owner, each in methods if each == name]
        if name in services:
            return name, ANY_METHOD
        if len(owners) == 1:
            return owners[0], name
        if owners:
            raise UserError(f"{quote(name)} is a method of {some_of(owners)}; write package.Service/Method")
        # In a.b.C, C is a method if b is a service. By convention a package is in lower case.
        if service not in services and not service.rpartition(".")[2][:1].isupper():
            if not service:
                hint = suggest(name, [each for _, each in methods]) or suggest_service(name, services)
                raise UserError(f"the file does not name {quote(name)}: write package.Service/Method{hint}")
            service, method = name, ANY_METHOD
    is_service = SERVICE_NAME.fullmatch(service) or WILDCARD.fullmatch(service)
    if not (is_service and (method == ANY_METHOD or METHOD_NAME.fullmatch(method))):
        raise UserError(f"{quote(typed)} is not a name such as package.Service/Method")
    return service, method


def _warning_if_unknown(policy: Policy, target: str | None) -> Iterator[str]:
    if target is not None and target not in policy.targets:
        hint = suggest(target, policy.targets)
        yield f"The file does not name the target {quote(target)}, so nothing changes for it{hint or '.'}\n"


def _warning_if_unnamed(policy: Policy, subject: Subject) -> Iterator[str]:
    _, service, method, _ = subject
    services, _ = _named(policy)
    applied = [
        layer.subject for side in (policy.client, policy.server) for layer in side.layers.stack(subject)
    ]
    if not any(each.service for each in applied):
        if service not in services:
            hint = suggest_service(service, services)
            yield f"The file does not name {service}, so it gets the defaults{hint or '.'}\n"
    elif method and not any(each.method for each in applied):
        sides = policy.client, policy.server
        known = [each for side in sides for each in side.layers.methods_of(service, subject.target)]
        hint = suggest(method, known)
        yield f"The file does not name {method}, so it gets the settings of its service{hint or '.'}\n"


def _targets_that_differ(policy: Policy, subject: Subject) -> Iterator[str]:
    stack = policy.client.layers.stack
    others = [
        printable(each) for each in policy.targets if stack(subject._replace(target=each)) != stack(subject)
    ]
    if subject.target is None and others:
        yield f"Use --target to see what it gets at these targets: {some_of(others, 10)}.\n"


def _process_blocks(policy: Policy, side: str, target: str | None) -> Iterator[str]:
    values = side_values(policy, side)
    if target is not None and target in policy.targets:
        yield from _target_block(policy, target)
        values = (value for value in values if not value.key.startswith("replicas."))
    yield from _block(policy, f"{side}: the whole process", values)


def _target_block(policy: Policy, target: str) -> Iterator[str]:
    return _block(
        policy, f"client: the replicas of target {printable(target)}", target_values(policy, target)
    )


def _route_block(policy: Policy, pattern: str | None) -> Iterator[str]:
    level = policy.route_level(pattern)
    sharing = "this route's own" if pattern else "shared by the requests that match no route"
    limits = (name for name in ("concurrency", "rate_limit") if getattr(level.settings, name))
    states = [_state(level, name, sharing) for name in limits]
    return _block(policy, f"server: {level.subject}", level_values(policy, level), states)


def _level_block(
    policy: Policy, side: str, subject: Subject, plans: ServicePlans, is_overview: bool = False
) -> Iterator[str]:
    level = getattr(policy, side).level_for(subject.service, subject.method, subject.target)
    method = subject.method or ANY_METHOD
    most_sharers = _SHARERS_IN_AN_OVERVIEW if is_overview else sys.maxsize
    if plans.retries_only_streams(method):
        level = replace(level, settings=level.settings.model_copy(update={"retry": Retry.model_construct()}))
    remarks = plans.remarks(method)
    values = []
    for value in level_values(policy, level):
        remark = remarks.get(value.key) or remarks.get(value.key.partition(".")[0], "")
        values.append(value if value.text == OFF else value._replace(remark=remark or value.remark))
    states = [
        _state(level, mechanism, _sharing(level, method, mechanism, named, has_unnamed, most_sharers))
        for mechanism, named, has_unnamed in plans.sharers(method)
    ]
    if side == "client":
        states.append(f"  read or write: {read_or_write(level)}")
        if not is_overview:
            states += map(_wrapped, consequences(level.settings, policy.file.server.finish_within))
    return _block(policy, f"{side}: {subject}", values, states)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="    ")


def _state(level: Level[Any], mechanism: str, sharing: str) -> str:
    key = getattr(getattr(level.settings, mechanism, None), "by", None)
    return f"  state of {mechanism}: {sharing}" + (f"; separate for each value of {key}" if key else "")


def _sharing(
    level: Level[Any], method: str, mechanism: str, named: list[str], has_unnamed: bool, most: int
) -> str:
    if mechanism == "load_shedding":
        return "shared by the whole server"
    if has_unnamed and named:
        return f"shared by {some_of(named, most)}, and the service's unnamed methods"
    if has_unnamed:
        return "shared by the service's unnamed methods" if level.subject.service else "one for each service"
    if len(named) > 1:
        return f"shared by {some_of(named, most)}"
    if method == ANY_METHOD:
        return "one for each method"
    if getattr(getattr(level.settings, mechanism), "per", None) == "service":
        return "this method's own, because its settings are not the service's"
    return "this method's own"


def _block(policy: Policy, title: str, values: Iterable[Value], states: Iterable[str] = ()) -> Iterator[str]:
    rows, off = [], []
    for value in values:
        if value.text == OFF and value.place is None and "." not in value.key:
            off.append(value.key)
        else:
            rows.append(value)
    key_width = max(len(row.key) for row in rows)
    text_width = max(len(row.text) for row in rows if len(row.text) <= _WIDEST_ALIGNED_VALUE)
    sources = [_source(policy, row.place) for row in rows]
    source_width = max(map(len, sources))
    yield title
    for row, source in zip(rows, sources, strict=True):
        columns = row.key.ljust(key_width), row.text.ljust(text_width), source.ljust(source_width), row.remark
        yield "  ".join(("", *columns)).rstrip()
    if off:
        yield _wrapped(f"off by default: {', '.join(off)}")
    yield from states
    yield ""


def _source(policy: Policy, place: Place | None) -> str:
    if place is None:
        return "default"
    return f"{printable(place.file)}:{place.line}" if len(policy.names) > 1 else f"line {place.line}"
