"""The files that `init` copies into a project, and `matchwright upgrade`, which brings them up to date.

A project records the hash of each copy as it was written, so that the user's edits can be told from age.
"""

import ast
import difflib
import hashlib
import importlib
import json
import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import check_no_links, remove, write_bytes
from matchwright.layout import COPIES
from matchwright.pipeline.migrations import RELEASED_COPIES
from matchwright.pipeline.params import load_params
from matchwright.pipeline.task import task_name
from matchwright.pipeline.tracking.store import read_versioned

_VERSION = 1
_SHARED = ("flows/*.py", "stages/__init__.py", "stages/tune.py", "mlflow/MLproject")
_OWN = ("dvc.yaml", "flows/*.py", "stages/*.py", "mlflow/*.py")
_FOLDERS = {"matching": ".", "own_trainer": "templates/trainer"}


def template_folder() -> Path:
    """A wheel holds a copy of the checkout's pipeline. An editable install sees the checkout itself."""
    package = Path(__file__).parents[1]
    return package / "_template" if (package / "_template").is_dir() else package.parents[1]


def templates(params: Any) -> dict[str, bytes]:
    """What a new project with these `params` gets, by path."""
    shared = template_folder()
    own = shared / _FOLDERS[task_name(type(params).model_fields)]
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for folder, patterns in ((shared, _SHARED), (own, _OWN))
        for pattern in patterns
        for path in sorted(folder.glob(pattern))
    }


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
    """Replace the copies that the user has not edited, and add those that are missing. Safe to repeat.

    Args:
        root: The project's folder. The caller holds its lock.
    """
    new, unedited, result = templates(load_params(root)), _unedited(root), Upgrade()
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
    new = templates(load_params(root))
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
