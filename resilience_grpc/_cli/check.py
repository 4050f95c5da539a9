import argparse
from collections import Counter
from pathlib import Path

from .._authoring.findings import check_policy
from .._authoring.protos import ProtoError, Services, read_services
from .errors import FOUND_PROBLEMS, UserError
from .overlays import add_overlay_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a policy; one that ends in .proto is taken as --proto"
    )
    add_overlay_option(parser)
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    protos = parser.add_argument_group("checking names and stub responses (each may be repeated)")
    for flags, metavar, kind, meaning in (
        (["--proto"], "PATH", Path, "a .proto file, or a folder of them; needs the 'tools' extra"),
        (["-I", "--proto-path"], "FOLDER", Path, "a root of the protos' imports"),
        (["--descriptor-set"], "FILE", Path, "as written by protoc --include_imports --descriptor_set_out"),
        (["--assume"], "NAME", str, "a service or service/method that need not be in the protos"),
    ):
        protos.add_argument(*flags, metavar=metavar, type=kind, action="append", default=[], help=meaning)


def run(arguments: argparse.Namespace) -> int:
    policies = [file for file in dict.fromkeys(arguments.files) if not file.endswith(".proto")]
    if not policies:
        raise UserError("name a policy file to check, as well as the protos")
    services = _services(arguments)
    counts: Counter[str] = Counter()
    # An overlay's own mistakes are met again with each policy that it goes over.
    findings = dict.fromkeys(
        finding
        for file in policies
        for finding in check_policy([file, *arguments.overlay], services, set(arguments.assume))
    )
    for finding in findings:
        counts[finding.severity] += 1
        print(finding)
    found = " and ".join(_counted(count, severity) for severity, count in sorted(counts.items()))
    print(f"Checked {_counted(len({*policies, *arguments.overlay}), 'file')}: {found or 'no problems'}.")
    return FOUND_PROBLEMS if counts["error"] or (arguments.strict and counts["warning"]) else 0


def _services(arguments: argparse.Namespace) -> Services | None:
    protos = [*arguments.proto, *(Path(file) for file in arguments.files if file.endswith(".proto"))]
    if not (protos or arguments.descriptor_set):
        if arguments.proto_path:
            raise UserError("-I only says where imports are; name the protos to check against with --proto")
        return None
    try:
        return read_services(protos, arguments.proto_path, arguments.descriptor_set)
    except ProtoError as error:
        raise UserError(str(error)) from None


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
