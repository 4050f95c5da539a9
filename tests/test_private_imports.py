"""Only tests/support knows the package's private layout, so that a refactoring changes one folder."""

import ast
import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
PACKAGE = "resilience_grpc"
PRIVATE_MODULE = re.compile(rf"\b{PACKAGE}(?:\.\w+)*?\._(?!_)\w+")

EXEMPT = {"support"}


def private_modules(source):
    # The text is searched too, for scripts that run in a subprocess and for names given to monkeypatch.
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    names = [f"{node.module}.{alias.name}" for node in imports for alias in node.names]
    return set(PRIVATE_MODULE.findall("\n".join([source, *names])))


def test_only_the_support_folder_imports_private_modules():
    found = {
        str(name): modules
        for path in TESTS.rglob("*.py")
        if (name := path.relative_to(TESTS)).parts[0] not in EXEMPT
        and (modules := private_modules(path.read_text(encoding="utf-8")))
    }
    assert found == {}, "import these through a module in tests/support"


@pytest.mark.parametrize(
    "source",
    [
        "import {}._core.wire",
        "from {}._core import wire",
        "from {} import Resilience, _core as core",
        "importlib.import_module('{}._core')",
    ],
)
def test_each_way_to_import_a_private_module_is_noticed(source):
    assert private_modules(source.format(PACKAGE)) == {f"{PACKAGE}._core"}
