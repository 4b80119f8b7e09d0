"""The trainer that the tuner calls. It uses the trial protocol and nothing else of the tuner's."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from matchwright.bounds.optima import ratios
from matchwright.data.arrays import Episodes, Floats
from matchwright.errors import InputError
from matchwright.policies.matching.features import JOBS
from matchwright.policies.policy import DivergedPolicyError, Guard, Policy
from matchwright.policies.rollout import for_training, rollout
from matchwright.problems import Problem
from matchwright.training.dispatch.training_set import DispatchTrainingSet
from matchwright.training.interface import DivergedError, Progress, Report, TrainingSet
from matchwright.training.matching.training_set import MatchingTrainingSet
from matchwright.training.settings import LearnerSettings, NetworkSettings, TrainingConfig, check_training
from matchwright.training.warm_start import Labels, Weights, carried_over, labels_of, relabelled
from matchwright.tuning.checkpoints import read_extra
from matchwright.tuning.errors import TuningError
from matchwright.tuning.trial import Trial

if TYPE_CHECKING:
    from matchwright.training.state import TrainState

_FRESH_SHARE, _FEWEST_SCORED = 0.75, 200
_MOST_LEFT_OUT = 200  # or scores would jump between generations, and hide a plateau

_TRAINING_SETS: dict[str, Callable[[Episodes, Problem, Guard | None, LearnerSettings, int], TrainingSet]] = {
    "matching": MatchingTrainingSet,
    "dispatch": DispatchTrainingSet,
}


class PolicyTrainer:
    """Trains a network in any environment. Steps are episodes played, and the objective is "ratio"."""

    def __init__(
        self,
        train: Episodes,
        validation: Episodes,
        validation_optimum: Floats,
        problem: Problem,
        guard: Guard | None,
        config: TrainingConfig,
        seed: int,
    ) -> None:
        check_training(config, problem, train)
        train, validation = for_training(train, problem), for_training(validation, problem)
        guard = guard if guard is not None and guard.rho > 0 else None
        self._config, self._seed = config, seed
        self._training_set = _TRAINING_SETS[problem.environment.name](
            train, problem, guard, config.learner, seed
        )
        self._template = self._training_set.template
        self._validation, self._optimum = self._training_set.validation(
            validation, validation_optimum, config.policy
        )

    def steps_for(self, seconds: float) -> int:
        """About how many episodes one core trains in these `seconds`. A formula, so that runs repeat."""
        return self._training_set.steps_for(self._config.policy, seconds)

    def __call__(self, trial: Trial) -> None:
        from matchwright.training.state import TrainState

        config = TrainingConfig.model_validate(trial.override(self._config.model_dump()))
        checkpoint = trial.checkpoint
        if checkpoint is not None:
            network, weights, labels = _read_best(checkpoint)
            config = _with_anchor(config, network.anchor)
            policy = self._template.policy(network, weights)
            # An earlier release's network of returning resources lacks the inputs on jobs under way.
            if "sees_jobs" in policy.settings and JOBS._fields[0] not in labels["inputs"]:
                checkpoint = self.checkpoint_from(self.export(checkpoint))
        state = TrainState(config, self._template, trial.seed, checkpoint)
        progress = Progress(trial.start, trial.stop, trial.total, self._reporter(trial, state))
        try:
            if trial.start == 0:  # what an earlier run called best was measured on other episodes
                state.best_ratios = None
                self._validate(state)
            self._training_set.train(state, progress)
            validated = self._validate(state)
        except (DivergedError, DivergedPolicyError):
            trial.infeasible("training diverged: a score or a gradient was not a number")

        scores = _scored(validated, trial)
        metrics = _summary(scores)
        for layer, (mean, largest) in state.gradient_flow().items():
            metrics |= {f"grad_mean/{layer}": mean, f"grad_max/{layer}": largest}
        trial.report_evaluation(progress.step, metrics, state.checkpoint(progress.step), scores.tolist())

    def _reporter(self, trial: Trial, state: TrainState) -> Report:
        """Reports progress, and evaluates at even intervals so that the tuner can stop a trial early."""
        evaluated = 0

        def report(step: int, metrics: dict[str, float]) -> bool:
            nonlocal evaluated
            if trial.report_progress(step, metrics):
                return True
            due = (step - trial.start) * state.config.learner.evaluations // (trial.stop - trial.start)
            if step == trial.stop or due == evaluated:
                return False
            evaluated = due
            return trial.report_evaluation(step, _summary(_scored(self._validate(state), trial)))

        return report

    def _validate(self, state: TrainState) -> Floats:
        values = rollout(state.policy(), self._validation, self._seed).value
        values = values.reshape(-1, len(self._optimum)).mean(axis=0)
        scores = ratios(values, self._optimum)
        state.consider(scores)
        return scores

    def export(self, checkpoint: bytes) -> Policy:
        """The best network in a `checkpoint`'s lineage, with the guard that it was trained under, if any."""
        network, weights, labels = _read_best(checkpoint)
        # A checkpoint given as a start may come from other resources, or from a run with no guard.
        ours = labels_of(self._template.policy(network, weights))
        return self._template.policy(network, relabelled(weights, labels, ours))

    def checkpoint_from(self, policy: Policy) -> bytes:
        """A start from the weights of a `policy` of the same shape, on any resources."""
        # Nothing is trained here, and the process that asks may lack the workers' GPU.
        on_cpu = self._config.learner.model_copy(update={"device": "cpu"})
        state = self._state_from(policy, self._config.model_copy(update={"learner": on_cpu}))
        state.consider(np.zeros(0))
        return state.checkpoint(0)

    def carry_on(self, policy: Policy, config: TrainingConfig, steps: int) -> Policy:
        """Train a `policy` for more `steps` under a `config`, at the rates of the second half of a run.

        Returns the mean of the weights along the way, which owes less to the luck of the last batches.
        """
        state = self._state_from(policy, config)
        carried, weights = state.policy(), [one.detach() for one in state.network.parameters()]
        means, batches = [one.clone() for one in weights], itertools.count(1)

        def count_weights(_step: int, _metrics: dict[str, float]) -> bool:
            share = 1 / next(batches)
            for mean, weight in zip(means, weights, strict=True):
                mean.lerp_(weight, share)
            return False

        try:
            self._training_set.train(state, Progress(steps, 2 * steps, 2 * steps, count_weights))
        except DivergedError:
            return carried
        for mean, weight in zip(means, weights, strict=True):
            weight.copy_(mean)
        return state.policy()

    def _state_from(self, policy: Policy, config: TrainingConfig) -> TrainState:
        import torch

        from matchwright.training.state import TrainState

        config = _with_anchor(config, "anchor_weight" in policy.settings)
        state = TrainState(config, self._template, self._seed, None)
        weights = carried_over(policy, state.policy())
        state.network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return state


