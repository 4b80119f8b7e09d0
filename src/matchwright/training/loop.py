"""The training loops: REINFORCE (Williams, 1992), and imitation of the hindsight optimum."""

import numpy as np

from matchwright.policies.simulation import TO_THE_END
from matchwright.problems import Trait
from matchwright.training.baselines import Baselines
from matchwright.training.batches import Batches
from matchwright.training.credit import onward_advantage
from matchwright.training.detours import detour_share, take_detours
from matchwright.training.progress import Progress
from matchwright.training.state import TrainState
from matchwright.training.training_set import TrainingSet

_CRITIC_HEAD_START = 100  # updates


def train(state: TrainState, training_set: TrainingSet, progress: Progress) -> None:
    imitate_until = round(state.config.learner.imitation * progress.total)
    if progress.is_before(imitate_until):
        imitate(state, training_set, progress, imitate_until)
    if progress.is_before(progress.stop):
        reinforce(state, training_set, progress)


def reinforce(state: TrainState, training_set: TrainingSet, progress: Progress) -> None:
    settings, unit = state.config.learner, state.template.unit
    batches = Batches.sampled(state, training_set)
    baselines = Baselines(state, training_set)
    is_returning = training_set.problem.has(Trait.DURATIONS)
    is_onward = settings.credits_onward(is_returning)
    horizon = settings.horizon * state.template.job_seconds if is_returning else None
    detours = detour_share(settings, state.network, training_set)

    while progress.is_before(progress.stop):
        random = state.begin_batch(progress)
        baselines.review(random)
        for jobs in batches.draw(random):
            is_detour = take_detours(batches.simulation, jobs, batches.rollouts, detours, random)
            # Without n-step returns, one stretch is the whole episode.
            is_finished = False
            while not is_finished:
                # Play, drawing each choice by its score.
                log_chance_before = jobs["log_chance"].copy()
                baselines.before_play(batches.simulation, jobs)
                backward = batches.play(jobs, settings.n_step or TO_THE_END, keep_gains=is_onward)

                # Credit each choice with how much more was earned than the baseline.
                advantage = baselines.advantage(batches.simulation, jobs) / unit
                credit = advantage
                if is_onward:
                    gains, episodes = batches.simulation.tape.gains, training_set.episodes
                    credit = (
                        onward_advantage(gains, episodes, jobs["episode"], horizon, batches.rollouts) / unit
                    )

                # Make the choices of positive credit more likely. An untrained critic values the future at
                # nothing, so n-step returns wait for it, or they would teach greed for good.
                plays = len(jobs) if settings.n_step else batches.size
                if not settings.n_step or baselines.critic_updates > _CRITIC_HEAD_START:
                    backward(-credit / plays, -settings.entropy / plays)
                critic_loss = baselines.teach_critic(len(jobs) / plays)

                policy_loss = -float(advantage @ (jobs["log_chance"] - log_chance_before)) / len(jobs)
                other_loss = critic_loss - settings.entropy * float(jobs["entropy"].mean())
                metrics = _metrics(jobs if is_detour.all() else jobs[~is_detour], policy_loss, other_loss)
                if settings.n_step:
                    state.update()
                is_finished = bool(np.all(jobs["next"] == jobs["stop"]))
        if not settings.n_step:
            state.update()
        progress.advance(batches.size, progress.stop, metrics | state.metrics)


def imitate(state: TrainState, training_set: TrainingSet, progress: Progress, until: int) -> None:
    """The optimum's own choices are played, so each label is legal in the state where it is used."""
    batches = Batches.labelled(state, *training_set.labelled)
    while progress.is_before(until):
        random = state.begin_batch(progress)
        for jobs in batches.draw(random):
            backward = batches.play(jobs, TO_THE_END)
            backward(np.full(len(jobs), -1 / batches.size), 0.0)
            metrics = _metrics(jobs, -float(jobs["log_chance"].mean()), 0.0)
        state.update()
        progress.advance(batches.size, until, metrics | state.metrics)


def _metrics(jobs: np.ndarray, policy_loss: float, other_loss: float) -> dict[str, float]:
    return {
        "value": float(jobs["value"].mean()),
        "entropy": float(jobs["entropy"].sum() / max(jobs["decisions"].sum(), 1)),
        "policy_loss": policy_loss,
        "loss": policy_loss + other_loss,
    }
