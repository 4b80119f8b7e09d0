"""Hashes of the code behind each stage and of the files that it reads, so that an edit reruns the stage.

Library code is no file of a project. DVC sees it as fingerprints.json, a params dependency of every stage.
"""

import ast
import functools
import hashlib
import importlib.machinery
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from matchwright.files import file_digest, write_json
from matchwright.layout import INNER_REPORTS, Layout
from matchwright.pipeline.processes import ignored_by_git
from matchwright.pipeline.task import task_for
from matchwright.plugins import import_folders, is_import_path

VERSION = 1
LARGEST_TO_SEND = 10 * 2**20
_OURS = (
    r"(snapshot|(\.draft-\d+-)?prepared|history|models/tuned|mlflow/store|\.work|\.git|\.dvc)/"
    r"|fingerprints\.json$|(.*/)?(__pycache__|site-packages|[^/]*\.(egg|dist)-info)/"
)
_WRITERS = re.compile(
    r"(write|to)_(text|bytes|csv|json|parquet|excel)|save(z|txt|fig)?|\w*FileHandler|basicConfig"
)
_PACKAGE = Path(__file__).parents[1]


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
    """The hashes of all that decides a stage's result, besides params.yaml and its inputs in dvc.yaml."""
    code, plain = task_for(params).code[stage], params.plain()
    found: dict[str, Any] = {"library": library_hash(code.library)}
    if sources := _plug_ins(root, params, [plain[section] for section in code.sections]):
        found["plug_ins"] = digest(sources)
    if "trainer" in code.sections and (listed := params.trainer.listed(root)):
        found["listed"] = _digest_of({str(path.relative_to(root)): _hash_at(path) for path in listed})
    for kind, names in noted_reads(root, stage)._asdict().items():
        if names:
            found[kind] = {name: _hash_at(root / name) for name in names}
    return found


def _plug_ins(root: Path, params: Any, settings: object) -> dict[str, bytes]:
    """A trainer's files are found by watching it, and those of other plug-ins by their names."""
    return plug_in_sources(root, settings) | ({} if hasattr(params, "trainer") else own_files(root, settings))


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
    return files | _plug_ins(root, params, params.plain())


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
def library_hash(places: tuple[str, ...] = ("",)) -> str:
    """Of the package's folders and files `places`, by default all, and of the modules at its top."""
    found = [path for name in places for path in (_PACKAGE / name, *(_PACKAGE / name).rglob("[!.]*"))]
    names = {path: path.relative_to(_PACKAGE) for path in (*_PACKAGE.glob("*.py"), *found) if path.is_file()}
    return digest(
        {
            name.as_posix(): path.read_bytes()
            for path, name in names.items()
            if not {"__pycache__", "_template"} & {*name.parts}
        }
    )


def plug_in_sources(root: Path, settings: object, modules: Iterable[str] = ()) -> dict[str, bytes]:
    """The source of the plug-ins named in `settings`, of `modules`, and of the user's code that they import.

    The project's go by their path.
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


def own_files(root: Path, settings: object) -> dict[str, bytes]:
    """`own_sources`, and the small files that they name, unless those are hidden, logs or kept out of git.

    Nor do the project's input tables count. They have unused columns, and new rows every day.
    """
    sources = own_sources(root, settings)
    names = {name for file, code in sources.items() for name in named_in(root, file, code)}
    paths = {root / name for name in names if not re.search(r"(^|/)\.|\.log$", name)}
    small = {path for path in paths if path.is_file() and path.stat().st_size <= LARGEST_TO_SEND}
    shared = sorted(path for path in small - ignored_by_git(root, small) if not _is_input(root, path))
    return sources | {path.relative_to(root).as_posix(): path.read_bytes() for path in shared}


def _is_input(root: Path, file: Path) -> bool:
    """Whether `data` in params.yaml names the file, its folder or a glob for it."""
    params, file = Layout(root).params, file.resolve()
    data = YAML(typ="safe").load(params).get("data") if params.exists() else None
    places = [str((root / text).resolve()) for text in _texts(data) if text]
    return any(file.is_relative_to(one) or fnmatch(str(file), one.replace("**/", "*")) for one in places)


def not_the_users(root: Path) -> re.Pattern[str]:
    """Matches the paths in `root` that runs and tools write. Before `init`, a reports/ is the user's."""
    reports = Layout(root).reports.relative_to(root) if (root / "dvc.yaml").exists() else INNER_REPORTS
    return re.compile(f"{_OURS}|{reports}/")


def named_in(root: Path, file: str, content: bytes) -> Iterator[str]:
    """The paths that a file's strings may stand for, from the project's `root` or from the file's folder.

    One that the code plainly only writes is left out, since every run would change it.
    """
    words: list[Any] = []
    with suppress(SyntaxError, ValueError):
        if file.endswith(".py"):
            nodes = list(ast.walk(ast.parse(content)))
            parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
            words = [word for node in nodes for word in _path_in(node) if not _is_written(node, parents)]
        else:
            words = re.findall(r"[\w./-]+", re.sub(r"#.*", "", content.decode()))
    ours = not_the_users(root)
    for word in set(words):
        if re.fullmatch(r"[\w./ -]{1,200}\.[A-Za-z]\w*", word):
            for name in (os.path.normpath(word), os.path.normpath(Path(file).parent / word)):
                is_ours = ours.match(name) or name in ("params.yaml", "dvc.yaml", "dvc.lock")
                if not name.startswith(("/", "../")) and not is_ours:
                    yield name


def _path_in(node: ast.AST) -> list[str]:
    """A string, or those that end an expression such as `HERE / "tables" / "prices.csv"`, joined."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and (last := _path_in(node.right)):
        return ["/".join([*_path_in(node.left), *last])]
    return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []


def _is_written(path: ast.AST, parents: Mapping[ast.AST, ast.AST], followed: tuple[str, ...] = ()) -> bool:
    """Whether all that the code does with the expression `path` is to write there. In doubt it is not."""
    user = parents[path]
    if isinstance(user, ast.BinOp):
        return _is_written(user, parents, followed)
    if (
        isinstance(user, ast.Assign)
        and isinstance(name := user.targets[0], ast.Name)
        and not user.targets[1:]
    ):
        uses = [one for one in parents if isinstance(one, ast.Name) and one.id == name.id and one is not name]
        is_new = name.id not in followed
        return is_new and bool(uses) and all(_is_written(one, parents, (*followed, name.id)) for one in uses)
    call = parents[user] if isinstance(user, ast.Attribute | ast.keyword) else user
    if not isinstance(call, ast.Call):
        return False
    function = ast.unparse(call.func).rpartition(".")[2]
    if function in ("Path", "str", "join", "with_name"):
        return _is_written(call, parents, followed)
    if function == "open":
        modes = [*call.args, *(one.value for one in call.keywords if one.arg == "mode")]
        return any(re.fullmatch("[wax][bt]?", mode) for one in modes for mode in _path_in(one))
    return bool(_WRITERS.fullmatch(function))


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
