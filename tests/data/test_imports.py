"""No module of the data package imports itself through others, at any level of its code."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import reformer.data
from reformer.data.formats.registry import READERS


def test_the_data_package_has_no_import_circle():
    folder, graph = Path(reformer.data.__file__).parent, {}
    for path in folder.rglob("*.py"):
        name = ".".join(path.relative_to(folder.parents[1]).with_suffix("").parts).removesuffix(".__init__")
        imports = [
            node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)
        ]
        graph[name] = {node.module for node in imports}
        graph[name] |= {f"{node.module}.{each.name}" for node in imports for each in node.names}
    graph["reformer.data.formats.registry"] |= {f"reformer.data.formats.{m}" for m, _ in READERS.values()}
    order = list(TopologicalSorter(graph).static_order())  # raises on a circle
    assert order.index("reformer.data.write") < order.index("reformer.data.signals")
