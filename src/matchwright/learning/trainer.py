"""The trainer that the tuner calls. It uses the trial protocol and nothing else of the tuner's."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from matchwright.episodes.arrays import Episodes, Floats
from matchwright.episodes.resample import with_uncertain_lengths
from matchwright.errors import InputError
from matchwright.learning.blueprint import Blueprint
from matchwright.learning.course import Course
from matchwright.learning.effort import episodes_per_second
from matchwright.learning.settings import NetworkSettings, TrainingConfig, check_training
from matchwright.learning.warm_start import Labels, Weights, carried_over, labels_of, relabelled
from matchwright.policies.play import DivergedPolicyError, play
from matchwright.policies.policy import Guard, Policy
from matchwright.problems import Problem, Trait
from matchwright.simulator.optimum import solve_optima
from matchwright.tuning.checkpoints import read_extra
from matchwright.tuning.errors import TuningError
from matchwright.tuning.trial import Trial

if TYPE_CHECKING:
    from matchwright.learning.member import Member

_FRESH_SHARE, _FEWEST_SCORED = 0.75, 200
_VALIDATION_SECONDS = 0.5


class PolicyTrainer:
    """Steps are episodes played, and the objective is "ratio"."""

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
        guard = guard if guard is not None and guard.rho > 0 else None
        self._config, self._seed = config, seed
        self._blueprint = Blueprint(train, problem, guard, seed)
        self._course = Course(train, problem, guard, config.learner, seed)
        affordable = max(_FEWEST_SCORED, self.steps_for(_VALIDATION_SECONDS))
        kept = np.arange(min(len(validation), affordable))
        self._validation = validation if len(kept) == len(validation) else validation.take(kept)
        self._optimum = validation_optimum[kept]
        if noise := config.learner.forecast_noise:  # or selection would undo what training was asked for
            self._validation = with_uncertain_lengths(self._validation, noise, seed)
            self._optimum = solve_optima(self._validation, problem).value

    def steps_for(self, seconds: float) -> int:
        """About how many episodes one core trains in this time. A formula, so that runs can be reproduced."""
        return max(1, round(seconds * episodes_per_second(self._config.policy, self._course)))

    def __call__(self, trial: Trial) -> None:
        from matchwright.learning.learners import DivergedError

        config = TrainingConfig.model_validate(trial.override(self._config.model_dump()))
        member = self._member(config, trial.seed, trial.checkpoint)
        try:
            if trial.start == 0:  # what an earlier run called best was measured on other episodes
                member.best_ratios = None
                self._validate(member, config)
            step = member.train(trial.start, trial.stop, trial.total, self._reporter(trial, member, config))
            ratios = self._validate(member, config)
        except (DivergedError, DivergedPolicyError):
            trial.infeasible("training diverged: a score or a gradient was not a number")

        scores = _scored(ratios, trial)
        metrics = _summary(scores)
        for layer, (mean, largest) in member.flow.items():
            metrics |= {f"grad_mean/{layer}": mean, f"grad_max/{layer}": largest}
        trial.report_evaluation(step, metrics, member.checkpoint(step), scores.tolist())

    def _reporter(
        self, trial: Trial, member: Member, config: TrainingConfig
    ) -> Callable[[int, dict[str, float]], bool]:
        """Reports progress, and evaluates at even intervals so that the tuner can stop a trial early."""
        evaluated = 0

        def report(step: int, metrics: dict[str, float]) -> bool:
            nonlocal evaluated
            if trial.report_progress(step, metrics):
                return True
            due = (step - trial.start) * config.learner.evaluations // (trial.stop - trial.start)
            if step == trial.stop or due == evaluated:
                return False
            evaluated = due
            return trial.report_evaluation(step, _summary(_scored(self._validate(member, config), trial)))

        return report

    def _validate(self, member: Member, config: TrainingConfig) -> Floats:
        from matchwright.learning.models import weights_of

        policy = self._blueprint.policy(config.policy, weights_of(member.network))
        values = play(policy, self._validation, self._seed).value
        ratios = np.divide(values, self._optimum, out=np.ones(len(values)), where=self._optimum > 0)
        member.consider(ratios)
        return ratios

    def export(self, checkpoint: bytes) -> Policy:
        """The best network in a checkpoint's lineage, with the guard that it was trained under, if any."""
        network, weights, labels = _read_best(checkpoint)
        # A checkpoint given as a start may come from other resources, or from a run with no guard.
        ours = labels_of(self._blueprint.policy(network, weights))
        return self._blueprint.policy(network, relabelled(weights, labels, ours))

    def checkpoint_from(self, policy: Policy) -> bytes:
        """A start from a policy's weights, which may have been trained on other resources."""
        # Nothing is trained here, and the process that asks may lack the workers' GPU.
        on_cpu = self._config.learner.model_copy(update={"device": "cpu"})
        member = self._member_from(policy, self._config.model_copy(update={"learner": on_cpu}))
        member.consider(np.zeros(0))
        return member.checkpoint(0)

    def carry_on(self, policy: Policy, config: TrainingConfig, steps: int) -> Policy:
        """Train a policy further on this trainer's episodes, at the rates of the second half of a run."""
        from matchwright.learning.learners import DivergedError
        from matchwright.learning.models import weights_of

        member = self._member_from(policy, config)
        carried = weights_of(member.network)
        try:
            member.train(steps, 2 * steps, 2 * steps, lambda _step, _metrics: False)
        except DivergedError:
            return self._blueprint.policy(config.policy, carried)
        return self._blueprint.policy(config.policy, weights_of(member.network))

    def _member(self, config: TrainingConfig, seed: int, checkpoint: bytes | None) -> Member:
        from matchwright.learning.member import Member

        return Member(config, self._blueprint, self._course, seed, checkpoint)

    def _member_from(self, policy: Policy, config: TrainingConfig) -> Member:
        import torch

        from matchwright.learning.models import weights_of

        member = self._member(config, self._seed, None)
        weights = carried_over(policy, self._blueprint.policy(config.policy, weights_of(member.network)))
        member.network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return member


def make_trainer(
    train: Episodes,
    validation: Episodes,
    validation_optimum: Floats,
    problem: Problem,
    guard: Guard | None,
    config: TrainingConfig,
    seed: int,
) -> PolicyTrainer:
    """The trainer that suits the problem."""
    if problem.has(Trait.PLACES):
        from matchwright.learning.dispatch.trainer import DispatchTrainer

        return DispatchTrainer(train, validation, validation_optimum, problem, config, seed)
    return PolicyTrainer(train, validation, validation_optimum, problem, guard, config, seed)


def _scored(ratios: Floats, trial: Trial) -> Floats:
    """A generation is scored on a fresh share of the episodes, so that selection cannot fit all of them."""
    count = max(_FEWEST_SCORED, round(_FRESH_SHARE * len(ratios)))
    return ratios[np.random.default_rng(trial.evaluation_seed).permutation(len(ratios))[:count]]


def _summary(scores: Floats) -> dict[str, float]:
    return {"ratio": scores.mean(), "worst_ratio": scores.min()}


def _read_best(checkpoint: bytes) -> tuple[NetworkSettings, Weights, Labels]:
    """Without torch, which the driver of a run need not import."""
    try:
        extra = read_extra(checkpoint)
        network = NetworkSettings.model_validate_json(extra["network"].tobytes())
        labels = json.loads(extra["labels"].tobytes()) if network.network == "price" else {}
        return network, dict(sorted(extra["best"].items())), labels
    except TuningError as error:
        raise InputError(f"start: {error}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            "start: this is no checkpoint of a Matchwright policy. Give a policy folder."
        ) from error
