"""Play whole episodes of matching."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import Episodes, Floats
from matchwright.environments.interface import Outcome
from matchwright.environments.matching.cancel import Cancellations
from matchwright.environments.matching.state import TOTALS, make_stream
from matchwright.policies.matching.chooser import PROPOSAL
from matchwright.policies.matching.forecast_state import forecast_arrivals
from matchwright.policies.matching.loop import JOB
from matchwright.policies.matching.rules.book import controller_for_rule
from matchwright.policies.matching.simulation import (
    TO_THE_END,
    Controller,
    Simulation,
    env_count_for,
    kind_of,
    pack_forecast,
)
from matchwright.policies.policy import Policy, diverged_error
from matchwright.policies.rollout_buffer import episode_seed


def controller_for(policy: Policy, episodes: Episodes) -> Controller | None:
    """The part of a policy that runs outside the kernel. Raises InputError if it cannot play."""
    if policy.is_rule:
        return controller_for_rule(policy, episodes)
    if kind_of(policy) != PROPOSAL:
        return None
    from matchwright.policies.matching.networks import network_controller  # only these networks need torch

    return network_controller(policy, episodes)


def _simulation(policy: Policy, episodes: Episodes, seed: int) -> Simulation:
    controller, expert_choice = controller_for(policy, episodes), None
    if policy.guard is not None:  # The expert plays as if nothing were cancelled.
        standing = replace(episodes, cancelled_after=None)
        expert_choice = rollout_matching(policy.guard.expert, standing, seed).choice
    env_count = 1 if controller is None or episodes.cancelled_after is not None else env_count_for(episodes)
    return Simulation(
        policy, episodes, controller, env_count=env_count, expert_choice=expert_choice, keep_log=True
    )


def rollout_matching(policy: Policy, episodes: Episodes, seed: int = 0) -> Outcome:
    """Let a policy decide every arrival, with draws from `seed`."""
    simulation, count = _simulation(policy, episodes, seed), len(episodes)
    seeds, jobs = [episode_seed(seed, name) for name in episodes.episode_ids], np.zeros(count, JOB)
    if episodes.cancelled_after is None:
        together = max(count, 1) if simulation.controller is None else simulation.env_count
        for first in range(0, count, together):
            some = slice(first, first + together)
            jobs[some] = simulation.play(np.arange(count)[some], seeds[some])
    else:
        cancellations = Cancellations(episodes, simulation.stream, simulation.states)
        for episode in range(count):
            jobs[episode] = _with_cancellations(simulation, cancellations, episode, seeds[episode])[0]
    if jobs["diverged"].any():
        raise diverged_error(policy)
    return Outcome.of(jobs["value"].copy(), simulation.log)


def play_through(policy: Policy, episode: Episodes, arrival: int, seed: int) -> tuple[Simulation, np.ndarray]:
    """Play a single `episode` with cancellations, and stop after this `arrival`. Also returns its JOB."""
    simulation = _simulation(policy, episode, seed)
    cancellations = Cancellations(episode, simulation.stream, simulation.states)
    seed = episode_seed(seed, episode.episode_ids[0])
    return simulation, _with_cancellations(simulation, cancellations, 0, seed, arrival + 1)


def _with_cancellations(
    simulation: Simulation, cancellations: Cancellations, episode: int, seed: int, last_stop: int = TO_THE_END
) -> np.ndarray:
    def decide(_first: int, stop: int) -> None:
        jobs["stop"] = min(stop, last_stop)
        simulation.finish(jobs)

    jobs = simulation.make_jobs([episode], [seed], side_by_side=True)
    simulation.begin(jobs)
    cancellations.play(episode, decide, simulation.log, simulation.forgive)
    jobs["value"] = simulation.terminal_value()
    return jobs


def expected_to_come(policy: Policy, episodes: Episodes) -> Floats:
    """[A] how many more arrivals the policy expects after each one."""
    policy.problem.check(episodes)
    to_come = np.empty(episodes.arrival_start[-1])
    stream, forecast_state = make_stream(episodes, policy.problem), pack_forecast(policy, episodes)
    forecast_arrivals(forecast_state, stream, episodes.arrival_start, np.zeros(1, TOTALS), to_come)
    return to_come
