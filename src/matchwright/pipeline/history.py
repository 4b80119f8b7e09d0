"""What earlier runs hand to tune. It is copied into history/, which DVC tracks as an input of that stage."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import atomic_folder, remove, write_bytes
from matchwright.layout import CHECKPOINT, JOURNAL, Layout
from matchwright.pipeline.dvc_adapter import Pipeline
from matchwright.pipeline.fingerprints import digest, file_digests, fingerprint
from matchwright.pipeline.params import task_of
from matchwright.pipeline.registry import champion_folder
from matchwright.pipeline.task import task_for

POPULATION = "population"  # in models/tuned and history/: what a finished tuning needs to go on
ORIGIN = "origin.txt"
_AFRESH = "start-afresh"


def journals(root: Path) -> list[Path]:
    """The cost model's memory, oldest first."""
    return sorted(Layout(root).history.glob("[!.]*.jsonl"))


def start_folder(root: Path) -> Path:
    """The weights that training starts from, in the project `root`."""
    return Layout(root).history / "start"


def replay_journal(root: Path) -> Path:
    """The journal whose schedule tune.replay trains on, in the project `root`."""
    return Layout(root).history / "replay" / JOURNAL


def remember(root: Path, source: Path, keep: int | None = None) -> bool:
    """Add a journal unless it is there already, and drop all but the newest `keep`."""
    content = _journal(source, "--remember")
    known = journals(root)
    if any(path.read_bytes() == content for path in known):
        return False
    prefixes = [path.name.partition("-")[0] for path in known]
    numbers = [int(prefix) for prefix in prefixes if prefix.isdecimal()]
    name = f"{max(numbers, default=0) + 1:05}-{hashlib.sha256(content).hexdigest()[:8]}.jsonl"
    write_bytes(Layout(root).history / name, content)
    if keep:
        for old in known[: max(0, len(known) + 1 - keep)]:
            remove(old, within=root)
    return True


def replay(root: Path, source: Path) -> None:
    """Store the journal of `source`, a file or a project, for the project `root` to replay."""
    write_bytes(replay_journal(root), _journal(source, "--replay"))


def start_from(root: Path, source: Path | None) -> None:
    """Have every member start from a policy folder or a checkpoint file; None starts afresh again."""
    if source is None:
        remove(start_folder(root), within=root)
        return
    if (source / "params.yaml").exists():
        source = Layout(source).tuned
    elif source.name == CHECKPOINT and source.with_name(JOURNAL).exists():
        source = source.parent  # which also knows what the weights learned from
    if not source.exists():
        raise InputError(
            f"--start-from: {source} does not exist. Give a policy folder, a checkpoint, champion or none."
        )
    with atomic_folder(start_folder(root)) as draft:
        if source.is_dir():
            task_of(root).copy_start(source, draft)
        else:
            _check_checkpoint(source)
            shutil.copyfile(source, draft / CHECKPOINT)


def tuning_identity(root: Path, params: Any) -> str:
    """A hash of all that decides the tuning of `params` in `root`. Only the same one is resumed."""
    return _hash_of_inputs(root, params, Layout(root).history, {}, {})


def origin_of(root: Path, params: Any, whole: bool = False) -> str:
    """A hash of the data, the user's code and the `params` that a tuning's sequel shares with it.

    With `whole`, it also covers those in which the two may differ.
    """
    fixed = ("enabled", "steps", "objective", "direction", "keep", "keep_base", "replay")
    shared = {"train": None, "tune": [params.plain()["tune"][key] for key in fixed]}
    return _hash_of_inputs(root, params, start_folder(root), {} if whole else shared, {"library": ""})


def _hash_of_inputs(
    root: Path, params: Any, handed_over: Path, other_sections: dict[str, Any], other_code: dict[str, str]
) -> str:
    task, plain = task_for(params), params.plain()
    sections = {key: plain[key] for key in ("seed", *task.code["tune"].sections)} | other_sections
    code = fingerprint(root, params, "tune") | other_code
    inputs = file_digests(root, [*map(root.joinpath, task.training_data), handed_over])
    return digest({"settings": json.dumps([sections, code]).encode(), **inputs})


