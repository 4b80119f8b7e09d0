"""What a run was made from: params, code, packages and DVC's hashes."""

import hashlib
import json
import platform
import subprocess
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from matchwright import __version__
from matchwright.pipeline.fingerprints import own_sources
from matchwright.pipeline.operations.dvc_cache import hash_of

PACKAGES = (
    "numpy", "scipy", "numba", "torch", "xgboost", "xgboost-cpu", "highspy", "polars",
    "matplotlib", "dvc", "mlflow", "prefect",
)  # fmt: skip
TUNED = "models/tuned"


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:32]


def training_recipe(params: Any) -> str:
    """Stands for the params that decide which model a run makes of its data."""
    return digest(params.model_dump(mode="json", exclude={"workers", "tracking", "evaluate"}))


def read_yaml(path: Path) -> dict[str, Any]:
    return (YAML(typ="safe").load(path) or {}) if path.exists() else {}


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def environment() -> dict[str, str]:
    """Everything outside the project that can change a result's bytes."""
    found = {"matchwright": __version__, "python": platform.python_version(), "processor": _processor()}
    for name in PACKAGES:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    if info.exists():
        with info.open() as lines:
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
    return platform.machine()


def git_tags(root: Path) -> dict[str, str]:
    """Empty without git, or before the first commit."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno", "--", "."]
    try:
        lines = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.splitlines()
    except FileNotFoundError:
        return {}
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
    """The pipeline's definition and the user's own code, which a rerun needs even if never committed."""
    patterns = ["params.yaml", "dvc.yaml", "fingerprints.json", "*.py", "stages/**/*.py", "flows/**/*.py"]
    patterns += ["mlflow/MLproject", "mlflow/*.py"]
    patterns += [f"{path.name}/**/*.py" for path in own_modules(root) if path.is_dir()]
    found = {*_scripts(root), *(path for pattern in patterns for path in root.glob(pattern))}
    return sorted(filter(Path.is_file, found))


def own_modules(root: Path) -> list[Path]:
    """The files and packages in the project that params name by import path, or that those import."""
    sources = own_sources(root, read_yaml(root / "params.yaml"))
    return sorted({root / name.partition("/")[0] for name in sources})


def _scripts(root: Path) -> list[Path]:
    """The code in the project that a stage names as a dependency."""
    stages = read_yaml(root / "dvc.yaml").get("stages", {}).values()
    named = [Path(stage.get("wdir", ""), str(one)) for stage in stages for one in stage.get("deps", [])]
    inner = [path for path in named if not path.is_absolute() and ".." not in path.parts]
    return [root / path for path in inner if path.suffix in (".py", ".sh", ".sql")]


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
