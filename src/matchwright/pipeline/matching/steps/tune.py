"""What the tune stage trains in a matching project: a policy's network, on the stored splits."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from matchwright.data import seen
from matchwright.data.arrays import Episodes
from matchwright.errors import InputError
from matchwright.layout import CHECKPOINT
from matchwright.pipeline import history
from matchwright.pipeline.matching.run import Run
from matchwright.pipeline.matching.steps.guarding import project_guard
from matchwright.pipeline.matching.steps.stored import BASE_NETWORK, stored_episodes, stored_optima
from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.task import Training
from matchwright.pipeline.tuning import replayed_schedule
from matchwright.policies.store import read_policy, save_policy
from matchwright.training.effort import trial_seconds
from matchwright.training.memory import remembered, task_features
from matchwright.training.settings import TrainingConfig, check_training
from matchwright.training.trainer import PolicyTrainer, make_trainer
from matchwright.tuning import TuneResult


def policy_training(run: Run) -> Training:
    config, train = run.params.train, stored_episodes(run, "train")
    trainer = _trainer(run, config, train)
    seconds = trial_seconds(config.policy, run.problem, train.arrival_counts.mean())
    settings = run.params.tune.for_tuner(run.problem, int(float(f"{trainer.steps_for(seconds):.2g}")))
    member_seconds = settings.generations * settings.steps / trainer.steps_for(1.0)
    features = task_features(train, run.problem, config, member_seconds)
    return Training(
        trainer,
        settings,
        config.model_dump(mode="json"),
        export=partial(_export, trainer),
        schedule=replayed_configs(run),
        start=_start_checkpoint(run, trainer),
        valid=lambda config: check_training(TrainingConfig.model_validate(config), run.problem),
        memory=remembered(features) if run.params.tune.memory else (),
    )


def _export(trainer: PolicyTrainer, result: TuneResult, folder: Path) -> None:
    """The base config's network goes beside the winner, so that evaluate can measure what tuning gained."""
    save_policy(trainer.export(result.checkpoint), folder)
    base, journal = result.journal.base_trial(), result.journal
    had_rivals = len(journal.members(result.best.generation)) > 1
    if result.base_checkpoint and base and base.generation == result.best.generation and had_rivals:
        save_policy(trainer.export(result.base_checkpoint), folder / BASE_NETWORK)


def replayed_configs(run: Run) -> list[dict[str, Any]]:
    try:
        return [TrainingConfig.model_validate(one).model_dump(mode="json") for one in replayed_schedule(run)]
    except ValueError as error:
        raise InputError(f"history/replay: this is no schedule for the `train` section.\n{error}") from None


def copy_network(source: Path, target: Path) -> None:
    """With the list of the episodes that it learned from, if there is one."""
    policy = read_policy(source)
    if policy.is_rule:
        raise InputError(
            f"--start-from: {source} holds the rule {policy.name}, which has no weights. "
            "Give a network, such as models/tuned."
        )
    save_policy(policy, target)
    if (source / seen.FILE).exists():
        shutil.copyfile(source / seen.FILE, target / seen.FILE)


def check_start(root: Path) -> None:
    """Raise InputError unless training can start from history/start."""
    policy_training(Run(root, load_params(root)))


def _trainer(run: Run, config: TrainingConfig, train: Episodes) -> PolicyTrainer:
    params = run.params
    return make_trainer(
        train,
        stored_episodes(run, "validation"),
        stored_optima(run, "validation").value,
        run.problem,
        project_guard(run, train) if params.guard.in_training else None,
        config,
        params.seed,
    )


def _start_checkpoint(run: Run, trainer: PolicyTrainer) -> bytes | None:
    folder = history.start_folder(run.root)
    if not folder.exists():
        return None
    config = run.params.train
    if config.learner.device != "cpu":  # Only the workers need have a GPU.
        on_cpu = config.learner.model_copy(update={"device": "cpu"})
        trainer = _trainer(run, config.model_copy(update={"learner": on_cpu}), stored_episodes(run, "train"))
    try:
        checkpoint = folder / CHECKPOINT
        policy = trainer.export(checkpoint.read_bytes()) if checkpoint.exists() else read_policy(folder)
        return trainer.checkpoint_from(policy)
    except InputError as error:
        problem = str(error).removeprefix("start: ")
    raise InputError(f"history/start: {problem} To start afresh, run with --start-from none.")
