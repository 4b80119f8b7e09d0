"""Makes a project around a user's own trainer: in its repository, or in a folder that gets a copy of it."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.layout import CHECKPOINT
from matchwright.pipeline.fingerprints import LARGEST_TO_SEND, Reads, first_fingerprints, own_sources
from matchwright.pipeline.own_trainer.model import TunedModel, try_predicting
from matchwright.pipeline.own_trainer.params import Params, TrainerParams
from matchwright.pipeline.own_trainer.stages import PREPARED, DataSource, fill
from matchwright.pipeline.own_trainer.user_code import (
    call_apart,
    file_of,
    load_function,
    logging_reads,
    reads_in,
)
from matchwright.pipeline.params import parse_params
from matchwright.pipeline.processes import environment_variables, ignored_by_git
from matchwright.pipeline.scaffold import check_place, params_text, template_folder, templates, write_project
from matchwright.pipeline.tracking.store import database_uri
from matchwright.plugins import import_folders, is_import_path
from matchwright.tuning import TrialResult, Tuner, TuningError, run_trial

_KEYS = {
    "trainer": "trainer.function",
    "prepare": "data.prepare",
    "evaluate": "evaluate.function",
    "predict": "trainer.predict",
}
_FEW_STEPS, _MOST_SECONDS = 2, 30.0
DIGITS = {
    "train": {"lr": 0.001, "weight_decay": 0.01, "dropout": 0.1, "channels": 16},
    "tune.objective": "loss",
    "tune.direction": "min",
    "tune.steps": 100,
    "tune.space": {
        "lr": {"low": 0.0001, "high": 0.1, "log": True},
        "weight_decay": {"low": 0.0001, "high": 1.0, "log": True},
        "dropout": {"low": 0.0, "high": 0.5},
    },
}
"""The params of the bundled example."""


def digits_functions() -> dict[str, str]:
    """The functions of the bundled example, by flag."""
    file = template_folder() / "examples" / "digits.py"
    return {"trainer": f"{file}:train", "prepare": "prepare", "evaluate": "evaluate", "predict": "predict"}


@dataclass(frozen=True)
class _Function:
    """One of the user's functions, where it lies now."""

    folder: Path  # of its repository, or of a lone file
    module: str
    attribute: str

    @property
    def name(self) -> str:
        return f"{self.module}:{self.attribute}"

    @property
    def name_in_project(self) -> str:
        """A file such as my-train.py is copied under a name that can be imported."""
        module = self.module if is_import_path(self.name) else re.sub(r"\W|^(?=\d)", "_", self.module)
        return f"{module}:{self.attribute}"

    def code(self) -> dict[str, bytes]:
        """Its file and the modules of the user's that it imports, by their path in the project."""
        renamed = {file_of(self.name): file_of(self.name_in_project)}
        sources = own_sources(self.folder, [], modules=[self.module])
        return {renamed.get(name, name): source for name, source in sources.items()}


def create_project(folder: Path, functions: Mapping[str, str], changes: Mapping[str, Any]) -> list[str]:
    """Try the trainer, and make the project. Returns notes for the user.

    `functions` has, by flag, `package.module:function`, `FILE.py:FUNCTION` or a name in the trainer's file.
    Code that lies in `folder` stays where it is, and other code is copied into it.
    """
    root, trainer_place = folder.resolve(), functions["trainer"].rpartition(":")[0]
    found = {
        flag: _find(flag, typed if flag == "trainer" or ":" in typed else f"{trainer_place}:{typed}", root)
        for flag, typed in functions.items()
    }
    names = {_KEYS[flag]: function.name_in_project for flag, function in found.items()}
    defaults = Params(trainer=TrainerParams.model_validate({"function": names["trainer.function"]}))
    text = params_text(folder, defaults, {**names, **changes})
    params = parse_params(text)
    copies: dict[str, bytes] = {}
    for function in found.values():
        _add(copies, function.code(), function.folder)
    check_place(folder, templates(params, root) | _not_yet_in(root, copies), params)

    notes, reads = _rehearse(root, found, text)
    private: set[str] = set()  # copied files that are not to be shared
    for stage, flag in (("prepare", "prepare"), ("tune", "trainer")):
        if flag in found and (source := found[flag].folder) != root:
            needed = _files_to_copy(source, reads[stage], notes)
            needed += params.trainer.listed(source) if stage == "tune" else []
            _add(copies, {path.relative_to(source).as_posix(): path.read_bytes() for path in needed}, source)
            private |= {path.relative_to(source).as_posix() for path in ignored_by_git(source, needed)}
            private |= copies.keys() & reads[stage].other_files
    if params.tune.enabled and not params.tune.space:
        notes.append(
            "tune.space is empty, so members will differ only in their seeds. Fill it in params.yaml."
        )
    files = (
        templates(params, root) | _not_yet_in(root, copies) | {"fingerprints.json": first_fingerprints(reads)}
    )
    return notes + write_project(folder, files, text, sorted(copies.keys() - private), sorted(private))


