"""A project's own files: `init` copies the flows and stages, and `upgrade` brings them up to date.

A project records the hash of each copy as it was written, so that the user's edits can be told from age.
"""

import ast
import difflib
import glob
import hashlib
import importlib
import json
import pkgutil
import re
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import check_no_links, remove, write_bytes
from matchwright.layout import COPIES, INNER_REPORTS, Layout
from matchwright.pipeline.dvc_adapter import Pipeline
from matchwright.pipeline.inputs import refresh_inputs
from matchwright.pipeline.migrations import RELEASED_COPIES
from matchwright.pipeline.params import load_params, new_text, parse_params
from matchwright.pipeline.processes import git
from matchwright.pipeline.task import task_for
from matchwright.pipeline.tracking.provenance import read_yaml
from matchwright.pipeline.tracking.store import read_versioned

_IGNORED = {
    ".gitignore": ["__pycache__/", "/.venv/", "/.work/", "/mlflow/store/", "/dvc_plots/", "/served.db*"],
    ".dvcignore": ["__pycache__", "/.venv", "/.work", "/mlflow/store"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
}
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"
_DVC_RECORDS = ("dvc.yaml", "dvc.lock", "snapshot.dvc", "history.dvc", ".dvc/config")
_VERSION = 1
_SHARED = ("flows/*.py", "stages/__init__.py", "stages/tune.py", "mlflow/MLproject")
_OWN = ("dvc.yaml", "flows/*.py", "stages/*.py", "mlflow/*.py")


def params_text(folder: Path, defaults: Any, changes: Mapping[str, Any]) -> str:
    """A new project's params.yaml, named for its `folder`, with `changes` by dotted key."""
    name = re.sub(r"[^\w .-]", "-", folder.resolve().name).lstrip(" .-")[:200] or "matchwright"
    return new_text(defaults, {"tracking.name": name, **changes})


def check_place(folder: Path, files: Mapping[str, bytes], params: Any) -> None:
    """Refuse a `folder` in which a project with these `files` would replace something."""
    root, layout = folder.resolve(), Layout(folder.resolve())
    if root.exists() and not root.is_dir():
        raise InputError(f"{folder} is a file. Name a new folder for the project.")
    names = (*files, *_DVC_RECORDS, *task_for(params).outputs, _reports_of(root))
    for path in (
        layout.params,
        *map(root.joinpath, names),
        layout.fingerprints,
        layout.project_id,
        layout.history,
    ):
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists already, and would be replaced. Move it, or name a new folder.")


def write_project(
    folder: Path,
    files: Mapping[str, bytes],
    text: str,
    also_commit: Iterable[str] = (),
    private: Collection[str] = (),
) -> list[str]:
    """Write a project, set up git and DVC, and return notes for the user. A refusal changes nothing.

    `text` is its params.yaml, and `files` the rest. A new repository's first commit also takes the user's
    files `also_commit`, and git is told to ignore the `private` ones.
    """
    root, params = folder.resolve(), parse_params(text)
    check_place(folder, files, params)
    files = {**files, "params.yaml": text.encode(), ".dvc/config": _DVC_CONFIG.encode()}
    files[COPIES] = record_of(templates(params, root))
    files[Layout(Path()).project_id.as_posix()] = f"{uuid.uuid4().hex}\n".encode()
    # A folder of the user's, such as a package called models, stays in git.
    paths = map(Path, [*task_for(params).outputs, _reports_of(root), "history"])
    taken = {Path(name).parts[0] for name in files} | {path.name for path in root.glob("*")}
    results = list(dict.fromkeys(f"/{one if one.parts[0] in taken else one.parts[0]}/" for one in paths))
    generated = ["fingerprints.json", "snapshot.dvc", "history.dvc"]
    folders = [".git", ".work", ".dvc/tmp", ".dvc/cache", "snapshot", "history"]
    with _undone_on_failure([root / name for name in (*files, *generated, *_IGNORED, *folders)]):
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        for name, lines in _IGNORED.items():
            _add_lines(root / name, lines)
        _add_lines(root / ".gitignore", [*results, *(f"/{glob.escape(name)}" for name in private)])
        has_git = shutil.which("git") is not None
        is_new_repository = has_git and _needs_own_repository(root)
        if is_new_repository:
            git(root, "init", "--quiet")
        _show_records_to_git(root)
        refresh_inputs(Pipeline(root), params)
    if not has_git:
        return ["git is not installed, so `dvc exp run` and `dvc metrics diff` will not work."]
    if not is_new_repository:
        return ["The project is part of the git repository around it. Nothing was committed there."]
    return _commit(root, [*files.keys() - private, *_IGNORED, *generated, *also_commit])


@contextmanager
def _undone_on_failure(paths: list[Path]) -> Iterator[None]:
    """Put back the files among `paths`, and remove those paths and folders that the block made."""
    contents = {path: path.read_bytes() for path in paths if path.is_file()}
    new = [path for path in paths if not (path.exists() or path.is_symlink())]
    new_folders = {folder for path in paths for folder in path.parents if not folder.exists()}
    try:
        yield
    except BaseException:
        for path, content in contents.items():
            if path.read_bytes() != content:
                path.write_bytes(content)
        for path in filter(Path.exists, new):
            remove(path, within=path.parent)
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        raise


def _add_lines(path: Path, lines: list[str]) -> None:
    if path.is_symlink():
        raise InputError(f"{path} is a link, and a project adds lines to it. Name a new folder.")
    present = path.read_bytes().splitlines() if path.exists() else []
    missing = [line.encode() for line in lines if line.encode() not in present]
    path.write_bytes(b"\n".join([*present, *missing, b""]))


def _needs_own_repository(root: Path) -> bool:
    """Outside any repository, or in a folder that one ignores whole, where DVC would refuse to work."""
    if (root / ".git").exists():
        return False
    is_inside = git(root, "rev-parse", "--is-inside-work-tree").stdout.strip() == "true"
    return not is_inside or git(root.parent, "check-ignore", "--quiet", f"./{root.name}").returncode == 0


def _show_records_to_git(root: Path) -> None:
    """DVC refuses to work if a pattern such as *.lock hides its files from git, so they get an exception."""
    hidden = git(root, "check-ignore", "--no-index", *_DVC_RECORDS, ".dvc").stdout.split()
    _add_lines(root / ".gitignore", [f"!/{name}" for name in sorted(hidden)])


def _commit(root: Path, paths: list[str]) -> list[str]:
    """`dvc exp run` and `dvc metrics diff` need a first commit."""
    identity = []
    for key, fallback in (("user.name", "matchwright init"), ("user.email", "matchwright@localhost")):
        if not git(root, "config", key).stdout.strip():
            identity += ["-c", f"{key}={fallback}"]
    git(root, "add", "--force", "--", *paths)
    done = git(root, *identity, "commit", "--quiet", "--message", "Start a Matchwright project")
    return [f"The first commit failed, so make it yourself: {done.stderr.strip()}"] if done.returncode else []


def template_folder() -> Path:
    """A wheel holds a copy of the checkout's pipeline. An editable install sees the checkout itself."""
    package = Path(__file__).parents[1]
    return package / "_template" if (package / "_template").is_dir() else package.parents[1]


def templates(params: Any, root: Path) -> dict[str, bytes]:
    """What a new project in `root` with these `params` gets, by path."""
    shared = template_folder()
    own = shared / task_for(params).templates
    copies = {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for folder, patterns in ((shared, _SHARED), (own, _OWN))
        for pattern in patterns
        for path in sorted(folder.glob(pattern))
    }
    return copies | {
        "dvc.yaml": re.sub(rb"\breports(?=[/\]])", _reports_of(root).encode(), copies["dvc.yaml"])
    }


def _reports_of(root: Path) -> str:
    """Where a project's reports are, or are to be. A reports/ that DVC did not make stays the user's."""
    if (root / "dvc.yaml").exists():
        return Layout(root).reports.relative_to(root).as_posix()
    stages = read_yaml(root / "dvc.lock").get("stages", {}).values()
    is_ours = any(output["path"] == "reports" for stage in stages for output in stage.get("outs", []))
    return INNER_REPORTS if (root / "reports").is_dir() and not is_ours else "reports"


def record_of(copies: Mapping[str, bytes]) -> bytes:
    """The content of a project's record, once it has these `copies`."""
    hashes = {name: _digest(content) for name, content in sorted(copies.items())}
    return (json.dumps({"version": _VERSION, "sha256": hashes}, indent=2) + "\n").encode()


@dataclass
class Upgrade:
    """What `upgrade` did. Paths start at the project."""

    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    diffs: dict[str, str] = field(default_factory=dict)  # from each edited copy to what a new project gets
    broken: list[str] = field(default_factory=list)  # the places where edited code uses a name that is gone

    def __str__(self) -> str:
        done = {"Added": self.added, "Replaced": self.replaced, "Removed": self.removed}
        lines = [f"{verb} {', '.join(names)}." for verb, names in done.items() if names]
        if self.diffs:
            lines += [
                *self.diffs.values(),
                f"Kept as you edited them: {', '.join(self.diffs)}. Above, + marks what a new project has. "
                "To take the new file whole, move yours away and upgrade again.",
            ]
        if self.broken:
            lines += ["The project cannot run until you change these:", *self.broken]
        return "\n".join(lines) or "The flows and stages are up to date."


def upgrade(root: Path) -> Upgrade:
    """Replace the copies that the user has not edited, and add those that are missing. Safe to repeat."""
    new, unedited, result = templates(load_params(root), root), _unedited(root), Upgrade()
    for name in new:
        check_no_links((root / name).parent, within=root)
    for name, content in new.items():
        path = root / name
        if not path.exists():
            result.added.append(name)
        elif _digest(path.read_bytes()) == _digest(content):
            continue
        elif name in unedited and not path.is_symlink():
            result.replaced.append(name)
        else:
            result.diffs[name] = _diff(name, path.read_bytes(), content)
            continue
        write_bytes(path, content)
    for name in sorted(unedited - new.keys()):
        remove(root / name, within=root)
        result.removed.append(name)
    if root.resolve() != template_folder().resolve():
        write_bytes(root / COPIES, record_of(new))
    result.broken = list(_broken_places(root, new))
    return result


def check_copies(root: Path) -> None:
    """Refuse the project in `root` if its flows or stages were made for another release."""
    new = templates(load_params(root), root)
    old = [
        name
        for name in sorted(_unedited(root) & new.keys())
        if _meaning(name, (root / name).read_bytes()) != _meaning(name, new[name])
    ]
    if old:
        raise InputError(
            f"{root}: its copies of {', '.join(old)} are from another release of Matchwright. "
            "Run `matchwright upgrade` there, which keeps any file that you have edited."
        )
    broken = list(_broken_places(root, new))
    if broken:
        fix = "`matchwright upgrade` shows how a new project's files differ from yours."
        raise InputError("\n".join([*broken, fix]))


def _digest(content: bytes) -> str:
    """Git may have changed the ends of the lines, which is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _unedited(root: Path) -> set[str]:
    recorded = read_versioned(root / COPIES, _VERSION).get("sha256", {}) if (root / COPIES).exists() else {}
    return {
        name
        for name in {*recorded, *RELEASED_COPIES}
        if (root / name).is_file()
        and _digest((root / name).read_bytes()) in (recorded.get(name), *RELEASED_COPIES.get(name, ()))
    }


def _meaning(name: str, content: bytes) -> object:
    """A file without its comments and docstrings, which are no reason to stop a project."""
    if not name.endswith(".py"):
        return [line for line in content.splitlines() if not line.lstrip().startswith((b"#", b"desc:"))]
    tree = ast.parse(content)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.dump(tree)


def _diff(name: str, yours: bytes, new: bytes) -> str:
    before, after = (content.decode(errors="replace").splitlines() for content in (yours, new))
    return "\n".join(difflib.unified_diff(before, after, f"{name} (yours)", f"{name} (new)", lineterm=""))


def _broken_places(root: Path, new: Mapping[str, bytes]) -> Iterator[str]:
    """Where the user's own flows and stages use a name that Matchwright does not have."""
    for path in sorted(
        path for folder in ("flows", "stages", "mlflow") for path in root.glob(f"{folder}/*.py")
    ):
        name, content = path.relative_to(root).as_posix(), path.read_bytes()
        if content == new.get(name):
            continue
        try:
            tree = ast.parse(content)
        except (SyntaxError, ValueError):
            continue  # Python will say so, if the file is used.
        for line, missing in sorted(_missing_names(tree)):
            yield f"{name}, line {line}: this Matchwright has no {missing}."


def _missing_names(tree: ast.Module) -> Iterator[tuple[int, str]]:
    imported: dict[str, Any] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "matchwright":
            for alias in node.names:
                try:
                    imported[alias.asname or alias.name] = _resolve(str(node.module), alias.name)
                except ImportError:
                    yield alias.lineno, f"{node.module}.{alias.name}"
    classes = {name: found for name, found in imported.items() if name in ("Run", "Tuning")}
    for function in [tree, *(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))]:
        instances = _instances(function, classes) if isinstance(function, ast.FunctionDef) else {}
        called = {node.func for node in ast.walk(function) if isinstance(node, ast.Call)}
        for node in ast.walk(function):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                # A class shows its methods, but not the fields that its instances get.
                known = classes if function is tree else instances if node in called else {}
                owner = known.get(node.value.id)
                if owner and not hasattr(owner, node.attr):
                    yield node.lineno, f"{owner.__name__}.{node.attr}"


def _resolve(module: str, name: str) -> Any:
    found = importlib.import_module(module)
    if name == "*" or hasattr(found, name):
        return getattr(found, name, None)
    return importlib.import_module(f"{module}.{name}")


def _instances(function: ast.FunctionDef, classes: Mapping[str, Any]) -> dict[str, Any]:
    """The variables that an annotation or a `with` shows to be a Run or a Tuning."""
    makers = {**classes, "open_run": pkgutil.resolve_name("matchwright.pipeline.run:Run")}
    shown = [(one.arg, one.annotation) for one in function.args.args]
    for node in ast.walk(function):
        if isinstance(node, ast.withitem) and isinstance(node.optional_vars, ast.Name):
            shown.append((node.optional_vars.id, node.context_expr))
    heads = {name: ast.unparse(node).replace("[", "(").partition("(")[0] for name, node in shown if node}
    return {name: makers[head] for name, head in heads.items() if head in makers}
