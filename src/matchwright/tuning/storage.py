"""What a run keeps, so that it can resume or go on: its journal, and the checkpoints that it still needs.

Checkpoints stay on disk. Workers read and write the files, and the driver only names them.
"""

import os
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from matchwright.files import check_no_links, file_digest, remove, write_bytes
from matchwright.tuning.configs import Config, flatten
from matchwright.tuning.errors import TuningError
from matchwright.tuning.exploit import Shape
from matchwright.tuning.journal import (
    JOURNAL_NAME,
    GenerationEntry,
    Header,
    Journal,
    TrialEntry,
    TrialPlan,
    encode,
    read_journal,
)
from matchwright.tuning.settings import TuneSettings
from matchwright.tuning.stories import described
from matchwright.tuning.trial import TrialResult

_SMALL = 2**20  # bytes
# A trial's checkpoint, or a draft of one. Any other file is the user's.
_FILE = re.compile(r"(g\d+-m\d+)\.checkpoint|\.draft-(g\d+-m\d+)\.checkpoint.*")


class Checkpoints(Mapping[str, bytes]):
    """Checkpoints by name. A large one is read on request, from a file held open, to outlast its folder."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self._paths = dict(paths)
        self._held: dict[str, bytes | BinaryIO] = {}
        for name, path in paths.items():
            if path.stat().st_size <= _SMALL:
                self._held[name] = path.read_bytes()
            else:
                self._held[name] = file = path.open("rb")
                weakref.finalize(self, file.close)

    def __getitem__(self, name: str) -> bytes:
        held = self._held[name]
        if isinstance(held, bytes):
            return held
        held.seek(0)
        return held.read()

    def __contains__(self, name: object) -> bool:
        return name in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def link(self, name: str, target: Path) -> None:
        """Make the new file `target` the checkpoint `name`, while its run's folder still holds it."""
        try:
            os.link(self._paths[name].resolve(), target)  # Neither name is ever written to.
        except OSError:  # another disk
            shutil.copyfile(self._paths[name], target)


@dataclass(frozen=True)
class TuneResult:
    """What a tuning gives back. It prints as the winner's schedule, and what mattered.

    Attributes:
        best: The leader of the last generation.
        schedule: The trials that made its checkpoint, first to last.
        finalists: Checkpoints by trial name: the best `keep` of the last generation, then of any.
        journal: Every trial.
        population: The checkpoints from which the run could go on.
        resumed: How many trials the folder already held.
    """

    best: TrialEntry
    schedule: list[TrialEntry] = field(repr=False)
    finalists: Checkpoints = field(repr=False)
    journal: Journal = field(repr=False)
    population: Checkpoints = field(repr=False)
    _base: str = field(repr=False)
    resumed: int = 0

    @property
    def checkpoint(self) -> bytes:
        """The winner's."""
        return self.finalists[self.best.name]

    @property
    def base_checkpoint(self) -> bytes | None:
        """Under `keep_base`, that member's last."""
        return self.population.get(self._base)

    def __str__(self) -> str:
        resumed = f"\nResumed after {self.resumed} finished trials." if self.resumed else ""
        return described(self.journal) + resumed


