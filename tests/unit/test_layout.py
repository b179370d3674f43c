"""Imports run one way, as docs/architecture.md says."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import gateway

ROOT = Path(gateway.__file__).parent
MODULES = {
    ".".join(("gateway", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
LAYERS = [
    *("errors util", "spec", "site", "slurm", "lifecycle", "results formatting", "store", "images", "plan", "context"),
    *("submission tracking reporting sharing alerts", "maintenance", "interactive", "admin", "api", "web", "cli"),
    "__main__",
]


def imports_of(module):
    """Also those inside functions, but not the package's front, which loads nothing until it is used."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in MODULES else node.module for name in inner}
    return names & MODULES.keys() - {"gateway"}


GRAPH = {module: imports_of(module) for module in MODULES.keys() - {"gateway"}}


def test_no_module_imports_from_a_later_layer():
    def layer(module):
        part = module.replace("util.formatting", "formatting").split(".")[1]
        return next(index for index, names in enumerate(LAYERS) if part in names.split())

    assert [(module, each) for module in GRAPH for each in GRAPH[module] if layer(each) > layer(module)] == []


def test_no_modules_import_each_other():
    order = list(TopologicalSorter(GRAPH).static_order())
    assert order.index("gateway.submission.submit") < order.index("gateway.api")
