import argparse

from .._authoring.service_config import import_file
from .policy_options import add_proto_options, services_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a service config in JSON, or its DNS record; the policy is printed"
    )
    add_proto_options(parser, "marking as read_only the methods whose protos say NO_SIDE_EFFECTS")


def run(arguments: argparse.Namespace) -> int:
    print(import_file(arguments.file, services_of(arguments)), end="")
    return 0
