"""Imports run one way, and a recipe can be copied on its own."""

import ast
import sys
from pathlib import Path

import pytest

import labsupport

PACKAGE = Path(labsupport.__file__).parent
LAYERS = [  # a part may import only from the lines below its own
    "__main__ __init__ pytest_plugin",
    # content
    "capstone topologies",
    "views",
    "sale demos",
    "orders recipes",
    # machinery
    "cli",
    "classroom",
    "lab",
    "display",
    "checking",
    "race",
    "backends",
    "errors files",
]
DEPTH = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_imports_run_one_way():
    upward = [
        (path.name, name[1])
        for path in PACKAGE.rglob("*.py")
        for part in [path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for name in imported_by(path)
        if name[0] == "labsupport"
        and name[1] not in (part, *labsupport.__all__)
        and DEPTH[name[1]] <= DEPTH[part]
    ]
    assert upward == []


@pytest.mark.parametrize("path", sorted(PACKAGE.glob("recipes/*.py")), ids=lambda path: path.stem)
def test_a_recipe_needs_only_redis_py(path):
    assert {name[0] for name in imported_by(path)} <= {"redis", *sys.stdlib_module_names}


def test_the_recipes_copies_of_send_once_agree():
    """Each has its own, so that it can be copied alone. The stream worker's gives bytes."""
    copies = [
        ast.dump(node)
        for path in PACKAGE.glob("recipes/*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if getattr(node, "name", "") == "_send_once" and path.stem != "stream_worker"
    ]
    assert len(copies) > 1 and len(set(copies)) == 1
