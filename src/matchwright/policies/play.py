"""Play whole episodes."""

from dataclasses import dataclass

import numpy as np

from matchwright.episodes.arrays import Episodes, Flags, Floats, Indices
from matchwright.errors import InputError
from matchwright.policies.engine.chance import episode_seed
from matchwright.policies.engine.chooser import REPLAY
from matchwright.policies.engine.outlook import forecast_arrivals
from matchwright.policies.lowering import make_outlook
from matchwright.policies.pilots import pilot_for
from matchwright.policies.policy import Policy
from matchwright.policies.run import Pilot, Run
from matchwright.problems import Problem, Trait
from matchwright.simulator.ledger import TOTALS
from matchwright.simulator.stream import make_stream, plain_array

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


def lanes_for(episodes: Episodes) -> int:
    """How many episodes a pilot steers side by side."""
    widest = max(int(episodes.resource_counts.max(initial=1)), 1)
    return max(1, min(len(episodes), _MOST_LANES, _RESOURCES_IN_ALL_LANES // widest))


def play(policy: Policy, episodes: Episodes, seed: int = 0) -> Outcome:
    """A random policy's draws depend on the seed and the episode's id alone."""
    if policy.problem.has(Trait.PLACES):
        from matchwright.policies.dispatch.play import play_dispatch

        return play_dispatch(policy, episodes, seed)
    pilot = pilot_for(policy, episodes)
    expert_choice = None if policy.guard is None else play(policy.guard.expert, episodes, seed).choice
    lanes = 1 if pilot is None else lanes_for(episodes)
    run = Run(policy, episodes, lanes=lanes, expert_choice=expert_choice, keep_log=True)
    return _outcome(run, [episode_seed(seed, name) for name in episodes.episode_ids], pilot)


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
    run = Run(Policy("replay", problem), episodes, keep_log=True)
    run.chooser = run.chooser._replace(kind=REPLAY, given=plain_array(choice, np.int32))
    return _outcome(run, [0] * len(episodes), None)


class DivergedPolicyError(InputError):
    """A network's score was not a number."""


def diverged_error(policy: Policy) -> InputError:
    return DivergedPolicyError(
        f"policy {policy.name!r} gave a score that is not a number. Check the input for values near the "
        "limits of floating point; otherwise its weights have diverged, and it needs training again."
    )


def _outcome(run: Run, seeds: list[int], pilot: Pilot | None) -> Outcome:
    count = len(run.episodes)
    together = max(count, 1) if pilot is None else run.lanes
    value = np.zeros(count)
    for first in range(0, count, together):
        which = np.arange(first, min(first + together, count))
        jobs = run.make_jobs(which, seeds[first : first + together], side_by_side=pilot is not None)
        run.finish(jobs, pilot)
        if jobs["diverged"].any():
            raise diverged_error(run.policy)
        value[which] = jobs["value"]
    return Outcome(value, **{name: run.log[name].copy() for name in run.log.dtype.names or ()})
