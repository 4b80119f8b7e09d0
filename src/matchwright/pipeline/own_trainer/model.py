"""The tuned model as a folder: the winner's checkpoint, and model.json with its config and score."""

from __future__ import annotations

import functools
import json
import shutil
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from matchwright.errors import InputError
from matchwright.files import check_version, write_json
from matchwright.layout import CHECKPOINT
from matchwright.pipeline.own_trainer.user_code import failure_of, load_function
from matchwright.plugins import code_checksum, pinned
from matchwright.tuning.storage import Checkpoints

if TYPE_CHECKING:
    from matchwright.tuning import TuneResult

VERSION = 1
FILE = "model.json"
_FORMAT = "matchwright-tuned-model"
_IN_ONE_FOLDER_AT_A_TIME = threading.RLock()
_WORKING_COPIES: dict[str, tempfile.TemporaryDirectory[str]] = {}  # of versions' code, by its checksum


@dataclass(frozen=True)
class TunedModel:
    """The winner of a tuning.

    Attributes:
        folder: Where it is stored.
        config: Its settings in the last generation.
        trial: The name of its last trial.
        objective: The metric that it was tuned for.
        direction: "max" or "min".
        metrics: What it last reported.
        predict_function: The user's, as `module:name`.
    """

    folder: Path
    config: dict[str, Any]
    trial: str
    objective: str
    direction: str
    metrics: dict[str, float | None]
    predict_function: str | None
    _files: Mapping[str, bytes] = field(default_factory=dict, repr=False, compare=False)

    @functools.cached_property
    def checkpoint(self) -> bytes:
        """It is read on first use."""
        return self._files[CHECKPOINT]

    @property
    def code(self) -> Path | None:
        """In a registered version: the folder of the code and the files that were stored with it."""
        version = self.folder.parent.parent
        return version / "code" if (version / "MLmodel").is_file() and (version / "code").is_dir() else None

    def predict(self, inputs: Any) -> Any:
        """What the user's predict function makes of `inputs`. A registered version runs its own copy."""
        if self.predict_function is None:
            raise InputError(
                "This model has no predict function. Load its `checkpoint` and `config` into your network, "
                "or set trainer.predict in params.yaml and run again."
            )
        name, folder = self._stored_function
        with ExitStack() as stack:
            if folder:
                stack.enter_context(_IN_ONE_FOLDER_AT_A_TIME)
                stack.enter_context(chdir(folder))
            return load_function(name, self.code)(self.checkpoint, self.config, inputs)

    @functools.cached_property
    def _stored_function(self) -> tuple[str, Path | None]:
        """Its name, and the folder that it must work in to open its files as it did in the project."""
        name, code = pinned(str(self.predict_function), self.folder), self.code
        if not code or all(path.suffix in (".py", ".pyc") for path in code.rglob("*") if path.is_file()):
            return name, None
        # Whatever it wrote in the version itself would break that one's checksum.
        with _IN_ONE_FOLDER_AT_A_TIME:
            if (key := code_checksum(code)) not in _WORKING_COPIES:
                copy = tempfile.TemporaryDirectory(prefix="matchwright-")
                shutil.copytree(code, copy.name, dirs_exist_ok=True)
                _WORKING_COPIES[key] = copy
        return name, Path(_WORKING_COPIES[key].name)


class _Touched(BaseException):
    """No `Exception`, so that the user's code lets it pass."""


class _NoInputs:
    """Stands in for a model's inputs, and ends the call as soon as anything looks at it."""

    was_touched = False

    def _touch(self, *_: object) -> NoReturn:
        _NoInputs.was_touched = True
        raise _Touched

    __getattribute__ = __len__ = __iter__ = __getitem__ = __float__ = __fspath__ = __str__ = __repr__ = _touch


def try_predicting(model: TunedModel, example: object) -> None:
    """Raise `InputError` if `model` fails on `example`. With None, if it fails before using its inputs."""
    _NoInputs.was_touched = False
    try:
        model.predict(_NoInputs() if example is None else example)
    except _Touched:
        pass
    except (Exception, SystemExit) as error:
        # Compiled code may turn the stand-in down by its type alone.
        rejected = isinstance(error, TypeError | AssertionError) or type(error) is ValueError
        if example is not None or not (rejected or _NoInputs.was_touched):
            if isinstance(error, InputError):
                raise
            raise failure_of(str(model.predict_function), error) from None


def save_model(result: TuneResult, predict: str | None, code: str, folder: Path) -> None:
    """Write model.json. With `code`, a hash of the user's files, any edit makes a new version."""
    best, header = result.best, result.journal.header
    content = {
        "format": _FORMAT,
        "version": VERSION,
        "config": best.config,
        "trial": best.name,
        "objective": header.objective,
        "direction": header.direction,
        "metrics": best.metrics,
        "predict": predict,
        "code": code,
    }
    write_json(folder / FILE, content)


def load_model(folder: Path | str) -> TunedModel:
    """Open `folder`: a project's models/tuned, or the artifact of a registered version."""
    path = Path(folder, FILE)
    try:
        content = json.loads(path.read_bytes())
        check_version(path, content["version"], VERSION)
        described = [
            content[key] for key in ("config", "trial", "objective", "direction", "metrics", "predict")
        ]
        files = Checkpoints({CHECKPOINT: Path(folder, CHECKPOINT)})
        return TunedModel(Path(folder).resolve(), *described, _files=files)  # type: ignore[misc]
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{folder} holds no tuned model ({error!r}). Name one like models/tuned.") from None
