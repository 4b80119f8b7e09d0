"""Ask and tell: hands out each generation's trials, closes them, and keeps what a resumed run needs."""

import json
import logging
import math
import shutil
import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matchwright.tuning import migrations
from matchwright.tuning.configs import Config, code_identity, flatten, function_name, plain, tuple_paths
from matchwright.tuning.constraints import Validator
from matchwright.tuning.cost_model import load_xgboost
from matchwright.tuning.errors import TrialsFailedError, TuningError
from matchwright.tuning.exploit import Lineup
from matchwright.tuning.journal import GenerationEntry, Header, Journal, JournalFile, read_journal
from matchwright.tuning.memory import PastTuning, shipped_prior
from matchwright.tuning.planner import Candidates, Planner
from matchwright.tuning.records import Checkpoint, Observer, TrialEntry, TrialPlan, TrialRecord, TrialResult
from matchwright.tuning.settings import TuneSettings
from matchwright.tuning.store import Checkpoints, CheckpointStore, digest
from matchwright.tuning.stories import described
from matchwright.tuning.trial import Trainer

log = logging.getLogger("matchwright.tuning")
History = Iterable[Journal | PastTuning | Path | str]
Train = Callable[[Sequence[TrialRecord]], Iterable[TrialResult]]
"""Runs trials, and gives their results in any order."""

_TRIAL_KEYS = ("objective", "direction", "report_interval", "timeout", "early_stopping")
_SPACE_KEYS = ("space", "constraints")
_LIMITS = {"max_failures", "retries", "timeout", "max_seconds"}  # a resumed run may have others
_ORIGIN_KEYS = (
    "enabled",
    "steps",
    "objective",
    "direction",
    "keep",
)  # a run that goes on may change the rest


class Listener:
    """Override what you need. Each call comes after the journal has been written."""

    def on_start(self, journal: Journal) -> None:
        """The run begins, or resumes with what `journal` holds."""

    def observer(self) -> Observer | None:
        """What follows each trial on its worker, while it runs."""
        return None

    def on_trial(self, trial: TrialEntry) -> None:
        """A `trial` has closed."""

    def on_generation(self, generation: GenerationEntry, journal: Journal) -> None:
        """The last trial of a `generation` in `journal` has closed."""

    def on_finish(self, journal: Journal) -> None:
        """The last generation in `journal` has closed."""

    def on_error(self, error: BaseException) -> None:
        """The run ends with `error`, which may be an interruption."""


