"""Whole runs in one call: tuning, and the replay of a schedule."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matchwright.tuning.configs import Config
from matchwright.tuning.constraints import Validator
from matchwright.tuning.errors import TrialsFailedError, TuningError
from matchwright.tuning.journal import Journal, read_journal
from matchwright.tuning.planner import trial_seeds
from matchwright.tuning.pool import open_pool
from matchwright.tuning.records import Checkpoint, TrialPlan, TrialRecord, TrialResult
from matchwright.tuning.running import run_trial
from matchwright.tuning.settings import EarlyStoppingSettings, TuneSettings
from matchwright.tuning.storage import TuneResult
from matchwright.tuning.trial import Trainer
from matchwright.tuning.tuner import History, Listener, Tuner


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
