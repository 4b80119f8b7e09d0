"""Ask and tell: hands out each generation's trials and closes them."""

import json
import logging
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from matchwright.tuning.boosting import load_xgboost
from matchwright.tuning.candidates import Candidates
from matchwright.tuning.configs import Config, code_identity, function_name, plain, tuple_paths
from matchwright.tuning.constraints import Validator
from matchwright.tuning.errors import TrialsFailedError, TuningError
from matchwright.tuning.journal import Header, Journal, encode, read_journal
from matchwright.tuning.planner import Planner
from matchwright.tuning.records import (
    Checkpoint,
    GenerationEntry,
    Observer,
    TrialEntry,
    TrialPlan,
    TrialRecord,
    TrialResult,
)
from matchwright.tuning.results import TuneResult
from matchwright.tuning.settings import TuneSettings
from matchwright.tuning.store import CheckpointStore, JournalFile, digest
from matchwright.tuning.trial import Trainer

log = logging.getLogger("matchwright.tuning")
History = Iterable[Journal | Path | str]
_TRIAL_KEYS = ("objective", "direction", "report_interval", "timeout", "early_stopping")
_NEWER_KEYS = ("sizes", "keep_base", "scouts", "plateau")


class Listener:
    """Override what you need. Each call comes after the journal has been written."""

    def on_start(self, journal: Journal) -> None:
        """The run begins, or resumes with what `journal` holds."""

    def observer(self) -> Observer | None:
        """What follows each trial on its worker, while it runs."""
        return None

    def on_trial(self, trial: TrialEntry) -> None:
        """A trial has closed."""

    def on_generation(self, generation: GenerationEntry, journal: Journal) -> None:
        """A generation's last trial has closed."""

    def on_finish(self, journal: Journal) -> None:
        """The last generation has closed."""

    def on_error(self, error: BaseException) -> None:
        """`tune` is about to raise `error`, which may be Ctrl-C."""


def check_settings(settings: TuneSettings, config: Mapping[str, Any] | None = None) -> None:
    """Raise `TuningError` for a bad leaf, constraint, frozen key or function, without training."""
    Planner(settings, plain(config or {}, "config"))


def _fingerprint(
    settings: TuneSettings, base: Config, identity: str, start: Checkpoint | None, history: list[Journal]
) -> str:
    """A hash of all that decides a run. Newer keys count only when set, so that older runs still resume."""
    unset = {key for key in _NEWER_KEYS if getattr(settings, key) == getattr(TuneSettings(), key)}
    keys = set(TuneSettings.model_fields) - {"max_failures", "retries", "timeout"} - unset
    past = [[(one.config, one.score) for one in journal.trials] for journal in history]
    # Curves were once off by default, and a run that was begun then still resumes.
    decided = settings.model_dump(include=keys) | {"report_interval": settings.report_interval or 0}
    decisive = [decided, base, identity, start and digest(start), past]
    return digest(json.dumps(decisive, default=function_name).encode())


def _say_resumed(folder: Path | str | None, journal: Journal, trainer: str) -> None:
    log.warning("Resumed the run in %s after %d finished trials.", folder, len(journal.trials))
    if journal.header.trainer not in ("", trainer):
        warnings.warn(
            f"{folder}: its trials were trained by {journal.header.trainer}, and this trainer is another: "
            f"{trainer}. Their results are kept. To train anew, name another folder.",
            stacklevel=4,
        )


