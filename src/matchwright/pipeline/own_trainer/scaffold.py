"""Makes a project around a user's own trainer."""

import re
import sys
import tempfile
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.pipeline.fingerprints import sources_beside
from matchwright.pipeline.own_trainer.functions import file_of
from matchwright.pipeline.own_trainer.params import Params, TrainerParams
from matchwright.pipeline.own_trainer.rehearsal import rehearse
from matchwright.pipeline.own_trainer.source import DataSource, copied_files, copy_files
from matchwright.pipeline.params_file import parse_params
from matchwright.pipeline.scaffold import (
    check_place,
    params_text,
    template_files,
    template_folder,
    write_project,
)
from matchwright.tuning.workers import LocalWorkers, WorkerLostError

_SHARED = ("flows/*.py", "stages/__init__.py", "stages/tune.py", "mlflow/MLproject")
_OWN = ("dvc.yaml", "flows/*.py", "stages/*.py", "mlflow/*.py")
_KEYS = {
    "trainer": "trainer.function",
    "prepare": "data.prepare",
    "evaluate": "evaluate.function",
    "predict": "trainer.predict",
}
DIGITS = {
    "train": {"lr": 0.001, "weight_decay": 0.01, "dropout": 0.1, "channels": 16},
    "tune.objective": "loss",
    "tune.direction": "min",
    "tune.steps": 100,
    "tune.report_interval": 25,
    "tune.space": {
        "lr": {"low": 0.0001, "high": 0.1, "log": True},
        "weight_decay": {"low": 0.0001, "high": 1.0, "log": True},
        "dropout": {"low": 0.0, "high": 0.5},
    },
}
"""The params of the bundled example."""


def digits_functions() -> dict[str, str]:
    file = template_folder() / "examples" / "digits.py"
    return {"trainer": f"{file}:train", "prepare": "prepare", "evaluate": "evaluate", "predict": "predict"}


def create_project(folder: Path, functions: Mapping[str, str], changes: Mapping[str, Any]) -> list[str]:
    """`functions` has FILE.py:FUNCTION by flag, and `changes` values by dotted key. Returns notes."""
    root, trainer_file = folder.resolve(), functions["trainer"].rpartition(":")[0]
    code: dict[str, bytes] = {}
    names = {}
    for flag, typed in functions.items():
        # The other functions may be given by name alone.
        place = typed if flag == "trainer" or ":" in typed else f"{trainer_file}:{typed}"
        names[_KEYS[flag]] = _take_code(flag, place, code)
    defaults = Params(trainer=TrainerParams(function=names["trainer.function"], predict=None))
    text = params_text(folder, defaults, {**names, **changes})
    params = parse_params(text)
    files = template_files(*_SHARED) | template_files(
        *_OWN, under=template_folder() / "templates" / "trainer"
    )
    # A trainer that lies in the project's folder already stays where it is.
    files |= {name: source for name, source in code.items() if not _holds(root / name, source)}
    check_place(folder, files, params)
    notes = _rehearse(root, code, text)
    if params.tune.enabled and not params.tune.space:
        notes.append(
            "tune.space is empty, so members will differ only in their seeds. Fill it in params.yaml."
        )
    return notes + write_project(folder, files, text, also_commit=list(code))


def _take_code(flag: str, typed: str, code: dict[str, bytes]) -> str:
    """Add the file and the modules beside it that it imports to `code`, and return the import path."""
    path, _, function = typed.rpartition(":")
    if not path.endswith(".py") or not function.isidentifier():
        raise InputError(
            f"--{flag}: {typed!r} names no function. Write FILE.py:FUNCTION, as in train.py:fit."
        )
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"--{flag}: there is no file {path}. Correct the path.")
    module = re.sub(r"\W|^(?=\d)", "_", file.stem)
    if _is_taken(module, file):
        raise InputError(f"--{flag}: {path} would hide the module {module}. Rename the file.")
    found = {f"{module}.py": file.read_bytes()} | sources_beside(file)
    for name, source in found.items():
        if code.setdefault(name, source) != source:
            raise InputError(
                f"--{flag}: {file.parent / name} and another file would both be {name}. Rename one."
            )
    return f"{module}:{function}"


def _is_taken(module: str, file: Path) -> bool:
    if module in ("flows", "stages", "matchwright", *sys.stdlib_module_names):
        return True
    own_folders = (Path.cwd(), file.resolve().parent)
    libraries = [folder for folder in sys.path if Path(folder).resolve() not in own_folders]
    found = PathFinder.find_spec(module, libraries)
    return found is not None and found.origin is not None  # A bare folder is no module.


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _rehearse(root: Path, code: Mapping[str, bytes], text: str) -> list[str]:
    source = DataSource(parse_params(text).data.path)
    data = source.by_name(root, source.files(root))
    with tempfile.TemporaryDirectory(prefix="matchwright-") as scratch:
        folder = Path(scratch).resolve()
        for name, content in code.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        copy_files(data, copied_files(folder))
        worker = LocalWorkers([{}], stdout=2)
        try:
            return worker.call(rehearse, folder, text)
        except WorkerLostError as error:
            file = file_of(parse_params(text).trainer.function)
            raise InputError(f"{file}: a first trial ended its process: {error}") from None
        finally:
            worker.close()
