"""Hashes of the code behind each stage and of the files that it reads, so that an edit reruns the stage.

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
from typing import Any, NamedTuple

from pydantic import BaseModel

from matchwright.files import file_digest, write_json
from matchwright.layout import Layout
from matchwright.pipeline.task import task_for, task_with
from matchwright.plugins import import_folders, is_import_path

VERSION = 1
_PACKAGE = Path(__file__).parents[1]
_TASKS = (".pipeline.matching", ".pipeline.own_trainer")
_IMPORT = re.compile(r"^\s*(?:from|import) matchwright((?:\.\w+)+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


class Reads(NamedTuple):
    """What the user's code was seen to depend on in a stage, by path from the project's folder."""

    files: list[str]  # small ones that it opened, which travel with a run and its model
    other_files: list[str]  # large, hidden or merely named ones, and folders of data, which stay here


def digest(files: Mapping[str, bytes]) -> str:
    """A short hash of `files`, by name."""
    return _digest_of({name: hashlib.sha256(content).hexdigest() for name, content in files.items()})


def _digest_of(hashes: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:16]


def file_digests(root: Path, folders: Iterable[Path]) -> dict[str, bytes]:
    """For `digest`: a hash in place of the content of each file in `folders`, by its path from `root`."""
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(root).as_posix(): _hash_at(path).encode() for path in files}


def _hash_at(path: Path) -> str:
    if path.is_dir():
        return digest(file_digests(path, [path]))
    return _digest_of({"": file_digest(path)}) if path.is_file() else "missing"


def fingerprint(root: Path, params: Any, stage: str) -> dict[str, Any]:
    """The hashes of all that decides a stage's result, besides params.yaml and its inputs in dvc.yaml.

    Args:
        root: The project's folder.
        params: Its settings.
        stage: A key of fingerprints.json.
    """
    model: Any = type(params)
    plain = params.plain()
    found: dict[str, Any] = {"library": _hash_of(library_files(model, stage))}
    sections = task_with(model.model_fields).code[stage].sections
    if sources := plug_in_sources(root, [plain[section] for section in sections]):
        found["plug_ins"] = digest(sources)
    if "trainer" in sections and (listed := params.trainer.listed(root)):
        found["listed"] = _digest_of({str(path.relative_to(root)): _hash_at(path) for path in listed})
    for kind, names in noted_reads(root, stage)._asdict().items():
        if names:
            found[kind] = {name: _hash_at(root / name) for name in names}
    return found


def write_fingerprints(root: Path, params: Any) -> None:
    """Bring the fingerprints.json in `root` up to date with the code, and with `params`."""
    stages = task_for(params).code
    content = {"version": VERSION} | {stage: fingerprint(root, params, stage) for stage in stages}
    if _stored(root) != content:
        write_json(Layout(root).fingerprints, content)


def first_fingerprints(reads: Mapping[str, Reads]) -> bytes:
    """A new project's fingerprints.json, which only names the `reads` of each stage."""
    return json.dumps({stage: one._asdict() for stage, one in reads.items()}).encode()


def note_reads(root: Path, stage: str, reads: Reads) -> None:
    """As `stage` ends in the project `root`: replace what it is known to read by `reads`.

    A known file keeps the hash that it had at the start, so that an edit made meanwhile reruns the stage.
    """
    content = _stored(root)
    if stage in content and reads != noted_reads(root, stage):
        known = content[stage].pop("files", {}) | content[stage].pop("other_files", {})
        for kind, names in reads._asdict().items():
            if names:
                content[stage][kind] = {name: known.get(name) or _hash_at(root / name) for name in names}
        write_json(Layout(root).fingerprints, content)


def read_files(root: Path, stages: Iterable[str] | None = None) -> list[str]:
    """The small files that the user's code reads in `stages` (by default all) of the project `root`."""
    names = {name for stage in stages or _stored(root) for name in noted_reads(root, stage).files}
    return sorted(name for name in names if (root / name).is_file())


def files_for_workers(root: Path, params: Any) -> dict[str, bytes]:
    """What a worker on another machine needs of the project `root`: the code in `params`, and its files."""
    listed = params.trainer.listed(root) if hasattr(params, "trainer") else []
    paths = [*listed, *(root / name for name in read_files(root, ["tune"]))]
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    return files | plug_in_sources(root, params.plain())


