"""Every package that the source imports is declared, with a bound."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
# Each is pinned by the declared package that it is a part of.
PARTS = {"dvc_data", "dvc_objects", "llvmlite", "pydantic_core", "starlette", "pytorch_lightning"}


def imported():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_no_import_is_undeclared_or_unbounded():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines
    ]
    requirements = map(Requirement, [*project["dependencies"], *extras])
    bounded = {canonicalize_name(one.name) for one in requirements if one.specifier}
    modules = (
        {name.partition(".")[0] for name in imported()} - sys.stdlib_module_names - {"matchwright", *PARTS}
    )
    providers = packages_distributions() | {"ruamel": ["ruamel.yaml"]}
    assert [name for name in modules if bounded.isdisjoint(map(canonicalize_name, providers[name]))] == []
