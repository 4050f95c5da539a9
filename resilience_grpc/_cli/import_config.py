import argparse
import sys

from .._authoring.config_reader import ConfigError
from .._authoring.service_config import import_file
from .errors import FOUND_PROBLEMS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a service config in JSON, or its DNS record; the policy is printed"
    )


def run(arguments: argparse.Namespace) -> int:
    try:
        print(import_file(arguments.file), end="")
    except ConfigError as error:
        print(error, file=sys.stderr)
        return FOUND_PROBLEMS
    return 0
