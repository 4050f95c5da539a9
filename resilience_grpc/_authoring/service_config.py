"""A gRPC service config as a policy.

In a service config the most specific entry replaces the others, where a policy's levels merge. So each
level here also turns off whatever it would otherwise inherit.
"""

import textwrap
from collections.abc import Iterator
from typing import Any

import yaml

from .._policy import values
from .._policy.layers import Subject
from .._policy.levels import RIVALS
from .._policy.loader import METHOD_NAME, SERVICE_NAME, read_file
from .._policy.problems import quote, some_of
from .._policy.ring_hash import affinity_in
from .._policy.schema import RetryBudget
from .._policy.yaml_reader import MAX_BYTES
from .config_choices import find_config
from .config_reader import Fields, Remarks, as_name, read_json
from .method_config import METHOD_KEYS, Settings, settings_of
from .protos import Services
from .reads import has_no_side_effects

# However full each entry is, the policy for this many names is within the loader's limit on values.
MAX_NAMES = 10_000
_WIDTH = 110

_BALANCING = ("loadBalancingConfig", "loadBalancingPolicy")  # grpcio reads only the first that is there.
_STAYS_WITH_THE_CHANNEL = (*_BALANCING, "healthCheckConfig")
_TOP_KEYS = ("methodConfig", "retryThrottling", *_STAYS_WITH_THE_CHANNEL)
_EVERYTHING = Subject()


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True  # So that one method can be changed without changing the rest.


# None is written as `off`, which as text would be quoted.
_Dumper.add_representer(
    type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:bool", "off")
)


def import_file(path: str, services: Services | None = None) -> str:
    """Raises PolicyError if it is not JSON, and ConfigError if its meaning is unclear."""
    remarks = Remarks(path)
    config = find_config(read_json(read_file(path), path), _TOP_KEYS, remarks)
    entries, subjects = _entries(config, remarks)
    replicas = _replicas(config)
    for key in _STAYS_WITH_THE_CHANNEL:
        if key in config and not (replicas and key in _BALANCING):
            config.note(f"{key} does not carry over: keep it in the channel's service config.")
    client = {"replicas": replicas} | _levels(entries)
    if "timeout" in entries.get(_EVERYTHING, {}):
        config.note("a timeout under defaults skips streams. To limit a stream, name its service or method.")
    throttling = config.section("retryThrottling", ("maxTokens", "tokenRatio"))
    if any(settings.keys() & RIVALS for settings in entries.values()):
        client["defaults"]["retry_budget"] = _budget(config, throttling)
        config.note("take retryPolicy and hedgingPolicy out of the channel's service config, or both retry.")
    elif throttling:
        throttling.note("nothing is retried or hedged, so it is left out.")
    if any(entries.values()):
        _mark_reads(client["services"], entries, services, config)
    remarks.raise_if_mistaken()
    if remarks.not_understood and not (replicas or any(entries.values())):
        for place, message in remarks.not_understood:
            remarks.mistake(place, message)
        raise remarks.fatal("", "nothing else in the file carries over, so the policy would be empty")

    client = {key: section for key, section in client.items() if section}
    document = {"version": 1, "client": client} if client else {"version": 1}
    body = yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, default_flow_style=None if client else False, width=_WIDTH
    )
    text = "".join(f"{line}\n" for line in _comments(remarks, subjects)) + body
    if len(text) > MAX_BYTES:
        raise remarks.fatal(
            config.path, f"its policy would be larger than the limit of {MAX_BYTES >> 20} MiB"
        )
    return text


def _replicas(config: Fields) -> Settings:
    balancing = next((config.value(key, lambda each: each) for key in _BALANCING if key in config), None)
    try:
        if (affinity := affinity_in(balancing)) is None:
            return {}
    except ValueError as error:
        config.note(
            f"ring_hash is left out, because {error}. Set client.replicas.affinity to a metadata key."
        )
        return {}
    config.note(
        "ring_hash becomes replicas.affinity, which needs a channel from resilience.channel. Its hash is not "
        "gRPC's, so keys move once. Ring sizes, and any policy around ring_hash, are left out."
    )
    return {"affinity": affinity}


def _entries(config: Fields, remarks: Remarks) -> tuple[dict[Subject, Settings], dict[str, str]]:
    """The settings for each name, and what the entry at each path is about."""
    entries: dict[Subject, Settings] = {}
    subjects: dict[str, str] = {}
    for entry in config.sections("methodConfig", METHOD_KEYS):
        names = [name for fields in entry.sections("name", ("service", "method")) if (name := _name(fields))]
        if not names:
            entry.not_understood("it names no method, so it is left out.")
            continue
        settings = settings_of(entry)
        subjects[entry.path] = some_of([str(name) for name in dict.fromkeys(names)], most=1)
        for name in names:
            if entries.setdefault(name, settings) != settings:
                entry.note(f"{name} is also in an earlier entry with other settings, which are kept.")
        if len(entries) > MAX_NAMES:
            config.mistake(f"it names more than the limit of {MAX_NAMES:,} services and methods")
            remarks.raise_if_mistaken()
    return entries, subjects


