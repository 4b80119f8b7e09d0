"""What a run keeps, so that it can resume or go on: its journal, and the checkpoints that it still needs."""

import shutil
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matchwright.tuning.configs import Config, flatten
from matchwright.tuning.errors import TuningError
from matchwright.tuning.exploit import Shape
from matchwright.tuning.journal import GenerationEntry, Header, Journal, JournalFile, read_journal
from matchwright.tuning.records import TrialEntry, TrialPlan, TrialResult
from matchwright.tuning.settings import TuneSettings
from matchwright.tuning.store import Checkpoints, CheckpointStore
from matchwright.tuning.stories import described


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
    _base: Checkpoints = field(repr=False)
    resumed: int = 0

    @property
    def checkpoint(self) -> bytes:
        """The winner's."""
        return self.finalists[self.best.name]

    @property
    def base_checkpoint(self) -> bytes | None:
        """Under `keep_base`, that member's last."""
        return next(iter(self._base.values()), None)

    def __str__(self) -> str:
        resumed = f"\nResumed after {self.resumed} finished trials." if self.resumed else ""
        return described(self.journal) + resumed


class Storage:
    """Each change to the journal is on disk before it is in memory.

    Args:
        header: Of the run.
        folder: With None, nothing outlasts the run.
        settings: They say which checkpoints the result holds.
        shape: It says which the next generation may read.
    """

    def __init__(
        self, header: Header, folder: Path | str | None, settings: TuneSettings, shape: Shape
    ) -> None:
        self.journal, self._settings, self._shape = Journal(header), settings, shape
        self.checkpoints = CheckpointStore(None if folder is None else Path(folder))
        self._file = None if folder is None else JournalFile(Path(folder).absolute())

    def resume(self, base: Config, older_names: Collection[str], restart: bool) -> None:
        """Take up the run in the folder, or begin one there.

        Args:
            base: The base config.
            older_names: The fingerprints that earlier releases gave this run.
            restart: Discard another run, or a damaged one.
        """
        header, file = self.journal.header, self._file
        assert file is not None
        with suppress(TuningError) if restart else nullcontext():
            if file.path.exists():
                self.journal = found = read_journal(file.path)
                stored, last = found.header, len(found.generations) - 1
                is_sequel = not restart and stored.origin == header.origin
                if not stored.origin and stored.seed == header.seed and stored.fingerprint in older_names:
                    found.header = header
                elif stored.fingerprint != header.fingerprint:
                    if not (is_sequel and can_go_on(found, header.settings, base)):
                        raise TuningError(
                            f"{file.path.parent}: it holds a run with other settings, config, seed or "
                            "history. Only a finished run goes on, with more generations or another space. "
                            "Name another folder, or pass restart=True to discard that run."
                        )
                    _go_on(found, header)
                if found.plans:  # The cause of the current generation's failures may have been mended.
                    found.trials = [t for t in found.trials if t.generation < last or t.ending != "failed"]
                needed = self._needed()
                for trial in found.trials:
                    if trial.name in needed:
                        self.checkpoints.check(trial)
                if found.header is not stored:
                    file.write(found)
                return
        self.journal = Journal(header)
        file.write(self.journal)
        self.checkpoints.keep_only(())

    def inherit(self, finished: Journal, checkpoints: Mapping[str, Path]) -> None:
        """Go on from a `finished` run whose folder is gone, and of which these `checkpoints` remain."""
        self.journal = _go_on(finished, self.journal.header)
        for index, trial in enumerate(finished.trials):
            if trial.name in checkpoints:
                draft = Path(shutil.copyfile(checkpoints[trial.name], self.checkpoints.draft(trial.name)))
                finished.trials[index] = self.checkpoints.keep(TrialResult(trial, draft))
        if self._file:
            self._file.write(finished)

    def add_generation(self, entry: GenerationEntry, plans: list[TrialPlan]) -> None:
        """Open the generation `entry`, with the `plans` of its trials."""
        if self._file:
            self._file.append({"generation": entry.model_dump(), "plans": list(map(dict, plans))})
        self.journal.generations.append(entry)
        self.journal.plans = plans
        self.checkpoints.keep_only(self._needed())

    def add_trial(self, result: TrialResult) -> TrialEntry:
        """Close a trial by its `result`."""
        entry = self.checkpoints.keep(result)
        if self._file:
            self._file.append({"trial": entry.model_dump()})
        self.journal.add(entry)
        self.checkpoints.keep_only(self._needed())
        return entry

    def result(self, resumed: int) -> TuneResult:
        """Of a run that has a usable trial, and that found `resumed` trials in its folder."""
        journal, base = self.journal, self._kept_base()
        finalists, population, kept = (
            self.checkpoints.held([trial.name for trial in group])
            for group in (self._finalists(), journal.leaders()[: self._settings.keep] + base, base)
        )
        schedule = journal.schedule()
        return TuneResult(schedule[-1], schedule, finalists, journal, population, kept, resumed)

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