class Tuner:
    """Population based training. Given the same arguments and folder again, it resumes.

    `trainer` is never called here. It lets a resumed run warn if it was begun with another.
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
    ) -> None:
        if type(seed := plain(seed, "seed")) is not int or seed < 0:
            raise TuningError(f"seed: it is {seed!r}. Give a whole number of 0 or more.")
        if start is not None and not isinstance(start, bytes | Path):
            raise TuningError(f"start: it is a {type(start).__name__}. Give a checkpoint's bytes or Path.")
        base = plain(config or {}, "config")
        sources = [history] if isinstance(history, Journal | Path | str) else history
        journals = [one if isinstance(one, Journal) else read_journal(one) for one in sources]
        self._settings, self._start, self._listeners = settings, start, list(listeners)
        self._planner = Planner(settings, base, journals, valid, warm=start is not None)
        self._trial_settings = TuneSettings(**{key: getattr(settings, key) for key in _TRIAL_KEYS})
        self._attempts: Counter[str] = Counter()
        scouting = settings.enabled and settings.scouts.count > 0
        sizes = [settings.scouts.count, *settings.sizes] if scouting else list(settings.sizes)
        header = Header(
            objective=settings.objective,
            direction=settings.direction,
            seed=seed,
            population=settings.population if settings.enabled else 1,
            generations=settings.generations + int(scouting) if settings.enabled else settings.epochs,
            steps=settings.steps,
            keys=list(self._planner.space.leaves) if settings.enabled else [],
            fingerprint=_fingerprint(settings, base, identity, start, journals),
            sizes=sizes if settings.enabled else [],
            scout_steps=max(1, round(settings.scouts.length * settings.steps)) if scouting else 0,
            patience=settings.plateau.patience if settings.enabled else 0,
            tuples=sorted(tuple_paths(config) | self._planner.space.tuples),
            trainer=code_identity(trainer) if trainer else "",
        )
        self._tuples = tuple(header.tuples)
        self._file = None if folder is None else JournalFile(Path(folder).absolute())
        self.journal = self._file.open(header, restart) if self._file else Journal(header)
        self._store = CheckpointStore(None if folder is None else Path(folder))
        self._recover(restart)
        self._resumed = len(self.journal.trials)
        if self._resumed and trainer:
            _say_resumed(folder, self.journal, header.trainer)
        for listener in self._listeners:
            listener.on_start(self.journal)
            if self.finished:
                listener.on_finish(self.journal)

    @property
    def finished(self) -> bool:
        """Whether the last generation has closed."""
        return not self._open() and self._last_is_planned()

    @property
    def generation(self) -> int:
        """The generation that is under way or comes next, from 0."""
        return len(self.journal.generations) - bool(self._open())

    def ask(self) -> list[TrialRecord]:
        """The open trials of the current generation; none once the run is over."""
        return [record.portable() for record in self.filter_candidates(self.sample_candidates())]

    def sample_candidates(self) -> Candidates:
        """Draw or mutate configs for the next generation's vacancies. One that is under way has none."""
        self._abort_if_failing()
        if self.finished or self._open():
            return Candidates(self.generation, [])
        return self._planner.sample(self.journal)

    def filter_candidates(self, candidates: Candidates) -> list[TrialRecord]:
        """Fill each vacancy, by the cost model if it is trusted, and return the generation's open trials."""
        journal = self.journal
        if candidates.generation != self.generation:
            raise TuningError(
                f"filter_candidates: these are for generation {candidates.generation}, and the run is at "
                f"{self.generation}. Call sample_candidates again."
            )
        if not self.finished and not self._open():
            entry, plans = self._planner.choose(journal, candidates)
            self._write({"generation": entry.stored(), "plans": [dict(p) for p in plans]})
            journal.generations.append(entry)
            journal._plans = plans
            log.info("Generation %d is planned: %s", entry.generation, entry)
        return self._open_records()

    def load_cost_model(self) -> None:
        """Import XGBoost, if the run will need it. Call it while workers train, and that time is hidden."""
        if self._planner.modelled and not self._last_is_planned():
            load_xgboost()

    def exploit(self) -> dict[str, str]:
        """End a generation: name the donor of each member that is replaced, and delete spent checkpoints."""
        if still_open := [plan.name for plan in self._open()]:
            raise TuningError(f"exploit: {', '.join(still_open)} must close first. Tell their results.")
        self._store.keep_only({trial.name for trial in self._needed()})
        if self.finished:
            return {}
        origins = self._planner.exploit(self.journal)
        return {one.replaces.name: one.parent.name for one in origins if one.replaces and one.parent}

    def _last_is_planned(self) -> bool:
        journal = self.journal
        return bool(journal.stop_reason) or len(journal.generations) >= journal.header.generations

    def _open_records(self) -> list[TrialRecord]:
        journal = self.journal
        self._store.keep_only({trial.name for trial in self._needed()})
        observers = tuple(filter(None, (listener.observer() for listener in self._listeners)))
        before = journal.members(len(journal.generations) - 2)
        rivals = tuple(journal._merit(one) for one in before if one.usable and len(before) > 1)
        return [
            TrialRecord(
                plan.model_copy(deep=True),
                self._store.path(plan.parent) if plan.parent else self._start,
                journal.total_steps(plan),
                self._trial_settings,
                rivals,
                self._tuples,
                self._store.draft(plan.name),
                observers,
            )
            for plan in self._open()
        ]

    def tell(self, result: TrialResult) -> None:
        """Close a trial. One that was lost or timed out stays open while it has retries left."""
        entry, journal = result.entry, self.journal
        if any(trial.name == entry.name for trial in journal.trials):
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
        journal._add(entry)
        if entry.ending == "failed":
            log.warning("Trial %s failed: %s", entry.name, entry.reason)
        for listener in self._listeners:
            listener.on_trial(entry)
        self._abort_if_failing()
        for listener in self._listeners if not self._open() else ():
            listener.on_generation(journal.generations[-1], journal)
            if self.finished:
                listener.on_finish(journal)

    def result(self) -> TuneResult:
        """The best so far."""
        if (best := self.journal.best()) is None:
            if not self.journal.trials:
                raise TuningError("result: no trial has closed yet. Call ask and tell first.")
            last = self.journal.trials[-1]
            if any(trial.ending == "failed" for trial in self.journal.trials):
                raise self._failure()
            raise TuningError(
                f"No trial was usable. The last, {last.name}, was {last.ending}: {last.reason}. "
                "Change the config or the space."
            )
        finalists = self._store.held([trial.name for trial in self._finalists()])
        base = self._store.held([trial.name for trial in self._kept_base()])
        return TuneResult(best, self.journal.schedule(), finalists, self.journal, base, self._resumed)

    def _write(self, line: dict[str, Any]) -> None:
        if self._file:
            self._file.append(encode(line))

    def _open(self) -> list[TrialPlan]:
        closed = {trial.name for trial in self.journal.trials}
        return [plan for plan in self.journal._plans if plan.name not in closed]

    def _finalists(self) -> list[TrialEntry]:
        overall = self.journal._best_first([trial for trial in self.journal.trials if trial.usable])
        return self.journal._leaders()[: self._settings.keep] + overall[: self._settings.keep]

    def _kept_base(self) -> list[TrialEntry]:
        base = self.journal.base_trial()
        return [base] if base and self._settings.keep_base else []

    def _needed(self) -> list[TrialEntry]:
        """The trials whose checkpoints a resumed run or its result may read."""
        journal, current = self.journal, len(self.journal.generations) - 1
        failed = any(trial.ending == "failed" for trial in journal.members(current))
        for_result = self._finalists() + self._kept_base()
        if self.finished and not failed:
            return for_result
        return for_result + journal._leaders() + journal._leaders(before=current)

    def _recover(self, restart: bool) -> None:
        """Reopen the current generation's failures, whose cause may be mended, and check the checkpoints."""
        journal, current = self.journal, len(self.journal.generations) - 1
        journal.trials = [t for t in journal.trials if t.generation < current or t.ending != "failed"]
        try:
            for trial in self._needed():
                self._store.check(trial)
        except TuningError:
            if not restart or not self._file:
                raise
            self.journal = self._file.begin(journal.header)

    def _abort_if_failing(self) -> None:
        if sum(trial.ending == "failed" for trial in self.journal.trials) >= self._settings.max_failures:
            raise self._failure()

    def _failure(self) -> TrialsFailedError:
        failed = [trial for trial in self.journal.trials if trial.ending == "failed"]
        names = ", ".join(trial.name for trial in failed)
        return TrialsFailedError(
            f"Trials failed: {names}. The last:\n{failed[-1].traceback or failed[-1].reason}"
        )