make_trainer = PolicyTrainer


def _with_anchor(config: TrainingConfig, anchor: bool) -> TrainingConfig:
    """Weights make sense only as they were trained: with the anchor, or without it as in version 1."""
    return config.model_copy(update={"policy": config.policy.model_copy(update={"anchor": anchor})})


def _scored(ratios: Floats, trial: Trial) -> Floats:
    """A generation is scored on a fresh share of the episodes, so that selection cannot fit all of them."""
    count = max(_FEWEST_SCORED, round(_FRESH_SHARE * len(ratios)), len(ratios) - _MOST_LEFT_OUT)
    return ratios[np.random.default_rng(trial.evaluation_seed).permutation(len(ratios))[:count]]


def _summary(scores: Floats) -> dict[str, float]:
    return {"ratio": scores.mean(), "worst_ratio": scores.min()}


def _read_best(checkpoint: bytes) -> tuple[NetworkSettings, Weights, Labels]:
    """Without torch, which the driver of a run need not import."""
    try:
        extra = read_extra(checkpoint)
        network = NetworkSettings(**{"anchor": False} | json.loads(extra["network"].tobytes()))
        labels = json.loads(extra["labels"].tobytes()) if network.network == "price" else {}
        return network, dict(sorted(extra["best"].items())), labels
    except TuningError as error:
        raise InputError(f"start: {error}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            "start: this is no checkpoint of a Matchwright policy. Give a policy folder."
        ) from error
