"""No module of the evaluation package imports itself through others, at any level of its code."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import reformer


def test_the_evaluation_package_has_no_import_circle():
    root = Path(reformer.__file__).parent
    graph = {}
    for path in [root / "__init__.py", *root.glob("evaluation/**/*.py")]:
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        graph[name] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                graph[name] |= {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
            elif isinstance(node, ast.Import):
                graph[name] |= {each.name for each in node.names}
    order = list(TopologicalSorter(graph).static_order())  # raises on a circle
    assert order.index("reformer.evaluation.page") < order.index("reformer.evaluation.report")
