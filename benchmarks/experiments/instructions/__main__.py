from ...harness.cells import run_parts
from . import PARTS

if __name__ == "__main__":
    run_parts("instructions", PARTS, None)
