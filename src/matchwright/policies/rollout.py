"""Play whole episodes, in any environment."""

import numpy as np

from matchwright.data.arrays import Episodes
from matchwright.environments.interface import NO_MOVES, JobTimes, Outcome
from matchwright.environments.registry import make_environment
from matchwright.policies.dispatch.run import rollout_dispatch
from matchwright.policies.matching.rollout import expected_to_come, rollout_matching
from matchwright.policies.policy import Policy
from matchwright.problems import Problem

__all__ = ["JobTimes", "Outcome", "expected_to_come", "job_times", "replay", "rollout"]

_ROLLOUTS = {"matching": rollout_matching, "dispatch": rollout_dispatch}


def rollout(policy: Policy, episodes: Episodes, seed: int = 0) -> Outcome:
    """Let a policy decide every arrival.

    Args:
        policy: It names the problem.
        episodes: Those to play.
        seed: A random policy's draws depend on this and the episode's id alone.
    """
    return _ROLLOUTS[policy.problem.environment.name](policy, episodes, seed)


def replay(episodes: Episodes, problem: Problem, choice: np.ndarray, moves: np.ndarray = NO_MOVES) -> Outcome:
    """Score choices that were made elsewhere. One that is not legal becomes a skip, and is marked.

    Args:
        episodes: Those that were played.
        problem: The problem that was played.
        choice: A position or SKIP for every arrival.
        moves: The legal MOVEs that were made between them.
    """
    return Outcome.of(*make_environment(problem, episodes).replay(choice, moves), moves)


def job_times(
    episodes: Episodes, problem: Problem, choice: np.ndarray, moves: np.ndarray = NO_MOVES
) -> JobTimes | None:
    """When some choices keep resources busy. None where resources never come back.

    Args:
        episodes: Those that were played.
        problem: The problem that was played.
        choice: A legal position or SKIP for every arrival.
        moves: The MOVEs that were made between them.
    """
    return make_environment(problem, episodes).job_times(choice, moves)
