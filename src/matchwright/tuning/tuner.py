"""The tuner: `tune`, its loop of ask and tell, and the replay of a schedule."""

import hashlib
import json
import logging
import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matchwright.files import file_digest
from matchwright.tuning import migrations
from matchwright.tuning.checkpoints import Checkpoint
from matchwright.tuning.configs import Config, code_identity, function_name, plain, tuple_paths
from matchwright.tuning.cost_model import load_xgboost
from matchwright.tuning.errors import TrialsFailedError, TuningError
from matchwright.tuning.exploit import Lineup
from matchwright.tuning.journal import GenerationEntry, Header, Journal, TrialEntry, TrialPlan, read_journal
from matchwright.tuning.memory import PastTuning, shipped_prior
from matchwright.tuning.planner import Candidates, Planner, trial_seeds
from matchwright.tuning.pool import open_pool
from matchwright.tuning.settings import EarlyStoppingSettings, TuneSettings
from matchwright.tuning.space import Validator
from matchwright.tuning.storage import Storage, TuneResult
from matchwright.tuning.trial import Observer, Trainer, TrialRecord, TrialResult, run_trial

log = logging.getLogger("matchwright.tuning")
History = Iterable[Journal | PastTuning | Path | str]
Train = Callable[[Sequence[TrialRecord]], Iterable[TrialResult]]
"""Runs trials, and gives their results in any order."""

_TRIAL_KEYS = ("objective", "direction", "report_interval", "timeout", "early_stopping")
_LIMITS = {"max_failures", "retries", "timeout", "max_seconds"}  # a resumed run may have others
_ORIGIN_KEYS = ("enabled", "steps", "objective", "direction", "keep")  # a sequel may change the rest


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


def tune(
    trainer: Trainer,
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
    schedule: Sequence[Config] = (),
    workers: Any = 1,
    gpus: float | None = None,
    threads: int | None = None,
) -> TuneResult:
    """Tune a training, from its first trial to its last.

    Args:
        trainer: A function of a `Trial`, which trains and reports.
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
        schedule: Tune nothing, and train one member under these configs, one for each generation.
        workers: A number of processes, or a Dask client.
        gpus: For each trial: a whole number of GPUs, or a share of one. None spreads the workers over all.
        threads: For each trial. None is as many as torch has in this process.
    """
    with open_pool(trainer, workers, gpus, threads) as pool:
        tuner = Tuner(
            settings,
            config,
            seed=seed,
            folder=folder,
            history=history,
            start=start,
            valid=valid,
            listeners=listeners,
            identity=identity,
            restart=restart,
            trainer=trainer,
            schedule=schedule,
        )
        return tuner.run(partial(pool.run, meanwhile=tuner.load_cost_model))


def check_settings(settings: TuneSettings, config: Mapping[str, Any] | None = None) -> None:
    """Raise `TuningError` for a bad leaf, constraint, frozen key or function, without training.

    Args:
        settings: What to check.
        config: The base config that they go with.
    """
    Planner(settings, plain(config or {}, "config"))


