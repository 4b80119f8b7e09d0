"""Play whole episodes."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Flags, Floats, Indices, Offsets, owners
from matchwright.environments.ledger import TOTALS
from matchwright.environments.stream import make_stream, plain_array
from matchwright.errors import InputError
from matchwright.policies.controllers import controller_for
from matchwright.policies.engine.chance import episode_seed
from matchwright.policies.engine.chooser import REPLAY
from matchwright.policies.engine.outlook import forecast_arrivals
from matchwright.policies.lowering import make_outlook
from matchwright.policies.policy import Policy
from matchwright.policies.simulation import Controller, Simulation
from matchwright.problems import Problem, Trait

_MOST_LANES = 512
_RESOURCES_IN_ALL_LANES = 8192


@dataclass(frozen=True, eq=False)
class Outcome:
    value: Floats  # [E]
    choice: Indices  # [A]
    gain: Floats  # [A]
    used: Floats  # [A] capacity taken
    overridden: Flags  # [A] the guard changed the choice
    outside: Flags  # [A] the arrival went beyond the guard's maxima
    refused: Flags  # [A] the proposal was not legal, and became a skip


@dataclass(frozen=True, eq=False)
class JobTimes:
    leaves: Offsets  # [A] the resource is busy from this time
    ends: Offsets  # [A] up to this one. Both are the arrival's own time if it was skipped.
    wait: Floats | None = None  # [A] seconds until the pick-up, or NaN if skipped; None if nobody waits


def job_times(episodes: Episodes, problem: Problem, choice: np.ndarray) -> JobTimes | None:
    """When these choices keep resources busy. None where resources never come back."""
    if problem.has(Trait.PLACES):
        from matchwright.policies.dispatch.play import trips_of

        trips = trips_of(episodes, problem, choice)
        return JobTimes(trips.leaves, trips.ends, trips.wait)
    if not problem.has(Trait.DURATIONS):
        return None
    duration = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
    assert episodes.time is not None and duration is not None
    arrival = owners(episodes.edge_start)
    is_taken = episodes.edge_resource == choice[arrival]
    seconds = np.bincount(arrival[is_taken], duration[is_taken], len(choice))
    return JobTimes(episodes.time, episodes.time + (np.minimum(seconds, 1e11) * SECOND).astype(np.int64))


def lanes_for(episodes: Episodes) -> int:
    """How many episodes a controller steers side by side."""
    widest = max(int(episodes.resource_counts.max(initial=1)), 1)
    return max(1, min(len(episodes), _MOST_LANES, _RESOURCES_IN_ALL_LANES // widest))


def rollout(policy: Policy, episodes: Episodes, seed: int = 0) -> Outcome:
    """A random policy's draws depend on the seed and the episode's id alone."""
    if policy.problem.has(Trait.PLACES):
        from matchwright.policies.dispatch.play import play_dispatch

        return play_dispatch(policy, episodes, seed)
    controller = controller_for(policy, episodes)
    expert_choice = None if policy.guard is None else rollout(policy.guard.expert, episodes, seed).choice
    lanes = 1 if controller is None else lanes_for(episodes)
    simulation = Simulation(policy, episodes, lanes=lanes, expert_choice=expert_choice, keep_log=True)
    return _outcome(simulation, [episode_seed(seed, name) for name in episodes.episode_ids], controller)


def expected_to_come(policy: Policy, episodes: Episodes) -> Floats:
    """[A] how many more arrivals the policy expects after each one."""
    to_come = np.empty(episodes.arrival_start[-1])
    stream, outlook = make_stream(episodes, policy.problem), make_outlook(policy, episodes)
    forecast_arrivals(outlook, stream, episodes.arrival_start, np.zeros(1, TOTALS), to_come)
    return to_come


def replay(episodes: Episodes, problem: Problem, choice: np.ndarray) -> Outcome:
    """Score choices that were made elsewhere."""
    if len(choice) != episodes.arrival_start[-1]:
        raise ValueError(f"{len(choice)} choices for {episodes.arrival_start[-1]} arrivals")
    if problem.has(Trait.PLACES):
        from matchwright.policies.dispatch.play import replay_dispatch

        return replay_dispatch(episodes, problem, choice)
    simulation = Simulation(Policy("replay", problem), episodes, keep_log=True)
    simulation.chooser = simulation.chooser._replace(kind=REPLAY, given=plain_array(choice, np.int32))
    return _outcome(simulation, [0] * len(episodes), None)


class DivergedPolicyError(InputError):
    """A network's score was not a number."""


def diverged_error(policy: Policy) -> InputError:
    return DivergedPolicyError(
        f"policy {policy.name!r} gave a score that is not a number. Check the input for values near the "
        "limits of floating point; otherwise its weights have diverged, and it needs training again."
    )


def _outcome(simulation: Simulation, seeds: list[int], controller: Controller | None) -> Outcome:
    count = len(simulation.episodes)
    together = max(count, 1) if controller is None else simulation.lanes
    value = np.zeros(count)
    for first in range(0, count, together):
        which = np.arange(first, min(first + together, count))
        jobs = simulation.make_jobs(
            which, seeds[first : first + together], side_by_side=controller is not None
        )
        simulation.finish(jobs, controller)
        if jobs["diverged"].any():
            raise diverged_error(simulation.policy)
        value[which] = jobs["value"]
    return Outcome(value, **{name: simulation.log[name].copy() for name in simulation.log.dtype.names or ()})
