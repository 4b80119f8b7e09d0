"""Finds the files of a project that the user's code reads, so that they count for its stage.

A worker that runs such code logs what Python opens and imports. The stage then notes those files in
fingerprints.json, before DVC records it. Compiled code opens files unseen, so one that the code or its
settings merely name counts too. It reruns the stage, but is sent nowhere.
"""

import ast
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from matchwright.files import remove
from matchwright.layout import Layout
from matchwright.pipeline.fingerprints import Reads, digest, fingerprint, note_reads, noted_reads, own_sources
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import task_with

_NOT_THE_USERS = re.compile(
    r"(snapshot|(\.draft-\d+-)?prepared|history|reports|models/tuned|mlflow/store|\.work|\.git|\.dvc)/"
    r"|fingerprints\.json$|(.*/)?(__pycache__|site-packages|[^/]*\.(egg|dist)-info)/"
)
_MOST_FILES_IN_A_FOLDER = 100  # More are a data set, which is noted as its folder.
LARGEST_TO_SEND = 10 * 2**20
_TEXTS = (".py", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")


class _Watcher:
    """In a worker. An audit hook cannot be removed, so one serves the whole process."""

    def __init__(self, root: Path) -> None:
        self._prefix = f"{root.resolve()}{os.sep}"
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
            if name != path and not path.startswith(self._libraries) and not _NOT_THE_USERS.match(name):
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
    """Sort out what the user's code depends on, besides the modules that it plainly imports.

    Args:
        root: The folder of that code.
        log: What `logging_reads` wrote.
        params: The project's settings.
        stage: The one that ran.
        began: When. A file that has changed since is the code's product, unless it is known as an input.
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
    named = inputs(name for file, text in texts.items() for name in _named_in(file, text))
    to_send = {name for name in small if not any(part.startswith(".") for part in Path(name).parts)}
    if params.data.path:  # It reruns stages through snapshot/, and is no part of a model.
        data = {name for name in named | opened if (root / name).is_relative_to(root / params.data.path)}
        named, to_send = named - data, to_send - data
    return Reads(sorted(to_send), sorted({*opened, *named, *folders} - to_send))


def _named_in(file: str, content: bytes) -> Iterator[str]:
    """The paths that a file's strings may stand for, from the project's folder or from the file's own."""
    words: list[object] = []
    with suppress(SyntaxError, ValueError):
        if file.endswith(".py"):
            words = [node.value for node in ast.walk(ast.parse(content)) if isinstance(node, ast.Constant)]
        else:
            words = re.findall(r"[\w./-]+", re.sub(r"#.*", "", content.decode()))
    for word in set(words):
        if isinstance(word, str) and re.fullmatch(r"[\w./ -]{1,200}\.[A-Za-z]\w*", word):
            for name in (os.path.normpath(word), os.path.normpath(Path(file).parent / word)):
                is_ours = _NOT_THE_USERS.match(name) or name in ("params.yaml", "dvc.yaml", "dvc.lock")
                if not name.startswith(("/", "../")) and not is_ours:
                    yield name


class StageReads:
    """What the user's code reads in one run of a stage. Workers write `log`, which outlasts a kill.

    Args:
        run: The run.
        stage: Its key in fingerprints.json.
    """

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
