"""The package's shape: no import circles, and nothing outside a codec knows its type."""

import ast
import graphlib
from pathlib import Path

import pytest

from reformer.codecs.registry import BLIND

PACKAGE = Path(__file__).parents[1] / "reformer"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(module):
    """Wherever the statement stands: in a function, or for the type checker."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in MODULES else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_there_are_no_import_circles():
    graph = {module: set(imported(module)) & MODULES.keys() for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize("kind", BLIND)
def test_only_the_registry_imports_a_codec(kind):
    package = f"reformer.codecs.{kind}"
    users = {module for module in MODULES if any(name.startswith(package) for name in imported(module))}
    assert {module for module in users if not module.startswith(package)} == {"reformer.codecs.registry"}


def test_estimators_know_no_models_and_judges_share_none_of_them():
    for module in MODULES:
        uses = {name.split(".")[1] for name in imported(module) if name.startswith("reformer.")}
        if module.startswith("reformer.dsp"):
            assert uses <= {"dsp", "data"}, module
        if module.startswith("reformer.evaluation"):
            assert not uses & {"dsp", "channel", "codecs"}, module
