"""The Python client's imports point one way, including those that only type checkers follow."""

import ast
import graphlib

from conftest import PYTHON_CLIENT_DIR

IMPORTS = {
    path.stem: {
        (node.module if node.level else node.module.partition(".")[2]) or "__init__"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("gemmd"))
    }
    for path in (PYTHON_CLIENT_DIR / "gemmd").glob("*.py")
}


def test_no_modules_form_a_circle():
    assert "_client" in graphlib.TopologicalSorter(IMPORTS).static_order()


def test_dask_uses_only_what_the_package_exports():
    own = {"dask", "_failover", "_sums"}
    assert set().union(*map(IMPORTS.get, own)) - own == {"__init__"}
