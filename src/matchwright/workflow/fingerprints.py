"""Hashes of the code behind each stage, so that an upgrade or an edited plug-in reruns what it affects.

Library code is no file of a project. DVC sees it as fingerprints.json, a params dependency of every stage.
"""

import ast
import functools
import hashlib
import importlib.machinery
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from matchwright.files import write_json
from matchwright.plugins import is_import_path
from matchwright.workflow.layout import STAGES, Layout

VERSION = 1
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^\s*(?:from|import) matchwright((?:\.\w+)+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)

# The sections of params.yaml whose plug-ins a stage calls. Later stages load what earlier ones stored.
_PLUG_IN_SECTIONS = {
    "generate": ("data",),
    "rivals": ("rivals",),
    "tune": ("train", "tune", "guard"),
    "select": ("rivals", "train", "guard"),
    "evaluate": ("rivals", "train", "guard"),
}


def digest(files: Mapping[str, bytes]) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint(root: Path, params: Mapping[str, Any], stage: str) -> dict[str, str]:
    found = {"library": library_hash(stage)}
    if sources := plug_in_sources(root, [params[section] for section in _PLUG_IN_SECTIONS[stage]]):
        found["plug_ins"] = digest(sources)
    return found


def write_fingerprints(root: Path, params: Mapping[str, Any]) -> None:
    content = {"version": VERSION} | {stage: fingerprint(root, params, stage) for stage in STAGES}
    target = Layout(root).fingerprints
    # It is derived, so whatever it held before is of no interest.
    if not target.exists() or target.read_bytes() != (json.dumps(content, indent=2) + "\n").encode():
        write_json(target, content)


@functools.cache
def library_hash(stage: str) -> str:
    files = {path.relative_to(_PACKAGE).as_posix(): path.read_bytes() for path in library_files(stage)}
    return digest(files)


def library_files(stage: str) -> set[Path]:
    """The modules that the stage's step imports, at any depth, and the data files beside them."""
    params = _PACKAGE / "project" / "params.py"  # It holds defaults, but imports the settings of every stage.
    found, waiting = {params}, [_PACKAGE / "project" / "steps" / f"{stage}.py"]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _library_imports(path)
    for folder in {path.parent for path in found} - {_PACKAGE}:
        found.update(_data_files(folder))
    return found


@functools.cache
def _library_imports(path: Path) -> list[Path]:
    imported: list[Path] = []
    for module, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
        # The rest of `project` moves data about, and has no bearing on results.
        if not module.startswith(".project") or module.startswith(".project.steps"):
            base = _PACKAGE.joinpath(*module.split("."))
            for place in (base, *(base / name for name in re.findall(r"\w+", names))):
                imported += filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))
    return imported


def _data_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__pycache__" or path.suffix == ".py":
            continue
        if path.is_file():
            yield path
        elif not (path / "__init__.py").exists():
            yield from _data_files(path)


def plug_in_sources(root: Path, settings: object) -> dict[str, bytes]:
    """The modules that `settings` name by import path, and the user's modules that those import."""
    sources: dict[str, bytes] = {}
    for module in {text.partition(":")[0] for text in _texts(settings) if is_import_path(text)}:
        if not module.startswith("matchwright."):
            _collect(module, [str(root), *filter(None, sys.path)], str(root), sources)
    return sources


def own_sources(root: Path, settings: object) -> dict[str, bytes]:
    """Those of the plug-ins' sources that are files of the project."""
    return {name: code for name, code in plug_in_sources(root, settings).items() if (root / name).exists()}


def _collect(module: str, search: list[str], root: str, sources: dict[str, bytes]) -> None:
    parts = module.split(".")
    places = search
    for depth in range(1, len(parts) + 1):
        spec = importlib.machinery.PathFinder.find_spec(parts[depth - 1], places)
        if spec is None:
            return
        is_package = spec.submodule_search_locations is not None
        name = "/".join(parts[:depth]) + ("/__init__.py" if is_package else ".py")
        if spec.origin and spec.origin.endswith(".py") and name not in sources:
            sources[name] = Path(spec.origin).read_bytes()
            for imported in _imports(sources[name], parts[: depth if is_package else depth - 1]):
                # Within the plug-in's own package and the project; other libraries are not followed.
                own = imported.partition(".")[0] == parts[0]
                _collect(imported, search if own else [root], root, sources)
        places = list(spec.submodule_search_locations or ())


def _imports(source: bytes, package: list[str]) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)


def _texts(value: object) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
