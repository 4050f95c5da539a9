"""Runs the bookstore and prints its addresses, until Ctrl-C."""

import argparse
import os
import signal
import sys

from .launcher.interrupts import exit_quietly_on_interrupt


def main() -> None:
    # Imported here, so that Ctrl-C during these slow imports is quiet too.
    from resilience_grpc import PolicyError

    from .launcher.store import open_store
    from .launcher.variant import POLICIES, Variant

    parser = argparse.ArgumentParser(prog="python -m examples.bookstore.run", description=__doc__)
    parser.add_argument("--policy", default=POLICIES.policy, help="default: policies/bookstore.yaml")
    variant = Variant(os.path.abspath(parser.parse_args().policy))
    try:
        with open_store(variant) as store:
            for name, process in store.processes.items():
                print(f"{name:<16} {process.address:<16} pid {process.pid}")
            print("The store is open. Ctrl-C closes it.", flush=True)
            while True:
                signal.pause()
    except PolicyError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    with exit_quietly_on_interrupt():
        main()
