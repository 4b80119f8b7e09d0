"""Makes a new project: the pipeline's files, params.yaml, and git and DVC set up."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matchwright.episodes import generators
from matchwright.episodes.tables import read_episodes
from matchwright.errors import InputError
from matchwright.plugins import is_import_path
from matchwright.project.inputs import refresh_inputs
from matchwright.project.params import Params
from matchwright.project.steps.snapshot import live_files
from matchwright.workflow.dvc_driver import Pipeline
from matchwright.workflow.layout import Layout
from matchwright.workflow.params_file import changed_text, parse_params, render_params

_COPIED = ("dvc.yaml", "flows/*.py", "stages/*.py", "mlflow/MLproject", "mlflow/policy_model.py")
_IGNORED = {
    ".gitignore": [
        "__pycache__/", "/.venv/", "/.work/", "/mlflow/store/", "/dvc_plots/", "/served.db*",
        "/snapshot/", "/history/", "/data/", "/models/", "/reports/",
    ],
    ".dvcignore": ["__pycache__", "/.venv", "/.work", "/mlflow/store"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
}  # fmt: skip
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def create_project(folder: Path, changes: Mapping[str, Any] | None = None) -> list[str]:
    """`changes` maps dotted keys of params.yaml to values. Returns notes for the user.

    The folder may exist and hold other files. If anything is refused, it is left as it was.
    """
    root, layout = folder.resolve(), Layout(folder.resolve())
    name = re.sub(r"[^\w .-]", "-", root.name).lstrip(" .-")[:200] or "matchwright"
    text = changed_text(render_params(Params()), {"tracking.name": name, **(changes or {})})
    params = parse_params(text)
    template = _template()
    files = {
        path.relative_to(template).as_posix(): path.read_bytes()
        for pattern in _COPIED
        for path in template.glob(pattern)
    }
    files |= {"params.yaml": text.encode(), ".dvc/config": _DVC_CONFIG.encode()}
    generated = [layout.fingerprints, root / "snapshot.dvc", root / "history.dvc"]
    if root.exists() and not root.is_dir():
        raise InputError(f"{folder} is a file. Name a new folder for the project.")
    for path in (
        layout.params,
        *(root / name for name in files),
        *generated,
        *layout.outputs,
        layout.history,
    ):
        if path.exists():
            raise InputError(f"{path} exists already, and a project would replace it. Name a new folder.")
    _check_data(root, params)

    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    for name, lines in _IGNORED.items():
        _add_lines(root / name, lines)
    has_git = shutil.which("git") is not None
    is_nested = has_git and _is_in_repository(root)
    if has_git and not is_nested:
        _git(root, "init", "--quiet")
    refresh_inputs(Pipeline(root), params)
    if not has_git:
        return ["git is not installed, so `dvc exp run` and `dvc metrics diff` will not work."]
    if is_nested:
        return ["The project is part of the git repository around it. Nothing was committed there."]
    return _commit(root, [*files, *_IGNORED, *(path.name for path in generated)])


def _check_data(root: Path, params: Params) -> None:
    """A mistake in the input flags is easier to mend now than in params.yaml."""
    data, problem = params.data, params.problem.build()
    live_files(root, data)
    if data.is_log:
        read_episodes(data.tables, problem, root)
    elif not is_import_path(data.generator.name):  # A plug-in may have yet to be written.
        generators.check_generator(data.generator, problem, root)


def _template() -> Path:
    """A wheel holds a copy of the checkout's pipeline. An editable install sees the checkout itself."""
    package = Path(__file__).parents[1]
    return package / "_template" if (package / "_template").is_dir() else package.parents[1]


def _add_lines(path: Path, lines: list[str]) -> None:
    present = path.read_bytes().splitlines() if path.exists() else []
    missing = [line.encode() for line in lines if line.encode() not in present]
    path.write_bytes(b"\n".join([*present, *missing, b""]))


def _git(root: Path, *arguments: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        ["git", *arguments], cwd=root, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


def _is_in_repository(root: Path) -> bool:
    """Within a repository, that is, which does not ignore the project; DVC would refuse to work there."""
    ignored = _git(root, "check-ignore", "--no-index", "dvc.yaml", "dvc.lock", "snapshot.dvc", ".dvc/config")
    return ignored.returncode == 1


def _commit(root: Path, paths: list[str]) -> list[str]:
    """`dvc exp run` and `dvc metrics diff` need a first commit."""
    identity = []
    for key, fallback in (("user.name", "matchwright init"), ("user.email", "matchwright@localhost")):
        if not _git(root, "config", key).stdout.strip():
            identity += ["-c", f"{key}={fallback}"]
    _git(root, "add", "--", *paths)
    done = _git(root, *identity, "commit", "--quiet", "--message", "Start a Matchwright project")
    return [f"The first commit failed, so make it yourself: {done.stderr.strip()}"] if done.returncode else []
