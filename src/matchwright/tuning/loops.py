"""Whole runs in one call: tuning, and the replay of a schedule."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from matchwright.tuning.constraints import Validator
from matchwright.tuning.errors import TrialsFailedError, TuningError
from matchwright.tuning.journal import Journal, read_journal
from matchwright.tuning.planner import trial_seeds
from matchwright.tuning.pool import open_pool
from matchwright.tuning.records import Checkpoint, TrialPlan, TrialRecord, TrialResult
from matchwright.tuning.results import TuneResult
from matchwright.tuning.running import run_trial
from matchwright.tuning.settings import EarlyStoppingSettings, TuneSettings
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
    workers: Any = 1,
    gpus: float | None = None,
    threads: int | None = None,
) -> TuneResult:
    """Tune `trainer`. The other arguments are `Tuner`'s.

    Args:
        workers: A number of processes, or a Dask client.
        gpus: For each trial: a whole number of GPUs, or a share of one. None spreads the workers over all.
        threads: For each trial. None is as many as torch has in this process.
    """
    listeners = list(listeners)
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
        )
        try:
            while records := tuner.filter_candidates(tuner.sample_candidates()):
                for result in pool.run(records, meanwhile=tuner.load_cost_model):
                    tuner.tell(result)
        except BaseException as error:
            for listener in listeners:
                listener.on_error(error)
            raise
    return tuner.result()


def replay(
    trainer: Trainer,
    journal: Journal | Path | str,
    name: str | None = None,
    *,
    seed: int | None = None,
    start: Checkpoint | None = None,
) -> TrialResult:
    """Train one fresh model on the schedule of trial `name` (by default the best); return its last stage.

    With no `seed` it takes the run's own seeds, so a deterministic trainer repeats the checkpoint.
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
            plan |= trial_seeds(seed, stage.generation, stage.slot)
        total = journal.total_steps(stage)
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
