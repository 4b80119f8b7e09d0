"""The training loops: REINFORCE (Williams, 1992), a fit to paired branches, and imitation of the optimum.

After them come two aids to REINFORCE. The return-to-go is less noisy on long episodes than the whole
episode's value. Exploring starts show a policy late states with much capacity left: a good one seldom gets
there, so it would never learn what to do, and its worst episodes are those where it does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from matchwright.data.arrays import SECOND, Episodes, Flags, Floats
from matchwright.policies.matching.chooser import PROPOSAL
from matchwright.policies.matching.simulation import TO_THE_END, Simulation
from matchwright.policies.rollout_buffer import NO_BUFFER
from matchwright.problems import Trait
from matchwright.training.interface import Progress
from matchwright.training.matching.baselines import Baselines
from matchwright.training.matching.batches import Batches
from matchwright.training.matching.branches import STATES, branching, play_with_branches
from matchwright.training.models import RowNetwork
from matchwright.training.settings import LearnerSettings
from matchwright.training.state import TrainState

if TYPE_CHECKING:
    from matchwright.training.matching.training_set import MatchingTrainingSet

_CRITIC_HEAD_START = 100  # updates
_PASSES, _UPDATES_A_PASS = 5, 4  # over the lessons of one batch of branches
_LARGEST_ERROR = 10.0  # in typical gains


def train(state: TrainState, training_set: MatchingTrainingSet, progress: Progress) -> None:
    """Update the network until the trial ends: by imitation first, if the settings ask for that."""
    imitate_until = round(state.config.learner.imitation * progress.total)
    if progress.is_before(imitate_until):
        imitate(state, training_set, progress, imitate_until)
    is_paired = state.config.learner.uses_branches(training_set.problem, state.config.policy.network)
    if progress.is_before(progress.stop):
        (fit_to_branches if is_paired else reinforce)(state, training_set, progress)


def fit_to_branches(state: TrainState, training_set: MatchingTrainingSet, progress: Progress) -> None:
    """Move each offer's score towards what taking it earned over a skip, by least squares."""
    network, episodes, size = state.network, training_set.episodes, 2 * state.config.learner.batch
    assert isinstance(network, RowNetwork)
    simulation = Simulation(state.policy(), episodes, env_count=STATES, keep_log=True)
    share, device = branching(episodes, training_set.template.job_seconds)[0], network.head.weight.device
    while progress.is_before(progress.stop):
        random = state.begin_batch(progress)
        simulation.perceptron = network.packed(len(simulation.chooser.prices))
        plays: list[tuple[np.ndarray, np.ndarray, float]] = []
        count = 0
        while count < _UPDATES_A_PASS * size and progress.step + len(plays) < progress.stop:
            episode, seed = random.integers((len(episodes), 2**62)).tolist()
            plays.append(play_with_branches(simulation, episode, seed, share))
            count += len(plays[-1][0])

        tried, seen, values = zip(*plays, strict=True)
        lessons, rows = np.concatenate(tried), torch.from_numpy(np.concatenate(seen)).to(device)
        slot, slope, error = (
            torch.tensor(lessons[name].copy(), device=device) for name in ("slot", "slope", "error")
        )
        slope, error = slope.float(), error.float().clamp(-_LARGEST_ERROR, _LARGEST_ERROR)
        with torch.no_grad():
            error = error - slope * network(rows, slot)
        # A long job's cost is as much noisier as it is larger.
        weight, loss = 1.0 / (2.0 * slope.abs()).clamp(min=1.0) ** 2, torch.zeros(())
        for _ in range(_PASSES if count >= size // 2 else 0):
            for part in torch.from_numpy(random.permutation(count)).tensor_split(max(1, count // size)):
                misses = error[part] + slope[part] * network(rows[part], slot[part])
                loss = (weight[part] * misses**2).mean()
                loss.backward()
                state.update()
        metrics = {"value": float(np.mean(values)), "loss": float(loss.detach())}
        progress.advance(len(plays), progress.stop, metrics | state.metrics)


def reinforce(state: TrainState, training_set: MatchingTrainingSet, progress: Progress) -> None:
    """Make the choices that earned more than their baseline more likely."""
    settings, unit = state.config.learner, training_set.template.unit
    batches = Batches(state, training_set.episodes, training_set.expert_choice)
    baselines = Baselines(state, training_set)
    is_returning = training_set.problem.has(Trait.DURATIONS)
    horizon = settings.horizon * training_set.template.job_seconds if is_returning else None
    detours = exploring_share(settings, state.network, training_set)

    while progress.is_before(progress.stop):
        random = state.begin_batch(progress)
        baselines.review(random)
        for jobs in batches.draw(random):
            is_exploring = take_exploring_starts(batches.simulation, jobs, batches.rollouts, detours, random)
            # Without n-step returns, one stretch is the whole episode.
            is_finished = False
            while not is_finished:
                # Play, drawing each choice by its score.
                log_prob_before = jobs["log_prob"].copy()
                baselines.before_rollout(batches.simulation, jobs)
                batches.rollout(jobs, settings.n_step or TO_THE_END)

                # Credit each choice with how much more was earned than the baseline.
                advantage = baselines.advantage(batches.simulation, jobs) / unit
                credit = advantage
                if batches.is_to_go:
                    gains, episodes = batches.simulation.buffer.gains, training_set.episodes
                    credit = return_to_go_advantage(
                        gains, episodes, jobs["episode"], horizon, batches.rollouts
                    )
                    credit /= unit

                # Make the choices of positive credit more likely. An untrained critic values the future at
                # nothing, so n-step returns wait for it, or they would teach greed for good.
                plays = len(jobs) if settings.n_step else batches.size
                if not settings.n_step or baselines.critic_updates > _CRITIC_HEAD_START:
                    batches.actor.backward(-credit / plays, -settings.entropy / plays)
                critic_loss = baselines.teach_critic(len(jobs) / plays)

                policy_loss = -float(advantage @ (jobs["log_prob"] - log_prob_before)) / len(jobs)
                other_loss = critic_loss - settings.entropy * float(jobs["entropy"].mean())
                metrics = _metrics(
                    jobs if is_exploring.all() else jobs[~is_exploring], policy_loss, other_loss
                )
                if settings.n_step:
                    state.update()
                is_finished = bool(np.all(jobs["next"] == jobs["stop"]))
        if not settings.n_step:
            state.update()
        progress.advance(batches.size, progress.stop, metrics | state.metrics)


def imitate(state: TrainState, training_set: MatchingTrainingSet, progress: Progress, until: int) -> None:
    """Play the optimum's own choices `until` a step, so that each label is legal where it is used."""
    episodes, labels = training_set.labelled
    batches = Batches(state, episodes, None, labels)
    while progress.is_before(until):
        random = state.begin_batch(progress)
        for jobs in batches.draw(random):
            batches.rollout(jobs, TO_THE_END)
            batches.actor.backward(np.full(len(jobs), -1 / batches.size), 0.0)
            metrics = _metrics(jobs, -float(jobs["log_prob"].mean()), 0.0)
        state.update()
        progress.advance(batches.size, until, metrics | state.metrics)


def _metrics(jobs: np.ndarray, policy_loss: float, other_loss: float) -> dict[str, float]:
    return {
        "value": float(jobs["value"].mean()),
        "entropy": float(jobs["entropy"].sum() / max(jobs["decisions"].sum(), 1)),
        "policy_loss": policy_loss,
        "loss": policy_loss + other_loss,
    }


def return_to_go_advantage(
    gains: Floats, episodes: Episodes, played: np.ndarray, seconds: float | None, rollouts: int
) -> Floats:
    """[jobs, arrivals] the value from each step on, less the mean of the episode's other rollouts.

    Args:
        gains: [jobs, arrivals] what each step earned.
        episodes: The training set's.
        played: Each job's episode. The rollouts of one episode are neighbours.
        seconds: How far ahead gains count, if not to the end. A returning resource soon forgets a match. A
            discount in place of this sharp end would hide part of what a long job costs, and teach greed.
        rollouts: Of each episode.
    """
    plays = gains.reshape(-1, rollouts, gains.shape[1])
    excess = (plays - plays.mean(axis=1, keepdims=True)) * rollouts / (rollouts - 1)
    so_far = np.pad(excess.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
    advantage = so_far[:, :, -1:] - so_far[:, :, :-1]
    if seconds is not None:
        assert episodes.time is not None
        for group, episode in enumerate(played[::rollouts]):
            time = episodes.time[episodes.arrival_start[episode] : episodes.arrival_start[episode + 1]]
            past_reach = np.searchsorted(time, time + round(seconds * SECOND), side="right")
            advantage[group, :, : len(time)] = so_far[group][:, past_reach] - so_far[group, :, : len(time)]
    return advantage.reshape(gains.shape)


_LONGEST_EXPLORED = 300
"""Arrivals. The ending of a longer episode is too small a part of its value."""


def exploring_share(
    settings: LearnerSettings, network: nn.Module, training_set: MatchingTrainingSet
) -> float:
    """The share of episodes that get an exploring start: `settings.detours`, wherever such starts work."""
    is_short = training_set.arrivals_each <= _LONGEST_EXPLORED
    has_ending = is_short and training_set.problem.has(Trait.CAPACITY_ONLY_FALLS)
    can_explore = has_ending and settings.baseline == "shared" and isinstance(network, RowNetwork)
    return settings.detours if can_explore else 0.0


def take_exploring_starts(
    simulation: Simulation, jobs: np.ndarray, rollouts: int, share: float, random: np.random.Generator
) -> Flags:
    """Play a `share` of the episodes for a while and then skip until late, alike in all their `rollouts`.

    Returns which jobs those are.
    """
    if share == 0:
        return np.zeros(len(jobs), np.bool_)
    draws = random.random((3, len(jobs) // rollouts)).repeat(rollouts, axis=1)
    is_exploring, first, stop = draws[0] < share, jobs["next"].copy(), jobs["stop"].copy()
    resume = is_exploring * np.maximum((stop - first) * (1 - draws[1] ** 2) - 1, 0).astype(np.int64)
    chooser, buffer = simulation.chooser, simulation.buffer
    simulation.buffer, jobs["stop"] = NO_BUFFER, first + (resume * draws[2]).astype(np.int64)
    simulation.advance(jobs)
    simulation.chooser, jobs["stop"] = chooser._replace(kind=PROPOSAL), first + resume
    simulation.advance(jobs)
    simulation.chooser, simulation.buffer, jobs["stop"] = chooser, buffer, stop
    return is_exploring
