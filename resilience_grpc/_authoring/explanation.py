"""The text of `explain`."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from .._policy.levels import Level, Side
from .._policy.loader import METHOD_NAME, SERVICE_NAME, SIDES, Policy
from .._policy.problems import quote
from .effective import OFF, Value, level_values, side_values
from .names import some_of, suggest, suggest_service
from .service_plans import ANY_METHOD, ServicePlans, Sharers

_ANY_SERVICE = "*"
_SHARERS_IN_AN_OVERVIEW = 6
_WIDEST_ALIGNED_VALUE = 24
_WIDTH = 110


class UnclearName(Exception):
    pass


def explain_file(policy: Policy) -> Iterator[str]:
    for name in SIDES:
        side: Side[Any] = getattr(policy, name)
        yield from _block(f"{name}: the whole process", side_values(policy, name))
        methods = _methods_by_service(side)
        for service in (_ANY_SERVICE, *side.services):
            plans = ServicePlans(policy, name, service, methods[service])
            for method in (ANY_METHOD, *methods[service]):
                level = side.level_for(service, method)
                title = f"{name}: {level.name}"
                yield from _level_block(title, policy, level, plans, method, _SHARERS_IN_AN_OVERVIEW)


def explain_method(policy: Policy, name: str) -> Iterator[str]:
    service, method = _resolve(policy, name)
    yield from _warning_if_unnamed(policy, service, method)
    for side_name in SIDES:
        side: Side[Any] = getattr(policy, side_name)
        methods = _methods_by_service(side)[service]
        plans = ServicePlans(policy, side_name, service, methods)
        title = f"{side_name}: {service}/{method}".removesuffix(f"/{ANY_METHOD}")
        yield from _level_block(title, policy, side.level_for(service, method), plans, method, len(methods))
        yield from _block(f"{side_name}: the whole process", side_values(policy, side_name))


def _methods_by_service(side: Side[Any]) -> defaultdict[str, list[str]]:
    methods = defaultdict(list)
    for service, method in side.methods:
        methods[service].append(method)
    return methods


def _named(policy: Policy) -> tuple[list[str], list[tuple[str, str]]]:
    client, server = policy.client, policy.server
    return list({**client.services, **server.services}), list({**client.methods, **server.methods})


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
            raise UnclearName(f"{quote(name)} is a method of {some_of(owners)}; write package.Service/Method")
        # In a.b.C, C is a method if b is a service. By convention a package is in lower case.
        if service not in services and not service.rpartition(".")[2][:1].isupper():
            if not service:
                hint = suggest(name, [each for _, each in methods]) or suggest_service(name, services)
                raise UnclearName(f"the file does not name {quote(name)}: write package.Service/Method{hint}")
            service, method = name, ANY_METHOD
    if not (SERVICE_NAME.fullmatch(service) and (method == ANY_METHOD or METHOD_NAME.fullmatch(method))):
        raise UnclearName(f"{quote(typed)} is not a name such as package.Service/Method")
    return service, method


def _warning_if_unnamed(policy: Policy, service: str, method: str) -> Iterator[str]:
    services, methods = _named(policy)
    if service not in services:
        hint = suggest_service(service, services)
        yield f"The file does not name {service}, so it gets the defaults{hint or '.'}\n"
    elif method != ANY_METHOD and (service, method) not in methods:
        hint = suggest(method, [each for owner, each in methods if owner == service])
        yield f"The file does not name {method}, so it gets the settings of its service{hint or '.'}\n"


def _level_block(
    title: str, policy: Policy, level: Level[Any], plans: ServicePlans, method: str, most_sharers: int
) -> Iterator[str]:
    remarks = {
        **dict.fromkeys(plans.exemptions(method), "does not apply to this service"),
        **dict.fromkeys(plans.skips_streams(method), "not for streams"),
        "isolation": "only for commands",
    }
    values = []
    for value in level_values(policy, level):
        remark = remarks.get(value.key) or remarks.get(value.key.partition(".")[0], "")
        values.append(value if value.text == OFF else value._replace(remark=remark))
    states = [
        f"  state of {sharers.mechanism}: {_sharing(sharers, level, method, most_sharers)}"
        for sharers in plans.sharers(method)
    ]
    return _block(title, values, states)


def _sharing(sharers: Sharers, level: Level[Any], method: str, most: int) -> str:
    mechanism, named, has_unnamed = sharers
    if mechanism == "load_shedding":
        return "shared by the whole server"
    if has_unnamed and named:
        return f"shared by {some_of(named, most)}, and the service's unnamed methods"
    if has_unnamed:
        return "shared by the service's unnamed methods" if level.parent else "one for each service"
    if len(named) > 1:
        return f"shared by {some_of(named, most)}"
    if method == ANY_METHOD:
        return "one for each method"
    if getattr(getattr(level.settings, mechanism), "per", None) == "service":
        return "this method's own, because its settings are not the service's"
    return "this method's own"


def _block(title: str, values: Iterable[Value], states: Iterable[str] = ()) -> Iterator[str]:
    rows, off = [], []
    for value in values:
        if value.text == OFF and value.place is None and "." not in value.key:
            off.append(value.key)
        else:
            rows.append(value)
    key_width = max(len(row.key) for row in rows)
    text_width = max(len(row.text) for row in rows if len(row.text) <= _WIDEST_ALIGNED_VALUE)
    yield title
    for row in rows:
        source = f"line {row.place.line}" if row.place else "default"
        yield f"  {row.key:{key_width}}  {row.text:{text_width}}  {source:9}  {row.remark}".rstrip()
    if off:
        yield textwrap.fill(f"  off by default: {', '.join(off)}", _WIDTH, subsequent_indent="    ")
    yield from states
    yield ""