def _find(flag: str, typed: str, root: Path) -> _Function:
    place, _, attribute = typed.rpartition(":")
    if not attribute.isidentifier() or not (place.endswith(".py") or is_import_path(typed)):
        raise InputError(
            f"--{flag}: {typed!r} names no function. Write FILE.py:FUNCTION or package.module:function."
        )
    if place.endswith(".py"):
        file = Path(os.path.abspath(Path(place).expanduser()))  # noqa: PTH100 - a link keeps its name
        if not file.is_file():
            raise InputError(f"--{flag}: there is no file {place}. Correct the path.")
        function = _Function(*_module_of(file.parent.resolve() / file.name, root), attribute)
    else:
        # One that is in neither folder may be installed.
        holding = [folder for folder in (root, Path.cwd()) if own_sources(folder, [typed])]
        function = _Function(holding[0] if holding else Path.cwd(), place, attribute)
    top = function.name_in_project.partition(":")[0].partition(".")[0]
    if function.code() and _is_taken(top, function):
        raise InputError(f"--{flag}: {place} would hide the module {top}. Rename it.")
    return function


def _module_of(file: Path, root: Path) -> tuple[Path, str]:
    """The folder that the file's code works in, and the file's name as a module there."""
    base = file.parent
    while (base / "__init__.py").is_file() and base != root:
        base = base.parent
    if file.is_relative_to(root):
        parts = file.relative_to(base if base == root / "src" else root).with_suffix("").parts
        if all(map(str.isidentifier, parts)):
            return root, ".".join(parts)
    is_a_package_in_src = base.name == "src" and base != file.parent
    module = ".".join(file.relative_to(base).with_suffix("").parts)
    return base.parent if is_a_package_in_src else base, module


def _is_taken(top: str, function: _Function) -> bool:
    if top in ("flows", "stages", "matchwright", *sys.stdlib_module_names):
        return True
    own = (Path.cwd(), *import_folders(function.folder, function.module))
    found = PathFinder.find_spec(top, [folder for folder in sys.path if Path(folder).resolve() not in own])
    if found is None or found.origin is None:  # A bare folder is no module.
        return False
    # The repository may itself be installed. Its own files then go first.
    return not (function.folder / "pyproject.toml").is_file() or not found.submodule_search_locations


def _add(copies: dict[str, bytes], more: Mapping[str, bytes], folder: Path) -> None:
    for name, content in more.items():
        if copies.setdefault(name, content) != content:
            raise InputError(f"{folder / name} and another file would both be {name}. Rename one.")