@dataclass(frozen=True)
class TuneResult:
    """What a tuning gives back. It prints as the winner's schedule, and what mattered.

    Attributes:
        best: The leader of the last generation.
        schedule: The trials that made its checkpoint, first to last.
        finalists: Checkpoints by trial name: the best `keep` of the last generation, then of the whole run.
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


def check_settings(settings: TuneSettings, config: Mapping[str, Any] | None = None) -> None:
    """Raise `TuningError` for a bad leaf, constraint, frozen key or function, without training.

    Args:
        settings: What to check.
        config: The base config that they go with.
    """
    Planner(settings, plain(config or {}, "config"))


class Tuner:
    """Population based training under a cost model.

    Args:
        settings: How to tune.
        config: The base config, as nested plain data. If it has the space's keys, it is the first one tried.
        seed: Every random draw derives from it.
        folder: Holds the live journal and the checkpoints. With the same arguments again, the run resumes.
            With more generations or another space, a finished run goes on.
        history: Journals of earlier runs, as paths or `Journal`s, oldest first.
        start: A checkpoint whose weights the first trials start from.
        valid: Rejects a config by returning False or raising `ValueError`.
        listeners: Are told of each trial and generation.
        identity: Tells this run from another with the same settings, such as a hash of its data and code.
        restart: Discard what `folder` holds if it is another run or damaged, instead of raising an error.
        trainer: It is never called here. It lets a resumed run warn if it was begun with another.
        schedule: Tune nothing, and train one member under these configs, one for each generation.
        sequel_of: The journal of a finished run to go on from, and the files of its result's `population`.
    """

    def __init__(
        self,
        settings: TuneSettings,
        config: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        folder: Path | str | None = None,
        history: History = (),
        start: Checkpoint | None = None,
        valid: Validator | None = None,
        listeners: Iterable[Listener] = (),
        identity: str = "",
        restart: bool = False,
        trainer: Trainer | None = None,
        schedule: Sequence[Config] = (),
        sequel_of: tuple[Journal, Mapping[str, Path]] | None = None,
    ) -> None:
        if type(seed := plain(seed, "seed")) is not int or seed < 0:
            raise TuningError(f"seed: it is {seed!r}. Give a whole number of 0 or more.")
        if start is not None and not isinstance(start, bytes | Path):
            raise TuningError(f"start: it is a {type(start).__name__}. Give a checkpoint's bytes or Path.")
        if schedule:
            settings = settings.model_copy(update={"enabled": False, "epochs": len(schedule)})
        base = plain(config or {}, "config")
        sources = [history] if isinstance(history, Journal | Path | str) else history
        earlier = [read_journal(one) if isinstance(one, Path | str) else one for one in sources]
        past = [PastTuning.of_journal(one) if isinstance(one, Journal) else one for one in earlier]
        prior = shipped_prior() if settings.memory and settings.enabled else []
        self._planner = Planner(settings, base, prior + past, valid, start is not None, schedule)
        self._settings, self._start, self._listeners = settings, start, list(listeners)
        self._trial_settings = TuneSettings(**{key: getattr(settings, key) for key in _TRIAL_KEYS})
        self._attempts: Counter[str] = Counter()
        self._lineup: Lineup | None = None

        used = json.loads(json.dumps(settings.model_dump(exclude=_LIMITS), default=_written))
        begun = [identity, start and digest(start)]
        header = Header(
            objective=settings.objective,
            direction=settings.direction,
            seed=seed,
            population=settings.population if settings.enabled else 1,
            generations=settings.generations if settings.enabled else settings.epochs,
            steps=settings.steps,
            keys=list(self._planner.space.leaves) if settings.enabled else [],
            tuples=sorted(tuple_paths(config) | self._planner.space.tuples),
            settings=used,
            fingerprint=_hashed(
                used, seed, base, begun, [(one.configs, one.ranks) for one in past], schedule
            ),
            origin=_hashed([used[key] for key in _ORIGIN_KEYS], seed, begun),
            trainer=code_identity(trainer) if trainer else "",
        )
        self._store = CheckpointStore(None if folder is None else Path(folder))
        self._file = None if folder is None else JournalFile(Path(folder).absolute())
        self.journal = Journal(header)
        if self._file:
            trials = [
                [(t.config, t.score) for t in one.trials] for one in earlier if isinstance(one, Journal)
            ]
            older = migrations.older_fingerprint(used, settings._removed, [base, *begun, trials])
            self._open_folder(self._file, base, {older, identity} - {""}, restart)
        if sequel_of and not self.journal.generations:
            self._inherit(*sequel_of)
        self._resumed, self._began, self._steps_trained = len(self.journal.trials), time.monotonic(), 0
        if self._resumed and trainer:
            _say_resumed(folder, self.journal, header.trainer)
        for listener in self._listeners:
            listener.on_start(self.journal)
            if self.finished:
                listener.on_finish(self.journal)

    def run(self, train: Train, generation: Callable[[], object] | None = None) -> TuneResult:
        """The tuner's loop, to the end.

        Args:
            train: Runs trials.
            generation: Takes a generation's four steps in place of `run_generation`, as tasks of a flow.
        """
        try:
            while not self.finished:
                generation() if generation else self.run_generation(train)
            return self.result()
        except BaseException as error:
            for listener in self._listeners:
                listener.on_error(error)
            raise

    def run_generation(self, train: Train) -> None:
        """Sample, filter, train by `train`, and exploit."""
        self.train(self.filter_candidates(self.sample_candidates()), train)
        self.exploit()

    def sample_candidates(self) -> Candidates:
        """Draw or mutate configs for the next generation's vacancies. One that is under way has none."""
        self._abort_if_failing()
        if self.finished or self._open():
            return Candidates(self.generation, None)
        return self._planner.sample(self.journal, self.lineup)

    def filter_candidates(self, candidates: Candidates) -> list[TrialRecord]:
        """Fill each vacancy with its best of the `candidates`, and return the generation's open trials."""
        journal = self.journal
        if candidates.generation != self.generation:
            raise TuningError(
                f"filter_candidates: these are for generation {candidates.generation}, and the run is at "
                f"{self.generation}. Call sample_candidates again."
            )
        if candidates.lineup and not self._open():
            entry, plans = self._planner.filter(journal, candidates, candidates.lineup)
            self._write({"generation": entry.model_dump(), "plans": list(map(dict, plans))})
            journal.generations.append(entry)
            journal.plans, self._lineup = plans, None
            log.info("Generation %d is planned: %s", entry.generation, entry)
            self._drop_spent_checkpoints()
        return self._open_records()

    def train(self, records: Sequence[TrialRecord], train: Train) -> list[TrialResult]:
        """Close the trials of `records` by `train`. One whose worker is lost runs again."""
        results = []
        while records:
            for result in train(records):
                self.tell(result)
                results.append(result)
            still_open = {plan.name for plan in self._open()}
            records = [record for record in records if record.name in still_open]
        return results

    def exploit(self) -> dict[str, str]:
        """End a generation: decide who goes on. Returns the donor of each member that a copy replaces."""
        if still_open := [plan.name for plan in self._open()]:
            raise TuningError(f"exploit: {', '.join(still_open)} must close first. Tell their results.")
        origins = [] if self.finished else self.lineup.origins
        return {one.replaces.name: one.parent.name for one in origins if one.replaces and one.parent}

    def ask(self) -> list[TrialRecord]:
        """The open trials of the current generation, with their checkpoints; none once the run is over."""
        return [record.portable() for record in self.filter_candidates(self.sample_candidates())]

    def tell(self, result: TrialResult) -> None:
        """Close a trial by its `result`. One that was lost or timed out stays open while it has retries."""
        entry, journal = result.entry, self.journal
        if any(trial.name == entry.name for trial in journal.members(entry.generation)):
            return  # a worker given up for lost has answered after all
        if not any(plan.name == entry.name and plan.seed == entry.seed for plan in self._open()):
            raise TuningError(f"tell: trial {entry.name} is not open in this run. Tell only what ask gave.")
        if result.mistake:
            raise TuningError(result.mistake)
        if result.retry and self._attempts[entry.name] < self._settings.retries:
            self._attempts[entry.name] += 1
            log.warning("Trial %s will run again: %s", entry.name, entry.reason)
            return
        entry = self._store.keep(result)
        self._write({"trial": entry.model_dump()})
        journal.add(entry)
        self._steps_trained += entry.stop - entry.start
        is_closed = not self._open()
        if is_closed and not self.finished and self._affordable() < journal.header.steps:
            # This is not written, so a later call with more time resumes.
            journal.generations[-1] = journal.generations[-1].model_copy(
                update={"stop_reason": "max_seconds had passed"}
            )
        self._drop_spent_checkpoints()
        if entry.ending == "failed":
            log.warning("Trial %s failed: %s", entry.name, entry.reason)
        for listener in self._listeners:
            listener.on_trial(entry)
        self._abort_if_failing()
        for listener in self._listeners if is_closed else ():
            listener.on_generation(journal.generations[-1], journal)
            if self.finished:
                listener.on_finish(journal)

    @property
    def is_scouting(self) -> bool:
        """Whether the generation that is under way or comes next is one of scouts."""
        if self.finished:
            return False
        return not (self.journal.generations[-1] if self._open() else self.lineup).number

    def result(self) -> TuneResult:
        """The best so far."""
        journal, held = self.journal, self._store.held
        if (best := journal.best()) is None:
            if not journal.trials:
                raise TuningError("result: no trial has closed yet. Call ask and tell first.")
            last = journal.trials[-1]
            if any(trial.ending == "failed" for trial in journal.trials):
                raise self._failure()
            raise TuningError(
                f"No trial was usable. The last, {last.name}, was {last.ending}: {last.reason}. "
                "Change the config or the space."
            )
        population = journal.leaders()[: self._settings.keep] + self._kept_base()
        finalists, others, base = (
            held([t.name for t in group]) for group in (self._finalists(), population, self._kept_base())
        )
        return TuneResult(best, journal.schedule(), finalists, journal, others, base, self._resumed)

    @property
    def finished(self) -> bool:
        """Whether the last generation has closed."""
        return _is_finished(self.journal)

    @property
    def generation(self) -> int:
        """The place in the journal of the generation that is under way or comes next, from 0."""
        return len(self.journal.generations) - bool(self._open())

    @property
    def lineup(self) -> Lineup:
        """What `exploit` decided for the next generation. Where nothing called it, this decides."""
        if self._lineup is None:
            self._lineup = self._planner.exploit(self.journal, self._affordable())
        return self._lineup

    def load_cost_model(self) -> None:
        """Import XGBoost, if the run will need it. Call it while workers train, and that time is hidden."""
        if self._planner.is_modelled:
            load_xgboost()

    def _affordable(self) -> float:
        """The steps that fit in what is left of `max_seconds`, at the pace so far."""
        if self._settings.max_seconds is None or not self._steps_trained:
            return math.inf
        spent = max(time.monotonic() - self._began, 1e-9)
        return round(self._steps_trained * (self._settings.max_seconds / spent - 1))

    def _open(self) -> list[TrialPlan]:
        closed = {trial.name for trial in self.journal.members(len(self.journal.generations) - 1)}
        return [plan for plan in self.journal.plans if plan.name not in closed]

    def _open_records(self) -> list[TrialRecord]:
        journal = self.journal
        if not (plans := self._open()):
            return []
        observers = tuple(filter(None, (listener.observer() for listener in self._listeners)))
        before = journal.members(len(journal.generations) - 2)
        rivals = tuple(journal.merit(one) for one in before if one.usable and len(before) > 1)
        return [
            TrialRecord(
                plan.model_copy(deep=True),
                self._store.path(plan.parent) if plan.parent else self._start,
                journal.generations[-1].total,
                self._trial_settings,
                rivals,
                tuple(journal.header.tuples),
                self._store.draft(plan.name),
                observers,
            )
            for plan in plans
        ]

    def _write(self, line: dict[str, Any]) -> None:
        if self._file:
            self._file.append(line)

    def _finalists(self) -> list[TrialEntry]:
        journal, keep = self.journal, self._settings.keep
        own = [
            trial for trial in journal.trials if trial.usable and trial.generation >= journal.header.inherited
        ]
        return journal.leaders()[:keep] + journal.best_first(own)[:keep]

    def _kept_base(self) -> list[TrialEntry]:
        base = self.journal.base_trial() if self._settings.keep_base else None
        return [base] if base else []

    def _needed(self) -> set[str]:
        """The trials whose checkpoints the next generation, a resumed run or the result may read."""
        journal, last = self.journal, len(self.journal.generations) - 1
        needed = self._finalists() + self._kept_base()
        if last >= 0 and journal.generations[last].number < journal.header.generations:
            needed += self._planner.shape.possible_parents(journal)
        # A failed trial runs again when the run resumes.
        done = {trial.name for trial in journal.members(last) if trial.ending != "failed"}
        parents = {plan.parent for plan in journal.plans if plan.parent and plan.name not in done}
        return parents | {trial.name for trial in needed}

    def _drop_spent_checkpoints(self) -> None:
        self._store.keep_only(self._needed())

    def _open_folder(
        self, file: JournalFile, base: Config, older_names: Collection[str], restart: bool
    ) -> None:
        """Take up the run in the folder, or begin one there."""
        header = self.journal.header
        with suppress(TuningError) if restart else nullcontext():
            if file.path.exists():
                self.journal = found = read_journal(file.path)
                stored, last = found.header, len(found.generations) - 1
                if not stored.origin and stored.seed == header.seed and stored.fingerprint in older_names:
                    found.header = header  # An earlier release began it.
                elif stored.fingerprint != header.fingerprint:
                    if (
                        restart
                        or stored.origin != header.origin
                        or not can_go_on(found, header.settings, base)
                    ):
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
                        self._store.check(trial)
                if found.header is not stored:
                    file.write(found)
                return
        self.journal = Journal(header)
        file.write(self.journal)
        self._store.keep_only(())

    def _inherit(self, finished: Journal, checkpoints: Mapping[str, Path]) -> None:
        """Go on from a run whose folder is gone."""
        self.journal = _go_on(finished, self.journal.header)
        for index, trial in enumerate(finished.trials):
            if trial.name in checkpoints:
                draft = Path(shutil.copyfile(checkpoints[trial.name], self._store.draft(trial.name)))
                finished.trials[index] = self._store.keep(TrialResult(trial, draft))
        if self._file:
            self._file.write(finished)

    def _abort_if_failing(self) -> None:
        if len(self._failed()) >= self._settings.max_failures:
            raise self._failure()

    def _failed(self) -> list[TrialEntry]:
        return [trial for trial in self.journal.trials if trial.ending == "failed"]

    def _failure(self) -> TrialsFailedError:
        failed = self._failed()
        names = ", ".join(trial.name for trial in failed)
        return TrialsFailedError(
            f"Trials failed: {names}. The last:\n{failed[-1].traceback or failed[-1].reason}"
        )


