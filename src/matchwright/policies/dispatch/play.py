"""Play whole episodes of dispatch."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import NONE, SECOND, SKIP, Episodes, Floats, Indices, Offsets
from matchwright.environments.stream import plain_array
from matchwright.policies.dispatch.run import DispatchRun
from matchwright.policies.engine.chance import episode_seed
from matchwright.policies.play import Outcome, diverged_error
from matchwright.policies.policy import Policy
from matchwright.problems import Problem


@dataclass(frozen=True, eq=False)
class Trips:
    """What came of each request. Where it was lost, the three times are the request's own."""

    wait: Floats  # [A] seconds until the pick-up; NaN if lost
    place: Indices  # [A] where the vehicle set out from; NONE if lost
    leaves: Offsets  # [A] the vehicle is busy from this time
    pick_up: Offsets  # [A]
    ends: Offsets  # [A] and up to this one


def play_dispatch(policy: Policy, episodes: Episodes, seed: int = 0) -> Outcome:
    run = DispatchRun(policy, episodes)
    jobs = run.make_jobs()
    jobs["seed"] = [episode_seed(seed, name) for name in episodes.episode_ids]
    run.advance(jobs)
    if jobs["diverged"].any():
        raise diverged_error(policy)
    return _outcome(jobs, run.log)


def replay_dispatch(episodes: Episodes, problem: Problem, choice: np.ndarray) -> Outcome:
    """Score choices that were made elsewhere. One that is not legal becomes a skip, and is marked."""
    return _outcome(*_replayed(episodes, problem, choice))


def trips_of(episodes: Episodes, problem: Problem, choice: np.ndarray) -> Trips:
    _, log = _replayed(episodes, problem, choice)
    assert episodes.time is not None
    is_served = log["choice"] != SKIP
    return Trips(
        np.where(is_served, (log["pick_up"] - episodes.time) / SECOND, np.nan),
        np.where(is_served, log["place"], NONE).astype(np.int32),
        *(np.where(is_served, log[name], episodes.time) for name in ("leaves", "pick_up", "ends")),
    )


def _replayed(episodes: Episodes, problem: Problem, choice: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(choice) != episodes.arrival_start[-1]:
        raise ValueError(f"{len(choice)} choices for {episodes.arrival_start[-1]} arrivals")
    run = DispatchRun(Policy("replay", problem), episodes)
    run.dispatcher = run.dispatcher._replace(given=plain_array(choice, np.int32))
    jobs = run.make_jobs()
    run.advance(jobs)
    return jobs, run.log


def _outcome(jobs: np.ndarray, log: np.ndarray) -> Outcome:
    return Outcome(
        value=jobs["value"].copy(),
        choice=log["choice"].astype(np.int32),
        gain=log["gain"].copy(),
        used=(log["choice"] != SKIP).astype(np.float64),
        overridden=np.zeros(len(log), np.bool_),
        outside=np.zeros(len(log), np.bool_),
        refused=log["refused"] != 0,
    )
