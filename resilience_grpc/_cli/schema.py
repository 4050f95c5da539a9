import argparse
import json

from .._authoring.json_schema import policy_schema
from .._authoring.reference import policy_reference


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--markdown", action="store_true", help="print the reference of every key instead")


def run(arguments: argparse.Namespace) -> int:
    if arguments.markdown:
        print(policy_reference(), end="")
    else:
        print(json.dumps(policy_schema(), indent=2))
    return 0
