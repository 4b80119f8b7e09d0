"""Makes a new project: the pipeline's files, params.yaml, and git and DVC set up."""

import glob
import os
import re
import shutil
import subprocess
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import remove
from matchwright.layout import COPIES, Layout
from matchwright.pipeline.copies import record_of, templates
from matchwright.pipeline.dvc_driver import Pipeline
from matchwright.pipeline.inputs import refresh_inputs
from matchwright.pipeline.params import new_text, parse_params
from matchwright.pipeline.task import task_for

_IGNORED = {
    ".gitignore": ["__pycache__/", "/.venv/", "/.work/", "/mlflow/store/", "/dvc_plots/", "/served.db*"],
    ".dvcignore": ["__pycache__", "/.venv", "/.work", "/mlflow/store"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
}
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"
_DVC_RECORDS = ("dvc.yaml", "dvc.lock", "snapshot.dvc", "history.dvc", ".dvc/config")


def params_text(folder: Path, defaults: Any, changes: Mapping[str, Any]) -> str:
    """A new project's params.yaml.

    Args:
        folder: The project's, whose name it takes.
        defaults: The task's params.
        changes: Values by dotted key.
    """
    name = re.sub(r"[^\w .-]", "-", folder.resolve().name).lstrip(" .-")[:200] or "matchwright"
    return new_text(defaults, {"tracking.name": name, **changes})


def check_place(folder: Path, files: Mapping[str, bytes], params: Any) -> None:
    """Refuse a folder in which a project would replace something.

    Args:
        folder: Where the project is to be.
        files: What would be written there, by path.
        params: The project's.
    """
    root, layout = folder.resolve(), Layout(folder.resolve())
    if root.exists() and not root.is_dir():
        raise InputError(f"{folder} is a file. Name a new folder for the project.")
    outputs = task_for(params).outputs(root)
    records = [root / name for name in _DVC_RECORDS]
    for path in (
        layout.params,
        *map(root.joinpath, files),
        layout.fingerprints,
        layout.project_id,
        *records,
        *outputs,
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
    """Write a project, set up git and DVC, and return notes for the user.

    Args:
        folder: It may exist and hold other files. If anything is refused, it is left as it was.
        files: The contents of all but params.yaml, by path.
        text: Its params.yaml.
        also_commit: Files that are there already, for a new repository's first commit.
        private: Files that git is told to ignore.
    """
    root, params = folder.resolve(), parse_params(text)
    check_place(folder, files, params)
    files = {**files, "params.yaml": text.encode(), ".dvc/config": _DVC_CONFIG.encode()}
    files[COPIES] = record_of(templates(params))
    files[Layout(Path()).project_id.as_posix()] = f"{uuid.uuid4().hex}\n".encode()
    outputs = [*task_for(params).outputs(root), Layout(root).history]
    # A folder of the user's, such as a package called models, stays in git.
    paths = [output.relative_to(root) for output in outputs]
    taken = {Path(name).parts[0] for name in files} | {path.name for path in root.glob("*")}
    results = list(dict.fromkeys(f"/{one if one.parts[0] in taken else one.parts[0]}/" for one in paths))
    generated = ["fingerprints.json", "snapshot.dvc", "history.dvc"]
    touched = [
        *files,
        *generated,
        *_IGNORED,
        ".git",
        ".work",
        ".dvc/tmp",
        ".dvc/cache",
        "snapshot",
        "history",
    ]
    with _undone_on_failure([root / name for name in touched]):
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        for name, lines in _IGNORED.items():
            _add_lines(root / name, lines)
        _add_lines(root / ".gitignore", [*results, *(f"/{glob.escape(name)}" for name in private)])
        has_git = shutil.which("git") is not None
        is_new_repository = has_git and _needs_own_repository(root)
        if is_new_repository:
            _git(root, "init", "--quiet")
        if has_git:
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


def _git(root: Path, *arguments: str) -> "subprocess.CompletedProcess[str]":
    """In the repository around `root`, even inside a git hook, whose variables name another."""
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in elsewhere}
    return subprocess.run(
        ["git", *arguments],
        cwd=root,
        env=environment,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )


def _needs_own_repository(root: Path) -> bool:
    """Outside any repository, or in a folder that one ignores whole, where DVC would refuse to work."""
    if (root / ".git").exists():
        return False
    is_inside = _git(root, "rev-parse", "--is-inside-work-tree").stdout.strip() == "true"
    return not is_inside or _git(root.parent, "check-ignore", "--quiet", f"./{root.name}").returncode == 0


def _show_records_to_git(root: Path) -> None:
    """DVC refuses to work if a pattern such as *.lock hides its files from git, so they get an exception."""
    hidden = _git(root, "check-ignore", "--no-index", *_DVC_RECORDS, ".dvc").stdout.split()
    _add_lines(root / ".gitignore", [f"!/{name}" for name in sorted(hidden)])


def _commit(root: Path, paths: list[str]) -> list[str]:
    """`dvc exp run` and `dvc metrics diff` need a first commit."""
    identity = []
    for key, fallback in (("user.name", "matchwright init"), ("user.email", "matchwright@localhost")):
        if not _git(root, "config", key).stdout.strip():
            identity += ["-c", f"{key}={fallback}"]
    _git(root, "add", "--force", "--", *paths)
    done = _git(root, *identity, "commit", "--quiet", "--message", "Start a Matchwright project")
    return [f"The first commit failed, so make it yourself: {done.stderr.strip()}"] if done.returncode else []