class Storage:
    """A run's `folder`. Each change to the journal is on disk before it is in memory.

    With no folder, the checkpoints go to a temporary one and the journal stays in memory.
    """

    def __init__(
        self, header: Header, folder: Path | str | None, settings: TuneSettings, shape: Shape
    ) -> None:
        self.journal, self._settings, self._shape = Journal(header), settings, shape
        self._is_lasting = folder is not None
        if folder is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="matchwright-", ignore_cleanup_errors=True)
            folder = self._scratch.name
        root = Path(folder).absolute()  # A trainer may change the working folder.
        self._file, self._folder = root / JOURNAL_NAME, root / "checkpoints"
        self._size = 0  # of the journal's whole lines
        check_no_links(self._folder, within=root)
        self._folder.mkdir(parents=True, exist_ok=True)
        for path in self._folder.glob(".draft-*g[0-9]*-m[0-9]*.checkpoint*"):  # of a killed run
            remove(path, within=self._folder)

    def resume(self, base: Config, older_names: Collection[str], restart: bool) -> None:
        """Take up the run in the folder, or begin one there.

        Args:
            base: The base config.
            older_names: The fingerprints that earlier releases gave this run.
            restart: Discard another run, or a damaged one.
        """
        header = self.journal.header
        if self._file.exists():
            with suppress(TuningError) if restart else nullcontext():
                return self._take_up(base, older_names, restart)
        self.journal = Journal(header)
        self._rewrite()
        self._prune()

    def _take_up(self, base: Config, older_names: Collection[str], restart: bool) -> None:
        header, self._size = self.journal.header, self._file.read_bytes().rfind(b"\n") + 1
        self.journal = found = read_journal(self._file)
        stored, last = found.header, len(found.generations) - 1
        if not stored.origin and stored.seed == header.seed and stored.fingerprint in older_names:
            found.header = header
        elif stored.fingerprint != header.fingerprint:
            if restart or stored.origin != header.origin or not can_go_on(found, header.settings, base):
                raise TuningError(
                    f"{self._file.parent}: it holds a run with other settings, config, seed or history. "
                    "Only a finished run goes on, with more generations or another space. "
                    "Name another folder, or pass restart=True to discard that run."
                )
            _go_on(found, header)
        if found.plans:  # The cause of the current generation's failures may have been mended.
            found.trials = [one for one in found.trials if one.generation < last or one.ending != "failed"]
        needed = self._needed()
        for trial in found.trials:
            if trial.name in needed and not _is_intact(path := self.checkpoint(trial.name), trial):
                raise TuningError(
                    f"{path}: the checkpoint is missing or damaged. Remove {self._file.parent} to rerun."
                )
        if found.header is not stored:
            self._rewrite()

    def inherit(self, finished: Journal, checkpoints: Mapping[str, Path]) -> None:
        """Go on from a `finished` run whose folder is gone, and of which these `checkpoints` remain."""
        self.journal = _go_on(finished, self.journal.header)
        for index, trial in enumerate(finished.trials):
            if trial.name in checkpoints:
                shutil.copyfile(checkpoints[trial.name], self.draft(trial.name))
                finished.trials[index] = self._keep_draft(trial)
        self._rewrite()

    def checkpoint(self, name: str) -> Path:
        """That of the closed trial `name`."""
        return self._folder / f"{name}.checkpoint"

    def draft(self, name: str) -> Path:
        """Where the running trial `name` writes its checkpoint. Its other files begin with that name."""
        return self.checkpoint(f".draft-{name}")

    def add_generation(self, entry: GenerationEntry, plans: list[TrialPlan]) -> None:
        """Open the generation `entry`, with the `plans` of its trials."""
        self._append({"generation": entry.model_dump(), "plans": list(map(dict, plans))})
        self.journal.generations.append(entry)
        self.journal.plans = plans
        self._prune()

    def add_trial(self, result: TrialResult) -> TrialEntry:
        """Close a trial by its `result`."""
        entry = result.entry
        if result.written_to(self.draft(entry.name)).checkpoint:
            entry = self._keep_draft(entry)
        self._append({"trial": entry.model_dump()})
        self.journal.add(entry)
        self._prune()
        return entry

    def result(self, resumed: int) -> TuneResult:
        """Of a run that has a usable trial, and that found `resumed` trials in its folder."""
        journal, base, schedule = self.journal, self._kept_base(), self.journal.schedule()
        finalists, population = (
            Checkpoints({trial.name: self.checkpoint(trial.name) for trial in group})
            for group in (self._finalists(), journal.leaders()[: self._settings.keep] + base)
        )
        base_name = base[0].name if base else ""
        return TuneResult(schedule[-1], schedule, finalists, journal, population, base_name, resumed)

    def _finalists(self) -> list[TrialEntry]:
        journal, keep = self.journal, self._settings.keep
        own = [one for one in journal.trials if one.usable and one.generation >= journal.header.inherited]
        members = [one for one in own if journal.generations[one.generation].number]  # no scouts
        return journal.leaders()[:keep] + journal.best_first(members)[:keep]

    def _kept_base(self) -> list[TrialEntry]:
        base = self.journal.base_trial() if self._settings.keep_base else None
        return [base] if base else []

    def _needed(self) -> set[str]:
        """The trials whose checkpoints the next generation, a resumed run or the result may read."""
        journal, last = self.journal, len(self.journal.generations) - 1
        needed = self._finalists() + self._kept_base()
        if last >= 0 and journal.generations[last].number < journal.header.generations:
            needed += self._shape.possible_parents(journal)
        # A failed trial runs again when the run resumes.
        done = {trial.name for trial in journal.members(last) if trial.ending != "failed"}
        parents = {plan.parent for plan in journal.plans if plan.parent and plan.name not in done}
        return parents | {trial.name for trial in needed}

    def _prune(self) -> None:
        """Delete the checkpoints that are not needed, and what lost workers left of closed trials."""
        needed, running = self._needed(), {plan.name for plan in self.journal.open_plans()}
        for path in self._folder.iterdir():
            if (ours := _FILE.fullmatch(path.name)) and not (ours[1] in needed or ours[2] in running):
                remove(path, within=self._folder)

    def _keep_draft(self, trial: TrialEntry) -> TrialEntry:
        """Make the draft of `trial` its checkpoint, and return it with the checksum for the journal."""
        draft = self.draft(trial.name)
        if self._is_lasting:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        kept = draft.replace(self.checkpoint(trial.name))
        return trial.model_copy(update={"checkpoint_hash": _checksum(kept)})

    def _rewrite(self) -> None:
        if self._is_lasting:
            write_bytes(self._file, content := self.journal.encoded(live=True))
            self._size = len(content)

    def _append(self, content: dict[str, Any]) -> None:
        """Add one line to the journal, and wait until the disk has it."""
        if not self._is_lasting:
            return
        line = encode(content)
        with self._file.open("rb+", buffering=0) as file:
            file.seek(self._size - 1)
            if (tail := file.read())[:1] != b"\n" or b"\n" in tail[1:]:
                raise TuningError(
                    f"{self._file.parent}: another tuner is writing here. Give each its own folder."
                )
            try:
                # What follows the last whole line is a write that was cut short.
                file.truncate(file.seek(self._size))
                written = 0
                while written < len(line):
                    written += file.write(line[written:])
                os.fsync(file.fileno())
            except OSError:
                file.truncate(self._size)
                raise
        self._size += len(line)