def _stored(root: Path) -> dict[str, Any]:
    """Empty if the file is damaged. The stages then run again, and find what they read anew."""
    try:
        return dict(json.loads(Layout(root).fingerprints.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def noted_reads(root: Path, stage: str) -> Reads:
    """What `stage` of the project `root` is known to read."""
    noted = _stored(root).get(stage)
    lists = [noted.get(kind, ()) if isinstance(noted, dict) else () for kind in Reads._fields]
    return Reads(
        *([name for name in one if name[:1] != "/" and ".." not in Path(name).parts] for one in lists)
    )


@functools.cache
def library_hash() -> str:
    """Of all the library's modules."""
    return _hash_of(path for path in _PACKAGE.rglob("*.py") if "_template" not in path.parts)


@functools.cache
def library_files(model: type[BaseModel], stage: str) -> frozenset[Path]:
    """The modules of the stage and of its defaults, all that they import, and the data files beside them."""
    code = task_with(model.model_fields).code[stage]
    settings = [name for key in code.sections for name in _modules_of(model.model_fields[key].annotation)]
    # The module of the params counts for every stage. What it imports does not, since that is everything.
    found = {*_files_of(model.__module__)}
    waiting = [path for module in (*code.modules, *settings) for path in _files_of(module)]
    while waiting:
        path = waiting.pop()
        if path not in found:
            found.add(path)
            waiting += _library_imports(path)
    for folder in {path.parent for path in found} - {_PACKAGE}:
        found.update(_data_files(folder))
    return frozenset(found)


def _hash_of(paths: Iterable[Path]) -> str:
    return digest({path.relative_to(_PACKAGE).as_posix(): _content(path) for path in paths})


@functools.cache
def _content(path: Path) -> bytes:
    return path.read_bytes()


def _modules_of(settings: Any) -> Iterator[str]:
    """Where a section of the params, its base classes and its subsections are defined."""
    if isinstance(settings, type) and issubclass(settings, BaseModel):
        yield from (
            base.__module__ for base in settings.__mro__ if base.__module__.startswith("matchwright.")
        )
        for field in settings.model_fields.values():
            yield from _modules_of(field.annotation)


@functools.cache
def _files_of(module: str) -> list[Path]:
    """None for a name that is no module."""
    place = _PACKAGE.parent.joinpath(*module.split("."))
    return [path for path in (place.with_suffix(".py"), place / "__init__.py") if path.is_file()]


@functools.cache
def _library_imports(path: Path) -> list[Path]:
    imported: list[Path] = []
    for module, names in _IMPORT.findall(_content(path).decode()):
        # Outside its tasks, the pipeline moves data about and has no bearing on results.
        if not module.startswith(".pipeline") or module.startswith(_TASKS):
            for name in ("", *(f".{name}" for name in re.findall(r"\w+", names))):
                imported += _files_of(f"matchwright{module}{name}")
    return imported


def _data_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__pycache__" or path.suffix == ".py":
            continue
        if path.is_file():
            yield path
        elif not (path / "__init__.py").exists():
            yield from _data_files(path)


def plug_in_sources(root: Path, settings: object, modules: Iterable[str] = ()) -> dict[str, bytes]:
    """The source of plug-ins, and of the user's modules that those import. The project's go by their path.

    Args:
        root: The project's folder.
        settings: Nested values, in which plug-ins are named by import path.
        modules: More plug-ins.
    """
    sources: dict[str, bytes] = {}
    for module in {*modules, *(text.partition(":")[0] for text in _texts(settings) if is_import_path(text))}:
        if not module.startswith("matchwright."):
            own = [str(folder) for folder in import_folders(root.absolute(), module)]
            _collect(module, [*own, *filter(None, sys.path)], own, sources)
    return sources


def own_sources(root: Path, settings: object, modules: Iterable[str] = ()) -> dict[str, bytes]:
    """Those of `plug_in_sources` that are files of the project."""
    sources = plug_in_sources(root, settings, modules)
    return {name: code for name, code in sources.items() if (root / name).exists()}


def sources_beside(file: Path) -> dict[str, bytes]:
    """The modules in the folder of `file` that it imports, at any depth."""
    sources: dict[str, bytes] = {}
    folder = str(file.absolute().parent)  # Python remembers where a relative one led before
    for module in _imports(file.read_bytes(), []):
        _collect(module, [folder], [folder], sources)
    return sources


def _collect(module: str, search: list[str], own: list[str], sources: dict[str, bytes]) -> None:
    """`own` has the project's folder, and then any others in it that the user's code is imported from."""
    parts = module.split(".")
    places = search
    for depth in range(1, len(parts) + 1):
        spec = importlib.machinery.PathFinder.find_spec(parts[depth - 1], places)
        if spec is None:
            return
        is_package = spec.submodule_search_locations is not None
        if spec.origin and spec.origin.endswith(".py"):
            file = Path(spec.origin)
            base = file.parents[depth if is_package else depth - 1]
            name = file.relative_to(own[0] if str(base) in own else base).as_posix()
            if name not in sources:
                sources[name] = file.read_bytes()
                for imported in _imports(sources[name], parts[: depth if is_package else depth - 1]):
                    # Within the plug-in's own package and the project; other libraries are not followed.
                    _collect(
                        imported, search if imported.partition(".")[0] == parts[0] else own, own, sources
                    )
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