class Tuner:
    """The loop of `tune`, step by step, for those who run the trials themselves. It takes `tune`'s arguments.

    Args:
        trainer: It is never called here. It lets a resumed run warn if it was begun with another.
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
        begun, learned = [identity, start and _digest(start)], [(one.configs, one.ranks) for one in past]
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
            fingerprint=_hashed(used, seed, base, begun, learned, schedule),
            origin=_hashed([used[key] for key in _ORIGIN_KEYS], seed, begun),
            trainer=code_identity(trainer) if trainer else "",
        )
        self._storage = Storage(header, folder, settings, self._planner.shape)
        if folder is not None:
            trials = [
                [(t.config, t.score) for t in one.trials] for one in earlier if isinstance(one, Journal)
            ]
            older = migrations.older_fingerprint(used, settings._removed, [base, *begun, trials])
            self._storage.resume(base, {older, identity} - {""}, restart)
        if sequel_of and not self._storage.journal.generations:
            self._storage.inherit(*sequel_of)
        self.journal = self._storage.journal
        self._resumed, self._began, self._steps_trained = len(self.journal.trials), time.monotonic(), 0
        if self._resumed and trainer:
            _say_resumed(folder, self.journal, header.trainer)
        for listener in self._listeners:
            listener.on_start(self.journal)
            if self.finished:
                listener.on_finish(self.journal)

    def run(self, train: Train, generation: Callable[[], object] | None = None) -> TuneResult:
        """Sample, filter, train and exploit, to the end.

        Args:
            train: Runs trials.
            generation: Takes those four steps instead, as tasks of a flow.
        """
        try:
            while not self.finished:
                if generation:
                    generation()
                else:
                    self.train(self.filter_candidates(self.sample_candidates()), train)
                    self.exploit()
            return self.result()
        except BaseException as error:
            for listener in self._listeners:
                listener.on_error(error)
            raise

    def sample_candidates(self) -> Candidates:
        """Draw or mutate configs for the next generation's vacancies. One that is under way has none."""
        self._abort_if_failed(self._settings.max_failures)
        if self.finished or self.journal.open_plans():
            return Candidates(self.generation, None)
        return self._planner.sample(self.journal, self._next_lineup())

    def filter_candidates(self, candidates: Candidates) -> list[TrialRecord]:
        """Fill each vacancy with its best of the `candidates`, and return the generation's open trials."""
        journal = self.journal
        if candidates.generation != self.generation:
            raise TuningError(
                f"filter_candidates: these are for generation {candidates.generation}, and the run is at "
                f"{self.generation}. Call sample_candidates again."
            )
        if candidates.lineup and not journal.open_plans():
            entry, plans = self._planner.filter(journal, candidates, candidates.lineup)
            self._storage.add_generation(entry, plans)
            self._lineup = None
            log.info("Generation %d is planned: %s", entry.generation, entry)
        return self._open_records()

    def train(self, records: Sequence[TrialRecord], train: Train) -> list[TrialResult]:
        """Close the trials of `records` by `train`. One whose worker is lost runs again."""
        results = []
        while records:
            for result in train(records):
                self.tell(result)
                results.append(result)
            still_open = {plan.name for plan in self.journal.open_plans()}
            records = [record for record in records if record.name in still_open]
        return results

    def exploit(self) -> dict[str, str]:
        """End a generation: decide who goes on. Returns the donor of each member that a copy replaces."""
        if still_open := [plan.name for plan in self.journal.open_plans()]:
            raise TuningError(f"exploit: {', '.join(still_open)} must close first. Tell their results.")
        origins = [] if self.finished else self._next_lineup().origins
        return {one.replaces.name: one.parent.name for one in origins if one.replaces and one.parent}

    def ask(self) -> list[TrialRecord]:
        """The open trials of the current generation, with their checkpoints; none once the run is over."""
        return [record.portable() for record in self.filter_candidates(self.sample_candidates())]

    def tell(self, result: TrialResult) -> None:
        """Close a trial by its `result`. One that was lost or timed out stays open while it has retries."""
        entry, journal = result.entry, self.journal
        if any(trial.name == entry.name for trial in journal.members(entry.generation)):
            return  # a worker given up for lost has answered after all
        if not any(plan.name == entry.name and plan.seed == entry.seed for plan in self.journal.open_plans()):
            raise TuningError(f"tell: trial {entry.name} is not open in this run. Tell only what ask gave.")
        if result.mistake:
            raise TuningError(result.mistake)
        if result.retry and self._attempts[entry.name] < self._settings.retries:
            self._attempts[entry.name] += 1
            log.warning("Trial %s will run again: %s", entry.name, entry.reason)
            return
        entry = self._storage.add_trial(result)
        self._steps_trained += entry.stop - entry.start
        is_closed = not self.journal.open_plans()
        if is_closed and not self.finished and self._affordable() < journal.header.steps:
            # This is not written, so a later call with more time resumes.
            journal.generations[-1] = journal.generations[-1].model_copy(
                update={"stop_reason": "max_seconds had passed"}
            )
        if entry.ending == "failed":
            log.warning("Trial %s failed: %s", entry.name, entry.reason)
        for listener in self._listeners:
            listener.on_trial(entry)
        self._abort_if_failed(self._settings.max_failures)
        for listener in self._listeners if is_closed else ():
            listener.on_generation(journal.generations[-1], journal)
            if self.finished:
                listener.on_finish(journal)

    @property
    def is_scouting(self) -> bool:
        """Whether the generation that is under way or comes next is one of scouts."""
        if self.journal.open_plans():
            return not self.journal.generations[-1].number
        return not (self.finished or self._next_lineup().number)

    def result(self) -> TuneResult:
        """The best so far."""
        journal = self.journal
        if journal.best() is None:
            if not journal.trials:
                raise TuningError("result: no trial has closed yet. Call ask and tell first.")
            self._abort_if_failed(1)
            last = journal.trials[-1]
            raise TuningError(
                f"No trial was usable. The last, {last.name}, was {last.ending}: {last.reason}. "
                "Change the config or the space."
            )
        return self._storage.result(self._resumed)

    @property
    def finished(self) -> bool:
        """Whether the last generation has closed."""
        return self.journal.is_finished

    @property
    def generation(self) -> int:
        """The place in the journal of the generation that is under way or comes next, from 0."""
        return len(self.journal.generations) - bool(self.journal.open_plans())

    def _next_lineup(self) -> Lineup:
        """What `exploit` decided. Where nothing called it, this decides."""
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

    def _open_records(self) -> list[TrialRecord]:
        journal = self.journal
        if not (plans := journal.open_plans()):
            return []
        observers = tuple(filter(None, (listener.observer() for listener in self._listeners)))
        before = journal.members(len(journal.generations) - 2)
        rivals = tuple(journal.merit(one) for one in before if one.usable and len(before) > 1)
        return [
            TrialRecord(
                plan.model_copy(deep=True),
                self._storage.checkpoint(plan.parent) if plan.parent else self._start,
                journal.generations[-1].total,
                self._trial_settings,
                rivals,
                tuple(journal.header.tuples),
                self._storage.draft(plan.name),
                observers,
            )
            for plan in plans
        ]

    def _abort_if_failed(self, limit: int) -> None:
        if len(failed := [trial for trial in self.journal.trials if trial.ending == "failed"]) >= limit:
            names, last = ", ".join(trial.name for trial in failed), failed[-1]
            raise TrialsFailedError(f"Trials failed: {names}. The last:\n{last.traceback or last.reason}")


