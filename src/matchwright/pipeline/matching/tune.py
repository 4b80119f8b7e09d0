"""What the tune stage trains in a matching project: a policy's network, on the stored splits."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from matchwright.data.arrays import Episodes, Floats
from matchwright.errors import InputError
from matchwright.evaluation.selection import learned_from
from matchwright.layout import CHECKPOINT, SPLITS
from matchwright.pipeline import history
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.rivals import guard_for
from matchwright.pipeline.matching.stored import BASE_NETWORK, seen_in, stored_episodes, stored_optima
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Training
from matchwright.pipeline.tuning import replayed_schedule
from matchwright.policies.store import read_policy, save_policy
from matchwright.training.memory import remembered, task_features
from matchwright.training.settings import TrainingConfig, check_training, trial_seconds
from matchwright.training.trainer import PolicyTrainer, make_trainer
from matchwright.tuning import TuneResult
from matchwright.tuning.checkpoints import weights_only


def network_training(
    params: Params, train: Episodes, validation: Episodes, optimum: Floats, seconds: float | None = None
) -> Training:
    """What there is to tune, for a project and for `fit` alike.

    Args:
        params: A project's settings.
        train: The episodes to learn from.
        validation: The episodes that trials are scored on.
        optimum: Each validation episode's optimum.
        seconds: The nominal time that one member trains for in all. `tune.steps` overrules it.
    """
    problem, config, tune = params.problem.build(), params.train, params.tune
    guard = guard_for(params, train) if params.guard.in_training else None
    trainer = make_trainer(train, validation, optimum, problem, guard, config, params.seed)
    if seconds is None:
        a_trial = trial_seconds(config.policy, problem, train.arrival_counts.mean())
        steps = int(float(f"{trainer.steps_for(a_trial):.2g}"))
    else:
        steps = trainer.steps_for(seconds / (tune.generations if tune.enabled else tune.epochs))
    settings = tune.for_tuner(steps)
    member_seconds = settings.generations * settings.steps / trainer.steps_for(1.0)
    features = task_features(train, problem, config, member_seconds)
    return Training(
        trainer,
        settings,
        config.model_dump(mode="json"),
        export=partial(_export, trainer),
        valid=lambda config: check_training(TrainingConfig.model_validate(config), problem),
        memory=remembered(features) if tune.memory else (),
    )


def policy_training(run: Run[Params]) -> Training:
    """What the tune stage of `run` tunes."""
    train, validation = stored_episodes(run, "train"), stored_episodes(run, "validation")
    training = network_training(run.params, train, validation, stored_optima(run, "validation").value)
    start = _start_checkpoint(run, cast(PolicyTrainer, training.trainer))

    def export(result: TuneResult, folder: Path) -> None:
        training.export(result, folder)
        seen_in(run, SPLITS[:2]).save(folder)

    return replace(training, schedule=replayed_configs(run), start=start, export=export)


def _export(trainer: PolicyTrainer, result: TuneResult, folder: Path) -> None:
    """The base config's network goes beside the winner, so that evaluate can measure what tuning gained."""
    save_policy(trainer.export(result.checkpoint), folder)
    base, journal = result.journal.base_trial(), result.journal
    had_rivals = len(journal.members(result.best.generation)) > 1
    if result.base_checkpoint and base and base.generation == result.best.generation and had_rivals:
        save_policy(trainer.export(result.base_checkpoint), folder / BASE_NETWORK)


def replayed_configs(run: Run[Params]) -> list[dict[str, Any]]:
    """Under tune.replay, the `train` section of each generation of `run`."""
    try:
        return [TrainingConfig.model_validate(one).model_dump(mode="json") for one in replayed_schedule(run)]
    except ValueError as error:
        raise InputError(f"history/replay: this is no schedule for the `train` section.\n{error}") from None


def copy_network(source: Path, target: Path) -> None:
    """Copy the network in `source` to `target`, with the episodes that it learned from if they are known."""
    policy = read_policy(source)
    if policy.is_rule:
        raise InputError(
            f"--start-from: {source} holds the rule {policy.name}, which has no weights. "
            "Give a network, such as models/tuned."
        )
    save_policy(policy, target)
    if (seen := learned_from(source)) is not None:
        seen.save(target)


def _start_checkpoint(run: Run[Params], trainer: PolicyTrainer) -> bytes | None:
    folder = history.start_folder(run.root)
    if not folder.exists():
        return None
    try:
        checkpoint = folder / CHECKPOINT
        policy = trainer.export(checkpoint.read_bytes()) if checkpoint.exists() else read_policy(folder)
        return weights_only(trainer.checkpoint_from(policy), keep_extra=True)
    except InputError as error:
        problem = str(error).removeprefix("start: ")
    raise InputError(f"history/start: {problem} To start afresh, run with --start-from none.")
