"""Play a logged episode up to one arrival, as the backtest does, and keep all that was weighed for it."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import SECOND, Episodes
from matchwright.plugins import is_import_path
from matchwright.policies.dispatch.live import last_step
from matchwright.policies.dispatch.run import DispatchRun
from matchwright.policies.live import Step
from matchwright.policies.matching.live_player import Watcher
from matchwright.policies.matching.rollout import play_through
from matchwright.policies.policy import Policy, diverged_error
from matchwright.policies.rollout_buffer import episode_seed


def step_at(policy: Policy, episode: Episodes, arrival: int, seed: int) -> Step:
    """What a policy makes of the `arrival` with this index in a single `episode`."""
    cancelled = np.full(episode.arrival_start[1], np.inf)
    if episode.cancelled_after is not None and (counts := episode.later_arrivals()) is not None:
        # Only those that are known by then
        cancelled = np.where(np.arange(len(counts)) + counts < arrival, episode.cancelled_after, np.inf)
    play = {"matching": _in_matching, "dispatch": _in_dispatch}[policy.problem.environment.name]
    made, jobs = play(policy, replace(episode, cancelled_after=cancelled), arrival, seed)
    if jobs["diverged"].any():
        raise diverged_error(policy)
    return made


def _in_matching(policy: Policy, episode: Episodes, arrival: int, seed: int) -> tuple[Step, np.ndarray]:
    simulation, jobs = play_through(policy, episode, arrival, seed)
    return Watcher(simulation, jobs).last_step(arrival), jobs


def _in_dispatch(policy: Policy, episode: Episodes, arrival: int, seed: int) -> tuple[Step, np.ndarray]:
    run = DispatchRun(policy, episode)
    jobs = run.job = run.make_jobs()
    jobs["seed"], job, times = episode_seed(seed, episode.episode_ids[0]), jobs[0], run.requests["time"]
    every = round(policy.problem.move_every * SECOND)
    for tick in range(job["start"], times[arrival] + 1, every) if run.mover else ():
        job["stop"] = np.searchsorted(times, tick)
        run.advance(jobs)
        run.tick(tick)
    job["stop"] = arrival
    run.advance(jobs)
    job["stop"], job["offers"] = arrival + 1, 0
    shown = run.candidates(arrival) if is_import_path(policy.name) else None
    run.advance(jobs)
    return last_step(run, job, arrival, shown), jobs
