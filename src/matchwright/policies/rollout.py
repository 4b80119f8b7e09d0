"""Play whole episodes, in any environment."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import NONE, Episodes, owners
from matchwright.environments.carry import as_played, in_a_chain
from matchwright.environments.interface import MOVE, NO_MOVES, JobTimes, Outcome
from matchwright.environments.registry import make_environment
from matchwright.policies.dispatch.run import rollout_dispatch
from matchwright.policies.matching.rollout import expected_to_come, rollout_matching
from matchwright.policies.policy import Catalogue, Policy
from matchwright.problems import Problem, Trait

__all__ = [
    "JobTimes",
    "Outcome",
    "expected_to_come",
    "for_training",
    "job_times",
    "replay",
    "replay_chosen",
    "rollout",
]

_ROLLOUTS = {"matching": rollout_matching, "dispatch": rollout_dispatch}


def rollout(policy: Policy, episodes: Episodes, seed: int = 0) -> Outcome:
    """Let a policy decide every arrival.

    Args:
        policy: It names the problem.
        episodes: Those to play.
        seed: A random policy's draws depend on this and the episode's id alone.
    """
    play = _ROLLOUTS[policy.problem.environment.name]
    return in_a_chain(lambda some: play(policy, some, seed), episodes, policy.problem)


def for_training(train: Episodes, problem: Problem) -> Episodes:
    """Episodes that a fit can play in any order, many at a time.

    Where jobs carry over, each begins with those that greedy left. In matching, an arrival that was cancelled
    has no edges, since in the end it earned nothing and used nothing.
    """
    if problem.has(Trait.LISTED_EDGES) and train.cancelled_after is not None:
        stands = np.isinf(train.cancelled_after)[owners(train.edge_start)]
        train = replace(train.with_edges(stands), cancelled_after=None)
    if not problem.carry_over:
        return train
    greedy = Policy("greedy", problem, catalogue=Catalogue.of(train))
    return as_played(train, problem, rollout(greedy, train))


def replay(episodes: Episodes, problem: Problem, choice: np.ndarray, moves: np.ndarray = NO_MOVES) -> Outcome:
    """Score choices that were made elsewhere. One that is not legal becomes a skip, and is marked.

    Args:
        episodes: Those that were played.
        problem: The problem that was played.
        choice: A position or SKIP for every arrival.
        moves: The legal MOVEs that were made between them.
    """
    return Outcome.of(*make_environment(problem, episodes).replay(choice, moves), moves)


def replay_chosen(problem: Problem, episodes: Episodes) -> Outcome:
    """Score a log's own choices, with the moves that went with them."""
    assert episodes.chosen is not None
    if episodes.chosen_moves is None or not problem.has(Trait.MOVES):
        return replay(episodes, problem, episodes.chosen)
    rows, nth = np.nonzero(episodes.chosen_moves[:, :, 1] != NONE)
    moves = np.zeros(len(rows), MOVE)
    moves["episode"] = owners(episodes.resource_start)[rows]
    moves["resource"] = rows - episodes.resource_start[moves["episode"]]
    moves["time"], moves["origin"], moves["destination"] = episodes.chosen_moves[rows, nth].T
    moves.sort(order=["episode", "time", "resource"])
    return replay(episodes, problem, episodes.chosen, _as_made(moves, episodes, problem))


def _as_made(moves: np.ndarray, episodes: Episodes, problem: Problem) -> np.ndarray:
    """Under other rules than the log's own, a vehicle may be busy or elsewhere when it is to move."""
    assert episodes.chosen is not None and episodes.time is not None
    environment, made = make_environment(problem, episodes), [NO_MOVES]
    for episode in np.unique(moves["episode"]).tolist():
        own, (first, stop) = moves[moves["episode"] == episode], episodes.arrival_start[episode : episode + 2]
        environment.reset(episode)
        for time in np.unique(own["time"]):
            until = first + np.searchsorted(episodes.time[first:stop], time)
            environment.apply(first, episodes.chosen[first:until])
            made.append(environment.move(own[own["time"] == time]))
            first = until
    return np.concatenate(made)


def job_times(
    episodes: Episodes, problem: Problem, choice: np.ndarray, moves: np.ndarray = NO_MOVES
) -> JobTimes | None:
    """When some choices keep resources busy. None where resources never come back."""
    return make_environment(problem, episodes).job_times(choice, moves)
