"""Play whole episodes of matching."""

from dataclasses import replace
from functools import partial

import numpy as np

from matchwright.data.arrays import Episodes, Floats
from matchwright.environments.interface import Outcome
from matchwright.environments.matching.cancellations import Cancellations
from matchwright.environments.matching.state import TOTALS, make_stream
from matchwright.policies.matching.cancel import forgive
from matchwright.policies.matching.chooser import PROPOSAL
from matchwright.policies.matching.forecast_state import forecast_arrivals
from matchwright.policies.matching.packing import kind_of, pack_forecast
from matchwright.policies.matching.rules.book import controller_for_rule
from matchwright.policies.matching.simulation import TO_THE_END, Controller, Simulation, env_count_for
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


def rollout_matching(policy: Policy, episodes: Episodes, seed: int = 0) -> Outcome:
    """Let a policy decide every arrival, with draws from `seed`."""
    controller = controller_for(policy, episodes)
    guard, count = policy.guard, len(episodes)
    standing = replace(episodes, cancelled_after=None)  # The expert plays as if nothing were cancelled.
    expert_choice = None if guard is None else rollout_matching(guard.expert, standing, seed).choice
    env_count = 1 if controller is None or episodes.cancelled_after is not None else env_count_for(episodes)
    simulation = Simulation(policy, episodes, env_count=env_count, expert_choice=expert_choice, keep_log=True)
    seeds, value = [episode_seed(seed, name) for name in episodes.episode_ids], np.zeros(count)
    if episodes.cancelled_after is not None:
        return _with_cancellations(simulation, controller, seeds)
    together = max(count, 1) if controller is None else env_count
    for first in range(0, count, together):
        which = np.arange(first, min(first + together, count))
        jobs = simulation.make_jobs(
            which, seeds[first : first + together], side_by_side=controller is not None
        )
        simulation.finish(jobs, controller)
        if jobs["diverged"].any():
            raise diverged_error(policy)
        value[which] = jobs["value"]
    return Outcome.of(value, simulation.log)


def _with_cancellations(simulation: Simulation, controller: Controller | None, seeds: list[int]) -> Outcome:
    cancellations = Cancellations(simulation.episodes, simulation.stream, simulation.states)
    value = np.zeros(len(seeds))

    def decide(first: int, stop: int) -> None:
        jobs["stop"] = stop
        while jobs["next"][0] < stop:
            simulation.advance(jobs, TO_THE_END if controller is None else controller.steer(simulation, jobs))

    for episode, seed in enumerate(seeds):
        jobs = simulation.make_jobs([episode], [seed], side_by_side=True)
        simulation.begin(jobs, controller)
        cancellations.play(episode, decide, simulation.log, partial(forgive, simulation, 0))
        if jobs["diverged"].any():
            raise diverged_error(simulation.policy)
        value[episode] = simulation.terminal_value()
    return Outcome.of(value, simulation.log)


def expected_to_come(policy: Policy, episodes: Episodes) -> Floats:
    """[A] how many more arrivals the policy expects after each one."""
    policy.problem.check(episodes)
    to_come = np.empty(episodes.arrival_start[-1])
    stream, forecast_state = make_stream(episodes, policy.problem), pack_forecast(policy, episodes)
    forecast_arrivals(forecast_state, stream, episodes.arrival_start, np.zeros(1, TOTALS), to_come)
    return to_come
