"""Lists the names, signatures, options, keys and metrics that users may rely on."""

import argparse
import inspect

import resilience_grpc
from resilience_grpc import testing
from resilience_grpc._admin.server import AdminServer
from resilience_grpc._cli.main import _COMMANDS, module_of
from resilience_grpc._mechanisms.histogram import Histogram
from resilience_grpc._policy.problems import Problem
from resilience_grpc._policy.schema import ClientService, PolicyFile, ServerService
from resilience_grpc._policy.validation import fields_of
from resilience_grpc._simulation.scenario.schema import ScenarioFile
from resilience_grpc._telemetry import metrics, snapshot

SNAPSHOTS = [
    each for each in vars(snapshot).values() if inspect.isclass(each) and inspect.getmodule(each) is snapshot
]
RETURNED = [AdminServer, Histogram, Problem, *SNAPSHOTS]


def signature(function):
    found = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(inspect.Signature(parameters))


def names(owner, prefix):
    if not inspect.isclass(owner):
        return [prefix + (signature(owner) if callable(owner) else "")]
    public = [name for name in {*vars(owner), *inspect.get_annotations(owner)} if not name.startswith("_")]
    members = {name: getattr(owner, name, None) for name in public}
    return [prefix] + [
        f"{prefix}.{name}{signature(member) if inspect.isroutine(member) else ''}"
        for name, member in members.items()
    ]


def keys(model, prefix):
    for name, nesting in fields_of(model).items():
        if nesting is None:
            yield f"{prefix}{name}"
        elif nesting.model not in (ClientService, ServerService):  # They have the keys of `defaults`.
            yield from keys(nesting.model, f"{prefix}{name}.")


def options(name):
    parser = argparse.ArgumentParser(add_help=False)
    module_of(name).add_arguments(parser)
    return [
        f"command {name} {' '.join(each.option_strings) or each.dest.upper()}"
        for each in parser._actions
        if each.help != argparse.SUPPRESS
    ]


def public_api():
    lines = {*keys(PolicyFile, "policy "), *keys(ScenarioFile, "scenario ")}
    for name in resilience_grpc.__all__:
        lines.update(names(getattr(resilience_grpc, name), name))
    for name in testing.__all__:
        lines.update(names(getattr(testing, name), f"testing.{name}"))
    for returned in RETURNED:
        lines.update(names(returned, f"returned {returned.__name__}"))
    for name in _COMMANDS:
        lines.update(options(name))
    lines.update(f"metric resilience.{name}" for name in metrics._COUNTERS | metrics._GAUGES)
    return sorted(lines)
