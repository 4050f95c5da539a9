"""Whether `import resilience_grpc` loads anything of the `tools` extra."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from ..harness.bench import Bench
from ..harness.report import title
from ..harness.targets import Target, print_targets

_ROOT = Path(__file__).parents[2]
# grpcio itself imports grpc_tools wherever that is installed.
_PROBE = """
import sys, grpc
before = set(sys.modules)
import resilience_grpc
print(*set(sys.modules) - before)
"""


async def measure(bench: Bench) -> None:
    extra = tomllib.loads((_ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["tools"]
    tools = {re.split(r"[^\w-]", requirement)[0].lower() for requirement in extra}
    owners = {
        package: tools.intersection(map(str.lower, names))
        for package, names in packages_distributions().items()
    }
    modules = subprocess.check_output([sys.executable, "-c", _PROBE], cwd=_ROOT, text=True).split()
    loaded = {tool for module in modules for tool in owners.get(module.partition(".")[0], ())}
    installed = set().union(*owners.values())

    title(
        "Imports",
        f"`import resilience_grpc` loads {len(modules)} modules beyond grpcio's. "
        f"Installed of the `tools` extra: {', '.join(sorted(installed)) or 'nothing'}. "
        f"Loaded: {', '.join(sorted(loaded)) or 'nothing'}.",
    )
    print_targets([Target("Packages of the `tools` extra that are loaded", len(loaded), "d", 0)])
