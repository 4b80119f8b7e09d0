"""Calls the user's functions, words their failures, and finds the files of the project that they read.

A worker that runs such code logs what Python opens and imports. The stage then notes those files in
fingerprints.json, before DVC records it. Compiled code opens files unseen, so one that the code or its
settings merely name counts too. It reruns the stage, but is sent nowhere.
"""

import json
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from matchwright.errors import InputError, suggest
from matchwright.files import remove
from matchwright.layout import Layout
from matchwright.pipeline.fingerprints import (
    LARGEST_TO_SEND,
    Reads,
    digest,
    fingerprint,
    named_in,
    not_the_users,
    note_reads,
    noted_reads,
    own_sources,
)
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import task_with
from matchwright.plugins import import_folders, import_module_of, unpinned
from matchwright.tuning.workers import LocalWorkers, WorkerLostError

_Result = TypeVar("_Result")
_MOVED_TO: dict[str, Path] = {}  # by module: the folder that it changed to when it was imported
_MOST_FILES_IN_A_FOLDER = 100  # More are a data set, which is noted as its folder.
_TEXTS = (".py", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")


def file_of(name: str) -> str:
    """The file of `module:function`, from the folder that it is imported from."""
    return name.partition(":")[0].replace(".", "/") + ".py"


def load_function(name: str, folder: Path | None = None) -> Callable[..., Any]:
    """Import `module:function`, pinned or not. If the import changes folder, so does every later call.

    `folder` holds the user's code, if the working one does not. A pinned name needs it only for modules that
    are imported by a computed name, as Hydra does.
    """
    module_name, _, attribute = unpinned(name).partition(":")
    if folder or name == unpinned(name):
        places = map(str, import_folders(folder or Path.cwd(), module_name))
        sys.path[:0] = [place for place in places if place not in sys.path]
    before = Path.cwd()
    try:
        module = import_module_of(name)
    except SystemExit as error:
        raise InputError(
            f"{file_of(name)}: it exits when it is imported{_where(error, name)}. "
            'Put its script under `if __name__ == "__main__":`.'
        ) from None
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise InputError(
                f"{file_of(name)}: there is no such file. Restore it, or correct the name {name}."
            ) from None
        raise InputError(
            f"{file_of(name)}: it fails on import{_where(error, name)}: {type(error).__name__}: {error}"
        ) from None
    if Path.cwd() != before:
        _MOVED_TO[module.__name__] = Path.cwd()
    os.chdir(_MOVED_TO.get(module.__name__, "."))
    function = getattr(module, attribute, None)
    if not callable(function):
        defined = [
            key for key, one in vars(module).items() if getattr(one, "__module__", "") == module.__name__
        ]
        fix = suggest(attribute, defined) if defined else "Define it there."
        raise InputError(f"{file_of(name)}: it has no function {attribute!r}. {fix}")
    loaded: Callable[..., Any] = function
    return loaded


def call_function(name: str, *arguments: object) -> Any:
    """Call the user's function `name` with `arguments`. Its failure is an `InputError`."""
    function = load_function(name)
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and not error.code:
            return None
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise  # a full disk, say, which may pass
        raise failure_of(name, error) from error


def failure_of(name: str, error: BaseException) -> InputError:
    """What to tell the user when their function `name` raised `error`."""
    return InputError(
        f"{file_of(name)}: {unpinned(name).partition(':')[2]} failed{_where(error, name)}: "
        f"{type(error).__name__}: {error}"
    )


def call_apart(folder: Path, name: str, task: Callable[..., _Result], *arguments: object) -> _Result:
    """Call `task(*arguments)` in a process of its own, which keeps the user's code out of the driver.

    It works in `folder`, and imports from there. `name` is the user's function that it runs, for messages.
    """
    with LocalWorkers([{"PYTHONDONTWRITEBYTECODE": "1"}], folder, stdout=2) as worker:
        try:
            return worker.call(task, *arguments)
        except WorkerLostError as error:
            raise InputError(f"{file_of(name)}: it ended its process: {error}") from None


def _where(error: BaseException, name: str) -> str:
    """The last line of the function's file that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename.endswith(f"/{file_of(name)}")]
    return f" at line {lines[-1]}" if lines else ""


class _Watcher:
    """In a worker. An audit hook cannot be removed, so one serves the whole process."""

    def __init__(self, root: Path) -> None:
        self._prefix, self._ours = f"{root.resolve()}{os.sep}", not_the_users(root)
        self._libraries = (f"{sys.prefix}{os.sep}lib{os.sep}", f"{Path(__file__).parents[2]}{os.sep}")
        self.lines: set[bytes] = set()
        self.log: int | None = None  # a descriptor, so that a DataLoader's forked workers write there too
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            self._note(arguments[0], "w" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "r")

    def note_modules(self) -> None:
        """An import may have opened only a cached copy."""
        for module in [one for one in list(sys.modules.values()) if type(one) is ModuleType]:
            if str(source := vars(module).get("__file__")).startswith(self._prefix):
                self._note(source, "r")

    def _note(self, file: Any, mode: str) -> None:
        with suppress(OSError):
            path = os.path.abspath(os.fsdecode(file))  # noqa: PTH100 - a link counts under its own name
            name = path.removeprefix(self._prefix)
            if name != path and not path.startswith(self._libraries) and not self._ours.match(name):
                line = os.fsencode(f"{mode}{name}\0")
                if line not in self.lines and self.log is not None:
                    os.write(self.log, line)
                self.lines.add(line)


_WATCHERS: dict[Path, _Watcher] = {}


def watch(root: Path) -> _Watcher:
    """In a worker: begin to watch the files under `root`, before any of the user's code is imported."""
    return _WATCHERS.get(root) or _WATCHERS.setdefault(root, _Watcher(root))


@contextmanager
def logging_reads(root: Path, log: Path) -> Iterator[None]:
    """In a worker: add to the file `log` what it has read under `root`, up to the end of the block."""
    watcher = watch(root)
    with log.open("ab", buffering=0) as file:
        file.write(b"".join(watcher.lines))
        watcher.log = file.fileno()
        try:
            yield
        finally:
            watcher.note_modules()
            watcher.log = None


def logged(log: Path, mode: str = "r") -> set[str]:
    """The paths that `log` has as read ("r") or written ("w")."""
    return {line[1:] for line in os.fsdecode(log.read_bytes()).split("\0") if line.startswith(mode)}


def reads_in(root: Path, log: Path, params: Any, stage: str, began: float) -> Reads:
    """Sort out from the `log` what the user's code depends on, besides the modules that it plainly imports.

    A file that has changed since the stage `began` is the code's product, unless it is known as an input.
    """
    plain = params.plain()
    settings = [plain[section] for section in task_with(plain).code[stage].sections]
    sources, written, noted = own_sources(root, settings), logged(log, "w"), noted_reads(root, stage)

    def inputs(names: Iterable[str], known: Container[str] = ()) -> set[str]:
        files = {name for name in {*names} - written - sources.keys() if os.path.isfile(root / name)}  # noqa: PTH113
        return {
            name
            for name in files
            if name in known or not began <= (root / name).stat().st_mtime <= time.time()
        }

    opened = inputs(logged(log), known={*noted.files, *noted.other_files})
    crowds = Counter(name.partition("/")[0] for name in opened if "/" in name and not name.endswith(".py"))
    folders = [
        os.path.commonpath([name for name in opened if name.startswith(f"{top}/") and name[-3:] != ".py"])
        for top, count in crowds.items()
        if count > _MOST_FILES_IN_A_FOLDER
    ]
    opened = {name for name in opened if not name.startswith(tuple(f"{folder}/" for folder in folders))}
    small = {name for name in opened if (root / name).stat().st_size <= LARGEST_TO_SEND}
    texts = {"params.yaml": json.dumps(settings, ensure_ascii=False).encode(), **sources}
    texts |= {name: (root / name).read_bytes() for name in small if name.endswith(_TEXTS)}
    named = inputs(name for file, text in texts.items() for name in named_in(root, file, text))
    to_send = {name for name in small if not any(part.startswith(".") for part in Path(name).parts)}
    if params.data.path:  # It reruns stages through snapshot/, and is no part of a model.
        data = {name for name in named | opened if (root / name).is_relative_to(root / params.data.path)}
        named, to_send = named - data, to_send - data
    return Reads(sorted(to_send), sorted({*opened, *named, *folders} - to_send))


class StageReads:
    """What the user's code reads in one run of a stage. Workers write `log`, which outlasts a kill."""

    def __init__(self, run: Run[Any], stage: str) -> None:
        self._run, self._stage, self._began = run, stage, time.time()
        plain = run.params.plain()
        settings = [plain[section] for section in run.task.code[stage].sections]
        key = digest({"run": json.dumps([settings, fingerprint(run.root, run.params, stage)]).encode()})
        self.log = Layout(run.root).work / "reads" / f"{stage}-{key}"
        self.log.parent.mkdir(parents=True, exist_ok=True)

    def note(self) -> None:
        """End the stage. If no worker here has run the code, what was known of it stands."""
        root = self._run.root
        if self.log.exists():
            note_reads(
                root, self._stage, reads_in(root, self.log, self._run.params, self._stage, self._began)
            )
        for log in self.log.parent.glob(f"{self._stage}-*"):
            remove(log, within=self.log.parent)
