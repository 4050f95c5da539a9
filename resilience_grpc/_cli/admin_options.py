"""How the commands that talk to running processes are told where those are."""

import argparse
import os
import ssl
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import grpc

from .._admin.addresses import split_address
from .._admin.client import AdminClient
from .._admin.errors import AdminError
from .errors import UserError

MAX_ADDRESSES = 1000
_MAX_PEM_BYTES = 1024 * 1024

_T = TypeVar("_T")


def add_admin_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "addresses",
        nargs="+",
        type=_address,
        metavar="ADDRESS",
        help="HOST:PORT of a process's serve_admin(), or a PORT on this machine",
    )
    tls = parser.add_argument_group("TLS", "For admin ports that have credentials. Each implies --tls.")
    tls.add_argument("--tls", action="store_true", help="connect with TLS, trusting the public authorities")
    tls.add_argument("--ca", metavar="FILE", help="trust the certificates in this PEM file instead")
    tls.add_argument("--cert", metavar="FILE", help="present this PEM certificate")
    tls.add_argument("--key", metavar="FILE", help="the unencrypted private key of --cert")
    tls.add_argument("--server-name", metavar="NAME", help="expect this name in the processes' certificates")


@contextmanager
def admin_clients(arguments: argparse.Namespace) -> Iterator[list[AdminClient]]:
    addresses = list(dict.fromkeys(arguments.addresses))
    if len(addresses) > MAX_ADDRESSES:
        raise UserError(f"{len(addresses):,} addresses are more than the limit of {MAX_ADDRESSES:,}")
    credentials = _credentials(arguments)
    with ExitStack() as stack:
        yield [
            stack.enter_context(AdminClient(each, credentials, arguments.server_name)) for each in addresses
        ]


def ask_each(arguments: argparse.Namespace, ask: Callable[[AdminClient], _T]) -> dict[str, _T | AdminError]:
    """All at once, so that one dead process holds up none of the rest."""

    def attempt(client: AdminClient) -> _T | AdminError:
        try:
            return ask(client)
        except AdminError as error:
            return error

    # The clients close first, which is what ends the threads after an interrupt.
    with ThreadPoolExecutor(MAX_ADDRESSES) as pool, admin_clients(arguments) as clients:
        return dict(zip((client.address for client in clients), pool.map(attempt, clients), strict=True))


def _address(text: str) -> str:
    address = f"127.0.0.1:{text}" if text.isdecimal() else text
    try:
        split_address(address)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return address


def _credentials(arguments: argparse.Namespace) -> grpc.ChannelCredentials | None:
    ca, cert, key = arguments.ca, arguments.cert, arguments.key
    if (cert is None) != (key is None):
        raise UserError("--cert and --key go together")
    # An empty value, as from an unset variable, must not quietly mean plain text.
    if not arguments.tls and all(each is None for each in (ca, cert, arguments.server_name)):
        return None
    contents = [None if path is None else _read(path) for path in (ca, key, cert)]
    _check_pem(ca, cert, key)
    return grpc.ssl_channel_credentials(*contents)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_PEM_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path!r}: {error.strerror}") from None
    if len(content) > _MAX_PEM_BYTES:
        raise UserError(f"{path!r} is larger than the limit of {_MAX_PEM_BYTES >> 20} MiB")
    return content


def _check_pem(ca: str | None, cert: str | None, key: str | None) -> None:
    """gRPC reports a bad file only as a failure to connect. A pipe cannot be read twice, so is trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca and os.path.isfile(ca):
            context.load_verify_locations(ca)
    except ssl.SSLError:
        raise UserError(f"{ca!r} holds no PEM certificate") from None
    try:
        if cert and key and os.path.isfile(cert) and os.path.isfile(key):
            context.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise UserError(f"{cert!r} and {key!r} are not a PEM certificate and its unencrypted key") from None
