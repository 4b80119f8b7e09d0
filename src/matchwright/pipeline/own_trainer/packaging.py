"""What travels with a registered model, and the proof that it is enough."""

import ast
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from matchwright.errors import InputError
from matchwright.pipeline.fingerprints import own_sources, read_files
from matchwright.pipeline.own_trainer.functions import call_apart
from matchwright.pipeline.own_trainer.model import load_model, try_predicting
from matchwright.pipeline.own_trainer.reads import logged, logging_reads
from matchwright.pipeline.params import load_params
from matchwright.pipeline.tracking.provenance import ignored_by_git


def model_files(root: Path) -> list[Path]:
    """The code of the project `root`, the files that it reads unless git ignores them, and those listed."""
    params = load_params(root)
    read = [root / name for name in read_files(root, ("tune", "evaluate"))]
    code = [root / name for name in own_sources(root, params.plain())]
    return sorted({*code, *params.trainer.listed(root), *set(read) - ignored_by_git(root, read)})


def copy_code(root: Path, target: Path) -> list[str]:
    """Fill the new folder `target` with the project's `model_files`, and return what it holds at the top."""
    for path in model_files(root):
        copy = target / path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return sorted(map(str, target.glob("*")))


def requirements(root: Path) -> list[str]:
    """What the project in `root` imports or declares, at the versions that are installed."""
    code = [path for path in model_files(root) if path.suffix == ".py"]
    own = {part.removesuffix(".py") for path in code for part in path.relative_to(root).parts}
    modules = {module for path in code for module in _imported(path)} - own - sys.stdlib_module_names
    providers = metadata.packages_distributions()
    pins = set()
    for name in {*_declared(root), *(name for module in modules for name in providers.get(module, ()))}:
        with suppress(metadata.PackageNotFoundError):
            found = metadata.distribution(name)
            # Indexes have no local versions, such as torch's +cpu.
            pins.add(f"{found.name}=={found.version.partition('+')[0]}")
    return sorted(pin for pin in pins if not pin.startswith("matchwright=="))


def _imported(path: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield str(node.module).partition(".")[0]


def _declared(root: Path) -> list[str]:
    """Names only, since a line may hold an index's password. A library may import these unseen."""
    lines = []
    with suppress(OSError, ValueError):
        lines += (root / "requirements.txt").read_text("utf-8-sig").splitlines()
    with suppress(OSError, ValueError, KeyError):
        lines += tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    return [match[1] for line in lines if (match := re.match(r"\s*(\w[\w.-]*)", line))]


def check_predicts(root: Path, folder: Path) -> None:
    """Raise `InputError` unless a packaged model predicts from another folder, without its project.

    Args:
        root: The project's folder.
        folder: The model's, among the artifacts of a saved MLflow model.
    """
    trainer = load_params(root).trainer
    if trainer.predict is None:
        return
    with tempfile.TemporaryDirectory(prefix="matchwright-") as elsewhere:
        log = Path(elsewhere, "reads")
        try:
            call_apart(log.parent, trainer.predict, _predict, root, log, folder, trainer.example)
        except InputError as error:
            raise InputError(
                f"The model cannot predict outside its project, so it is not published. {error}\n"
                "If it lacks a file, list that under trainer.files in params.yaml."
            ) from None
        borrowed = [name for name in logged(log) if (root / name).is_file()]
        if borrowed := sorted(
            name for name in borrowed if not (root / name).is_relative_to(folder.parents[1])
        ):
            raise InputError(
                f"The model reads {', '.join(borrowed[:5])} from {root}, which is not there wherever it is "
                "served, so it is not published. Use a relative path, and list the file under trainer.files."
            )


def _predict(root: Path, log: Path, folder: Path, example: object) -> None:
    sys.path[:] = [str(folder.parents[1] / "code"), *(place for place in sys.path if Path(place) != root)]
    with logging_reads(root, log):
        try_predicting(load_model(folder), example)
