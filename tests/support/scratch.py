"""Scratch projects for the checks that run the `matchwright` command, and what they leave behind."""

import hashlib
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psutil

COMMAND = (sys.executable, "-m", "matchwright")
TINY = {
    "data.generator.resources": 4,
    "data.generator.arrivals": 12,
    "data.generator.train": 200,
    "data.generator.validation": 40,
    "data.generator.test": 40,
    "rivals.rules": "[greedy, threshold]",
    "tune.population": 3,
    "tune.generations": 3,
    "tune.steps": 512,
    "tune.scouting": "false",
    "evaluate.stress_episodes": 0,
    "evaluate.safety_rhos": "[]",
    "evaluate.audit_episodes": 2,
}
_MARK = "MATCHWRIGHT_SCRATCH_PROJECT"


def flags(settings: Mapping[str, object]) -> list[str]:
    return [word for key, value in settings.items() for word in ("-S", f"{key}={value}")]


def start(project: Path, verb: str, *arguments: object, **options: Any) -> "subprocess.Popen[str]":
    """Start a command. It and all its descendants are marked as the project's."""
    place = [str(project)] if verb == "init" else ["-C", str(project)]
    return subprocess.Popen(
        [*options.pop("command", COMMAND), verb, *place, *map(str, arguments)],
        env={**os.environ, **options.pop("env", {}), _MARK: str(project)},
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
    )


def matchwright(
    project: Path, verb: str, *arguments: object, status: int = 0, **options: Any
) -> "subprocess.CompletedProcess[str]":
    process = start(project, verb, *arguments, **options)
    output, errors = process.communicate()
    if process.returncode != status:
        raise RuntimeError(f"{process.args!r} ended with status {process.returncode}:\n{output}\n{errors}")
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def processes_of(project: Path) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == str(project):
                found.append(process)
    return found


def orphans(project: Path, patience: float = 0) -> list[str]:
    deadline = time.monotonic() + patience
    while (left := processes_of(project)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [repr(process) for process in left]


def hashes(project: Path, *names: str) -> dict[str, str]:
    """Of every file at or under these paths, hidden ones too."""
    paths = [path for name in names for path in (project / name, *(project / name).rglob("*"))]
    return {
        path.relative_to(project).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in paths
        if path.is_file()
    }


def _rows(database: Path, query: str) -> list[Any]:
    with closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute(query).fetchall()


def prefect_runs(project: Path, kind: str) -> list[tuple[str, str]]:
    """The name and state of each "flow" or "task" run in the project's own Prefect database."""
    return _rows(project / ".work/prefect/prefect.db", f"SELECT name, state_type FROM {kind}_run")


def mlflow_runs(project: Path) -> list[tuple[str, str, bool]]:
    """The name and status of each run, and whether it is nested."""
    (database,) = (project / "mlflow/store").glob("*.db")
    return _rows(
        database,
        "SELECT name, status, run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'mlflow.parentRunId') "
        "FROM runs WHERE lifecycle_stage = 'active'",
    )


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {otherwise}")