def replay(
    trainer: Trainer,
    journal: Journal | Path | str,
    name: str | None = None,
    *,
    seed: int | None = None,
    start: Checkpoint | None = None,
) -> TrialResult:
    """Train one fresh model on a schedule that a tuning found, and return its last stage.

    Args:
        trainer: As for `tune`.
        journal: Of that tuning.
        name: The trial whose schedule it is; by default the best.
        seed: With None it takes the run's own seeds, so a deterministic trainer repeats the checkpoint.
        start: A checkpoint whose weights it starts from.
    """
    journal = journal if isinstance(journal, Journal) else read_journal(journal)
    if not (schedule := journal.schedule(name)):
        raise TuningError("replay: no trial in the journal has a score. Finish the run first.")
    header, checkpoint = journal.header, start
    settings = TuneSettings(
        objective=header.objective,
        direction=header.direction,
        early_stopping=EarlyStoppingSettings(rule=None),
    )
    for stage in schedule:
        plan = {key: getattr(stage, key) for key in TrialPlan.model_fields}
        if stage.ending == "stopped":
            plan["stop"] = stage.step
        if seed is not None:
            plan |= trial_seeds(seed, stage.generation, stage.slot, stage.stop)
        total = journal.generations[stage.generation].total
        record = TrialRecord(TrialPlan(**plan), checkpoint, total, settings, tuples=tuple(header.tuples))
        result = run_trial(trainer, record)
        if result.mistake:
            raise TuningError(result.mistake)
        if not (entry := result.entry).usable:
            raise TrialsFailedError(
                f"replay: {entry.name} was {entry.ending}. {entry.traceback or entry.reason}"
            )
        checkpoint = result.checkpoint
    return result


def _written(value: Any) -> Any:
    return function_name(value) if callable(value) else plain(value, "settings")


def _digest(content: Checkpoint) -> str:
    return file_digest(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()


def _hashed(*parts: Any) -> str:
    return _digest(json.dumps(parts).encode())


def _say_resumed(folder: Path | str | None, journal: Journal, trainer: str) -> None:
    log.warning("Resumed the run in %s after %d finished trials.", folder, len(journal.trials))
    if journal.header.trainer not in ("", trainer):
        warnings.warn(
            f"{folder}: its trials were trained by {journal.header.trainer}, and this trainer is another: "
            f"{trainer}. Their results are kept. To train anew, name another folder.",
            stacklevel=4,
        )
