import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from types import ModuleType

from .._policy.problems import ConfigError, PolicyError, UserError
from . import CANNOT_RUN, FOUND_PROBLEMS

_INTERRUPTED = 130
_BROKEN_PIPE = 141
_TOOLS = {"grpc_tools", "matplotlib", "rich", "starlette", "uvicorn"}
_COMMANDS = {
    "run": "run a program under a policy, with no change to its code",
    "check": "report the errors and risky settings in policy files",
    "explain": "show each effective setting and the line that it came from",
    "schema": "print the JSON Schema of a policy file, for editors",
    "import": "turn a gRPC service config into a policy",
    "suggest": "propose timeouts and limits from a running process",
    "dashboard": "serve a live page of the circuits of running processes",
    "breaker": "force a running process's circuit breaker open or closed",
    "unused": "list the policy entries that no call of running processes has matched",
    "plan": "work out a scenario's availability, deadlines and concurrency",
    "simulate": "run a scenario on a virtual clock, with and without its policies",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if not sys.stdout and argv[:1] == ["run"]:  # The program may not need it.
        sys.stdout = io.StringIO()
    if not sys.stdout:
        return _cannot_run("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(argv)
        sys.stdout.flush()
        return status
    except (PolicyError, ConfigError) as error:
        print(error, file=sys.stderr)
        return FOUND_PROBLEMS
    except UserError as error:
        return _cannot_run(str(error))
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _TOOLS:
            raise
        return _cannot_run(f"this needs {package}: install resilience-grpc with its 'tools' extra")
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _BROKEN_PIPE
    except OSError as error:  # Such as a full disk, or a folder that may not be entered.
        return _cannot_run(str(error))
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Or the interpreter would complain as it flushed the rest on its way out."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="resilience-grpc",
        description="Write, try and watch resilience policies for gRPC.",
        epilog=f"Exits with {FOUND_PROBLEMS} if a file has problems, and {CANNOT_RUN} if it cannot run.",
    )
    parser.add_argument("--version", action="version", version=_version())
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        # Only the chosen command is imported, so that none pays for another's libraries.
        if argv[:1] == [name]:
            module = module_of(name)
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    # What follows is another program's, whatever it looks like.
    end = argv.index("--") if argv[:1] == ["run"] and "--" in argv else len(argv)
    arguments = parser.parse_args(argv[:end], argparse.Namespace(program=argv[end + 1 :]))
    return int(arguments.run(arguments))


def module_of(command: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{'import_config' if command == 'import' else command}")


def _version() -> str:
    try:
        return metadata.version("resilience-grpc")
    except metadata.PackageNotFoundError:
        return "unknown, because this copy is not installed"


def _cannot_run(message: str) -> int:
    print(f"resilience-grpc: {message}", file=sys.stderr)
    return CANNOT_RUN
