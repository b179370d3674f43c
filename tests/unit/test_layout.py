"""Imports run one way, as docs/architecture.md says, and the front ends use only the public face."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import gateway

ROOT = Path(gateway.__file__).parent
MODULES = {
    ".".join(("gateway", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
# Each package or top-level module imports only from those before it, so no two import each other.
ORDER = """
    errors util spec site slurm lifecycle results formatting store images plan context facts reporting sharing reconcile
    alerts submission schedules views maintenance interactive admin operations remote api front_end
    executor hydra web cli __main__
""".split()  # noqa: SIM905
WORDS = ("__version__", "errors", "util", "spec", "lifecycle.states", "results", "formatting")
FACE = ("api", "front_end")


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


def test_no_package_imports_from_a_later_one():
    def layer(module):
        return ORDER.index(module.split(".")[1])

    assert [(module, each) for module in GRAPH for each in GRAPH[module] if layer(each) > layer(module)] == []


def test_no_modules_import_each_other():
    order = list(TopologicalSorter(GRAPH).static_order())
    assert order.index("gateway.submission.submit") < order.index("gateway.api")


FRONT_ENDS = sorted(module for module in MODULES if module.startswith(("gateway.cli", "gateway.web")))


def is_within(name, prefixes):
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def nodes_of(module):
    return ast.walk(ast.parse(MODULES[module].read_text()))


def taken_from_below_the_face(module):
    """Our own names without `gateway.`, and the database libraries."""
    names = set()
    for node in nodes_of(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names |= {start + alias.name for alias in node.names}
    watched = (name for name in names if is_within(name, ("gateway", "sqlite3", "sqlmodel", "sqlalchemy")))
    short = {name.removeprefix("gateway.") for name in watched}
    return {name for name in short if not is_within(name, (*WORDS, *FACE, "cli", "web")) or "._" in name}


@pytest.mark.parametrize("module", FRONT_ENDS)
def test_a_front_end_imports_only_the_words_and_the_face(module):
    assert taken_from_below_the_face(module) == set()


@pytest.mark.parametrize("module", FRONT_ENDS)
def test_a_front_end_uses_no_private_member_and_no_transaction(module):
    used = [node for node in nodes_of(module) if isinstance(node, ast.Attribute)]
    private = [node for node in used if re.match("_[^_]", node.attr) and ast.unparse(node.value) != "self"]
    assert [ast.unparse(node) for node in private] == []
    assert {node.attr for node in used} & {"database", "transaction"} == set()


def test_every_export_loads_and_every_public_method_is_described():
    assert [getattr(gateway, name).__name__ for name in gateway.__all__] == gateway.__all__
    methods = inspect.getmembers(gateway.Gateway, callable)
    assert [name for name, method in methods if not name.startswith("_") and not method.__doc__] == []


def test_only_the_store_speaks_sql():
    speakers = set()
    for module in MODULES:
        for node in nodes_of(module):
            imported = ast.unparse(node).split()[1] if isinstance(node, ast.Import | ast.ImportFrom) else ""
            on_session = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "session"
            if on_session or is_within(imported, ("sqlite3", "sqlmodel", "sqlalchemy")):
                speakers.add(module)
    assert "gateway.store.queries" in speakers
    assert {module for module in speakers if not module.startswith("gateway.store.")} == set()