def inherited_population(root: Path, params: Any) -> Path | None:
    """The folder of the finished tuning that these `params` go on from, if there is one."""
    folder = Layout(root).history / POPULATION
    is_ours = (folder / ORIGIN).exists() and (folder / ORIGIN).read_text() == origin_of(
        root, params, whole=True
    )
    return folder if is_ours else None


def hand_over_population(root: Path, params: Any) -> bool:
    """Have tune go on from models/tuned, if `params` only add generations or change the space.

    Returns whether history/ has changed.
    """
    from matchwright.tuning import read_journal
    from matchwright.tuning.storage import can_go_on

    layout, plain = Layout(root), params.plain()
    source, target = layout.tuned / POPULATION, layout.history / POPULATION
    if inherited_population(root, params):
        return False
    is_wanted = (source / ORIGIN).exists() and not (params.tune.replay or (layout.work / _AFRESH).exists())
    journal = read_journal(layout.tuned / JOURNAL) if is_wanted else None
    is_sequel = journal and can_go_on(journal, plain["tune"], plain["train"])
    if not (journal and is_sequel and (source / ORIGIN).read_text() == origin_of(root, params)):
        is_left_over = target.exists()
        remove(target, within=root)
        return is_left_over
    with atomic_folder(target) as draft:
        shutil.copytree(source, draft, dirs_exist_ok=True, copy_function=shutil.copyfile)
        shutil.copyfile(layout.tuned / JOURNAL, draft / JOURNAL)
        shutil.copyfile(layout.tuned / CHECKPOINT, draft / f"{journal.schedule()[-1].name}.checkpoint")
        (draft / ORIGIN).write_text(origin_of(root, params, whole=True))
    return True


@contextmanager
def handing_over(
    root: Path, remembered: list[Path], start: str | None, replayed: Path | None
) -> Iterator[None]:
    """Apply the flags of `run`, and take them back if the run is refused before tuning ends."""
    if not (remembered or start or replayed):
        yield
        return
    layout = Layout(root)
    before, journal = layout.work / "history-before", layout.tuned / JOURNAL
    remove(before, within=layout.work)
    if not layout.history.exists():
        restore_history(root)
    shutil.copytree(layout.history, before)
    tuned_at = _written_at(journal)
    try:
        for source in remembered:
            remember(root, source)
        if start:
            start_from(root, _start_source(root, start))
        if start == "none":
            remove(layout.history / POPULATION, within=root)
            write_bytes(layout.work / _AFRESH, b"")
        if replayed:
            replay(root, replayed)
        yield
    except InputError:
        if _written_at(journal) == tuned_at:
            with atomic_folder(layout.history) as draft:
                shutil.copytree(before, draft, dirs_exist_ok=True)
            Pipeline(root).track(layout.history)
        raise
    finally:
        remove(before, within=layout.work)
        remove(layout.work / _AFRESH, within=layout.work)


def restore_history(root: Path) -> None:
    """A clone has history.dvc, but no folder yet."""
    folder = Layout(root).history
    if (root / "history.dvc").exists() and not Pipeline(root).check_out(folder):
        raise InputError(
            f"{folder} is missing, and DVC's cache lacks it. Fetch it with `matchwright dvc pull`, "
            "or delete history.dvc to do without earlier runs."
        )
    folder.mkdir(exist_ok=True)


def _written_at(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _start_source(root: Path, typed: str) -> Path | None:
    if typed != "champion":
        return None if typed == "none" else Path(typed)
    champion = champion_folder(root)
    if champion is None:
        raise InputError("--start-from: this project has no champion yet. Run it once without the flag.")
    return champion[1]


def _check_checkpoint(source: Path) -> None:
    from safetensors import SafetensorError, safe_open

    try:
        safe_open(source, "numpy")
    except SafetensorError as error:
        raise InputError(
            f"--start-from: {source} is not a checkpoint ({error}). Give one like models/tuned/{CHECKPOINT}."
        ) from None


def _journal(source: Path, flag: str) -> bytes:
    from matchwright.tuning import TuningError, read_journal

    for path in (source, source / JOURNAL, Layout(source).tuned / JOURNAL):
        if path.is_file():
            try:
                read_journal(path)
            except TuningError as error:
                raise InputError(f"{flag}: {error}") from None
            return path.read_bytes()
    raise InputError(
        f"{flag}: there is no journal at {source}. Give a project, or its models/tuned/{JOURNAL}."
    )