def _written(value: Any) -> Any:
    return function_name(value) if callable(value) else plain(value, "settings")


def _hashed(*parts: Any) -> str:
    return digest(json.dumps(parts).encode())


def _is_finished(journal: Journal) -> bool:
    if not journal.generations or not journal.is_closed(len(journal.generations) - 1):
        return False
    return bool(journal.stop_reason) or journal.generations[-1].number >= journal.header.generations


def can_go_on(journal: Journal, settings: Mapping[str, Any], base: Mapping[str, Any]) -> bool:
    """Whether the run in `journal` is finished, and the plain `settings` and `base` ask for its sequel."""
    before, rounds = journal.header.settings, "generations" if settings["enabled"] else "epochs"
    if not (before and _is_finished(journal)):
        return False
    has_more = settings[rounds] > before[rounds] or any(settings[key] != before[key] for key in _SPACE_KEYS)
    tuned, first = [*journal.header.keys, *flatten(settings["space"])], flatten(journal.trials[0].config)
    fixed = {
        key: value
        for key, value in flatten(base).items()
        if not any(f"{one}.".startswith(f"{key}.") for one in tuned)
    }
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


def _say_resumed(folder: Path | str | None, journal: Journal, trainer: str) -> None:
    log.warning("Resumed the run in %s after %d finished trials.", folder, len(journal.trials))
    if journal.header.trainer not in ("", trainer):
        warnings.warn(
            f"{folder}: its trials were trained by {journal.header.trainer}, and this trainer is another: "
            f"{trainer}. Their results are kept. To train anew, name another folder.",
            stacklevel=4,
        )