def _not_yet_in(root: Path, files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {
        name: content
        for name, content in files.items()
        if not (root / name).is_file() or (root / name).read_bytes() != content
    }


def _files_to_copy(folder: Path, reads: Reads, notes: list[str]) -> list[Path]:
    paths = [folder / name for name in (*reads.files, *reads.other_files)]
    for path in filter(Path.is_dir, paths):
        raise InputError(
            f"Your code reads a data set from {path}. Name it with --data and read it from trial.data, "
            f"or make the project where the code is: matchwright init {folder}"
        )
    large = [path for path in paths if path.stat().st_size > LARGEST_TO_SEND]
    notes += [
        f"{path} is large, and was not copied. If your code needs it, link it into the project."
        for path in large
    ]
    return [path for path in paths if path not in large]


def _rehearse(root: Path, found: Mapping[str, _Function], text: str) -> tuple[list[str], dict[str, Reads]]:
    """Run the user's code where it lies. Returns notes for the user, and what each stage read."""
    params, trainer, prepare = parse_params(text), found["trainer"], found.get("prepare")
    source, began = DataSource(params.data.path), time.time()
    with tempfile.TemporaryDirectory(prefix="matchwright-") as name:
        scratch = Path(name).resolve()
        source.copy(root, source.files(root), scratch)
        (scratch / PREPARED).mkdir()
        place = prepare or trainer
        preparing = prepare.name if prepare else params.data.prepare
        # What the code logs now is not worth keeping. On a server of the user's it may also need to read.
        uri = os.environ.get("MLFLOW_TRACKING_URI") or database_uri(scratch / "mlflow.db")
        with environment_variables({"MLFLOW_TRACKING_URI": uri}):
            fill(scratch / PREPARED, scratch / "snapshot/files", preparing, place.folder, scratch / "prepare")
            notes = call_apart(trainer.folder, trainer.name, _try_functions, found, text, scratch)
        reads = {"tune": reads_in(trainer.folder, scratch / "tune", params, "tune", began)}
        if preparing:
            reads["prepare"] = reads_in(place.folder, scratch / "prepare", params, "prepare", began)
    # A file that is copied under another name was read under its own.
    renamed = {file_of(one.name) for one in found.values() if one.name != one.name_in_project}
    return notes, {stage: one._replace(files=sorted({*one.files} - renamed)) for stage, one in reads.items()}


def _try_functions(found: Mapping[str, _Function], text: str, scratch: Path) -> list[str]:
    """In a worker. Raises InputError for a trainer that could not be tuned."""
    params, trainer, predict = parse_params(text), found["trainer"], found.get("predict")
    with logging_reads(trainer.folder, scratch / "tune"):
        result = _first_trial(trainer, params, scratch / PREPARED)
        if predict:
            load_function(predict.name, predict.folder)
        if predict and isinstance(result.checkpoint, bytes):
            entry, files = result.entry, {CHECKPOINT: result.checkpoint}
            model = TunedModel(scratch, entry.config, entry.name, "", "", entry.metrics, predict.name, files)
            try_predicting(model, params.trainer.example)
    for function in found.values():
        load_function(function.name, function.folder)
    if result.retry:
        late = f"a first trial had not ended after {_MOST_SECONDS:g} s, so its reports are unchecked."
        return [f"{file_of(trainer.name)}: {late}"]
    return []


def _first_trial(trainer: _Function, params: Params, data: Path) -> TrialResult:
    function, file = load_function(trainer.name), file_of(trainer.name)

    def train(trial: Any) -> None:
        trial.data = data
        function(trial)

    def run(steps: int) -> TrialResult:
        settings = params.tune.for_tuner().model_copy(update={"steps": steps, "timeout": _MOST_SECONDS})
        try:
            return run_trial(train, Tuner(settings, params.plain()["train"], seed=params.seed).ask()[0])
        except TuningError as error:
            raise InputError(f"params.yaml: tune.{error}") from None

    result = run(min(_FEW_STEPS, params.tune.steps))
    if (result.mistake or result.entry.ending == "failed") and not result.retry:
        result = run(params.tune.steps)  # It may report only every so many steps.
    if result.mistake and result.mistake.startswith("objective:"):
        raise InputError(
            f"{file}: tune.{result.mistake} Name it with -S tune.objective=NAME, "
            "and -S tune.direction=min for a loss."
        )
    if result.mistake:
        raise InputError(f"{file}: {result.mistake}")
    if result.entry.ending == "failed" and not result.retry:
        lines = str(result.entry.traceback).replace(f"{trainer.folder}{os.sep}", "").splitlines()
        own = next((number for number, line in enumerate(lines) if f'{file}", line' in line), len(lines) - 1)
        raise InputError("\n".join([f"{file}: a first trial failed.", *lines[own:]]))
    return result
