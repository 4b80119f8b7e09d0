"""What a run was made from: params, code, packages and DVC's hashes."""

import functools
import hashlib
import json
import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from importlib import metadata
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from matchwright import __version__
from matchwright.layout import COPIES
from matchwright.pipeline.dvc_adapter import hash_of
from matchwright.pipeline.fingerprints import noted_reads, own_files, own_sources, read_files, sources_beside
from matchwright.pipeline.params import load_params
from matchwright.pipeline.processes import git

PACKAGES = (
    "numpy", "scipy", "numba", "torch", "xgboost", "xgboost-cpu", "highspy", "polars",
    "matplotlib", "dvc", "mlflow", "prefect",
)  # fmt: skip
TUNED = "models/tuned"
LEFT_OUT = "matchwright.left_out"  # a run's tag: as JSON, the files that it used and that git ignores
DEFINITION = ("params.yaml", "dvc.yaml", "fingerprints.json", "mlflow/MLproject", COPIES)


def digest(content: object) -> str:
    """A hash of plain `content`."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:32]


def training_recipe(params: Any) -> str:
    """Stands for the params that decide which model a run makes of its data."""
    return digest(params.model_dump(mode="json", exclude={"workers", "tracking", "evaluate"}))


def read_yaml(path: Path) -> dict[str, Any]:
    """Empty if there is no file at `path`."""
    return deepcopy(_parsed(path.read_bytes())) if path.exists() else {}


@functools.lru_cache(maxsize=8)
def _parsed(content: bytes) -> dict[str, Any]:
    return YAML(typ="safe").load(content) or {}


def environment() -> dict[str, str]:
    """Everything outside the project that can change a result's bytes."""
    found = {"matchwright": __version__, "python": platform.python_version(), "processor": _processor()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*:(.*)", Path("/proc/cpuinfo").read_text()):
            return name[1].strip()
    return platform.machine()


def git_tags(root: Path) -> dict[str, str]:
    """Empty without git, or before the first commit."""
    status = git(root, "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno", "--", ".")
    lines = status.stdout.splitlines()
    header = dict(line.split(" ", 2)[1:] for line in lines if line.startswith("# "))
    if header.get("branch.oid", "(initial)") == "(initial)":
        return {}
    changed = any(not line.startswith("# ") and not line.endswith("dvc.lock") for line in lines)
    return {
        "mlflow.source.git.commit": header["branch.oid"],
        "mlflow.source.git.branch": header["branch.head"],
        "mlflow.source.git.dirty": str(changed).lower(),
    }


def project_files(root: Path) -> list[Path]:
    """The files that a run uses: the pipeline's definition, its scripts, and what those import or read."""
    scripts = [path for path in _scripts(root) if path.is_file()]
    found = {root / name for name in DEFINITION} | {*root.glob("mlflow/*_model.py"), *scripts}
    modules = ["flows.pipeline"]
    for script in (path for path in scripts if path.suffix == ".py"):
        found.update(script.parent / name for name in sources_beside(script))
        modules.append(".".join(script.relative_to(root).with_suffix("").parts))
    settings = read_yaml(root / "params.yaml")
    plug_ins = own_sources(root, settings) if "trainer" in settings else own_files(root, settings)
    found.update(root / name for name in (*plug_ins, *own_sources(root, [], modules), *read_files(root)))
    return sorted(filter(Path.is_file, found))


def lend_files(root: Path, copy: Path) -> None:
    """Give a `copy` of the project `root` links to what its trainer reads or lists beyond `project_files`."""
    if "trainer" not in read_yaml(copy / "params.yaml"):
        return
    stages = read_yaml(copy / "fingerprints.json")
    noted = [root / name for stage in stages for name in noted_reads(copy, stage).other_files]
    for place in (*noted, *load_params(copy).trainer.listed(root)):
        for file in filter(Path.is_file, (place, *place.rglob("*"))):
            if not os.path.lexists(link := copy / file.relative_to(root)):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.absolute())


def _scripts(root: Path) -> Iterator[Path]:
    """The code in the project that a stage may name, as a dependency or in its command."""
    for stage in read_yaml(root / "dvc.yaml").get("stages", {}).values():
        stage = stage.get("do", stage)
        command = str(stage.get("cmd", ""))
        modules = [f"{name.replace('.', '/')}.py" for name in re.findall(r"-m (\w[\w.]*)", command)]
        for name in (*stage.get("deps", []), *re.findall(r"[\w./-]+", command), *modules):
            path = Path(stage.get("wdir", ""), str(name))
            if path.suffix in (".py", ".sh", ".sql") and not path.is_absolute() and ".." not in path.parts:
                yield root / path


def locked_hashes(root: Path, part: str = "outs") -> dict[str, str]:
    """The hash in dvc.lock of every stage's outputs (`outs`) or dependencies (`deps`)."""
    defined = read_yaml(root / "dvc.yaml").get("stages", {})
    return {
        entry["path"]: entry["md5"]
        for name, stage in read_yaml(root / "dvc.lock").get("stages", {}).items()
        if name.partition("@")[0] in defined  # DVC keeps the entry of a stage that was deleted
        for entry in stage.get(part, [])
        if "md5" in entry  # a URL has a checksum of its server's instead
    }


def fresh_hashes(root: Path, stage: str) -> dict[str, str]:
    """The hashes that DVC is about to lock, for a stage that `dvc repro` is still waiting on."""
    definition = read_yaml(root / "dvc.yaml")["stages"][stage]
    entries = [entry for part in ("outs", "metrics", "plots") for entry in definition.get(part, [])]
    paths = [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]
    return {path: hash_of(root, path) for path in paths}