def _name(fields: Fields) -> Subject | None:
    service, method = fields.value("service", as_name) or "", fields.value("method", as_name) or ""
    name = Subject(service=service.strip(), method=method.strip())
    if fields.has_unknown_keys and not name.method:
        fields.mistake(
            "with an unknown key and no method, it is unclear what it names; use service and method"
        )
        return None
    if name == _EVERYTHING:
        return name
    if not (SERVICE_NAME.fullmatch(name.service) and (not name.method or METHOD_NAME.fullmatch(name.method))):
        fields.not_understood(
            f"no call has the service {quote(name.service)} and method {quote(name.method)}: left out."
        )
        return None
    if name != Subject(service=service, method=method):
        fields.note(f"the spaces around {name} are dropped. With them, gRPC matched no call to this entry.")
    return name


def _levels(entries: dict[Subject, Settings]) -> dict[str, Any]:
    defaults = entries.get(_EVERYTHING, {})
    services: dict[str, Settings] = {}
    for name, settings in entries.items():
        if name == _EVERYTHING:
            continue
        whole_service = entries.get(name._replace(method=""))
        if name.service not in services:
            services[name.service] = {} if whole_service is None else _replacing(whole_service, defaults)
        if name.method:
            inherited = defaults if whole_service is None else whole_service
            services[name.service].setdefault("methods", {})[name.method] = _replacing(settings, inherited)
    return {"defaults": dict(defaults), "services": services}


def _replacing(own: Settings, inherited: Settings) -> Settings:
    undone: Settings = {
        key: None for key in ("timeout", *RIVALS) if key in inherited and RIVALS.get(key) not in own
    }
    if inherited.get("wait_for_ready"):
        undone["wait_for_ready"] = False
    if "retry" in own and "attempt_timeout" in inherited.get("retry", {}):
        own = own | {"retry": own["retry"] | {"attempt_timeout": own["retry"].get("attempt_timeout")}}
    return own | {key: value for key, value in undone.items() if key not in own}


def _mark_reads(
    written: dict[str, Settings], entries: dict[Subject, Settings], services: Services | None, config: Fields
) -> None:
    """Only a proto can say that a method is a read. Retry settings cannot, since writes are retried too."""
    reads = [
        Subject(service=service, method=name)
        for service, methods in (services or {}).items()
        for name, method in methods.items()
        if has_no_side_effects(method) and (service in written or _EVERYTHING in entries)
    ]
    if len({*entries, *reads}) > MAX_NAMES:
        config.mistake(f"with the reads in the protos, it has more than the limit of {MAX_NAMES:,} names")
    for _, service, name, _ in reads:
        methods = written.setdefault(service, {}).setdefault("methods", {})
        methods[name] = {"read_only": True} | methods.get(name, {})
    if reads:
        known = "read_only is set where the protos say NO_SIDE_EFFECTS. Add it to any other method"
    else:
        known = "a service config does not say which methods only read. Add 'read_only: true' to each method"
    config.note(f"{known} that changes nothing, so that its calls end when their request's caller leaves.")


def _budget(config: Fields, throttling: Fields | None) -> Settings | None:
    if throttling is None:
        config.note(
            "with no retryThrottling, nothing limited retries, so retry_budget is off. Delete that key to "
            "keep them to a share of the traffic."
        )
        return None
    tokens = throttling.value("maxTokens", values.number(0, 1_000_000))
    ratio = throttling.value("tokenRatio", values.number(0, 100))
    if "maxTokens" not in throttling or "tokenRatio" not in throttling:
        throttling.mistake("it needs both maxTokens and tokenRatio")
    throttling.note(
        "retry_budget is the nearest thing. It counts over a window of time and for each service, where the "
        "tokens were counted for a whole server."
    )
    # gRPC stops retrying when half of the tokens are gone, so that half is the reserve.
    reserve = (tokens or 0) / 2 / RetryBudget.model_fields["window"].default
    return {"ratio": values.show_ratio(ratio or 0), "min_per_second": round(reserve, 6)}


def _comments(remarks: Remarks, subjects: dict[str, str]) -> Iterator[str]:
    yield "# Imported from a gRPC service config."
    if remarks.notes:
        yield "#"
    for path, note in remarks.notes:
        subject = subjects.get(path) or subjects.get(path.rpartition(".")[0])
        where = f"{path} ({subject})" if subject and ".name[" not in path else path
        text = f"{where}: {note}" if where else f"Note: {note}"
        # The config's own text is already quoted. In ASCII it also survives any shell's redirection.
        text = text.encode("ascii", "backslashreplace").decode()
        yield from textwrap.wrap(
            text, _WIDTH, initial_indent="# - ", subsequent_indent="#   ", break_on_hyphens=False
        )
