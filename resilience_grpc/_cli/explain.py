import argparse

from .._authoring.explanation import UnclearName, explain_file, explain_method
from .._policy.loader import load_file
from .errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a policy")
    parser.add_argument(
        "method",
        metavar="METHOD",
        nargs="?",
        help="package.Service/Method, a service, or a method's own name; without it, all that the file names",
    )


def run(arguments: argparse.Namespace) -> int:
    policy = load_file(arguments.file)
    lines = explain_file(policy) if arguments.method is None else explain_method(policy, arguments.method)
    try:
        for line in lines:
            print(line)
    except UnclearName as error:
        raise UserError(str(error)) from None
    return 0