def can_go_on(journal: Journal, settings: Mapping[str, Any], base: Mapping[str, Any]) -> bool:
    """Whether the run in `journal` is finished, and the plain `settings` and `base` ask for its sequel."""
    before, rounds = journal.header.settings, "generations" if settings["enabled"] else "epochs"
    if not (before and journal.is_finished):
        return False
    has_changed = any(settings[key] != before[key] for key in ("space", "constraints"))
    tuned, first = [*journal.header.keys, *flatten(settings["space"])], flatten(journal.trials[0].config)
    fixed = {
        key: value
        for key, value in flatten(base).items()
        if not any(f"{one}.".startswith(f"{key}.") for one in tuned)
    }
    has_more = has_changed or settings[rounds] > before[rounds]
    return has_more and all(first.get(key) == value for key, value in fixed.items())


def _go_on(journal: Journal, header: Header) -> Journal:
    """Give a finished run its new header. One that has had all of its generations gets as many again."""
    reached = journal.generations[-1].number
    generations = header.generations + (reached if header.generations <= reached else 0)
    journal.header = header.model_copy(
        update={"generations": generations, "inherited": len(journal.generations)}
    )
    journal.plans = []
    return journal


def _checksum(path: Path) -> str:
    """CRC-32, as in torch's own files. It finds damage, at less than half the cost of SHA-256."""
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_SMALL):
            checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def _is_intact(path: Path, trial: TrialEntry) -> bool:
    checksum = file_digest if len(trial.checkpoint_hash or "") == 64 else _checksum  # as older journals have
    return path.is_file() and checksum(path) == trial.checkpoint_hash
