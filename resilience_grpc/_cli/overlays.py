import argparse


def add_overlay_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overlay",
        metavar="FILE",
        action="append",
        default=[],
        help="a file whose settings go over the policy's; if it is repeated, later files win",
    )
