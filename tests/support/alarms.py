"""The monitor's alarms on episodes that no server has seen."""

from dataclasses import replace

import numpy as np

from matchwright.bounds import solve_optima
from matchwright.data.arrays import Episodes
from matchwright.data.travel import with_estimates
from matchwright.evaluation.monitoring.alarms import Baseline, judge, values_of
from matchwright.inputs import Inputs
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.problems import Problem, Trait
from matchwright.readers import read_episodes
from matchwright.serving.database import EpisodeRow
from matchwright.serving.export import Served
from tests.support import frames


def days_of(kind: str, count: int, **changes: object) -> tuple[Episodes, Problem]:
    """A log of this kind, and its problem. Each day is played by itself, though some jobs outlast it."""
    data, flags = frames.log(kind, days=count)
    inputs = Inputs.from_keywords(**flags | changes)
    problem = inputs.problem()
    days = read_episodes(inputs.source(data), replace(problem, carry_over=problem.has(Trait.SHIFTS)))
    return with_estimates(days, days), problem


def backtest(policy: Policy, episodes: Episodes) -> Baseline:
    return Baseline(
        episodes, solve_optima(episodes, policy.problem), {"": values_of(policy, episodes)}, "the past"
    )


def alarms(policy: Policy, episodes: Episodes, baseline: Baseline) -> list[set[str]]:
    """The kinds of alarm of each day. The backtest's loop stands in for the service, which decides alike."""
    rows = [EpisodeRow(0, name, "", None, "", 0, 0) for name in episodes.episode_ids]
    none = np.zeros(len(episodes), np.int64)
    played = rollout(policy, episodes)
    episodes = replace(episodes, chosen=played.choice)
    served = Served(episodes, policy.problem, played.gain, rows, {"": policy}, [], none, none > 0)
    return [{alarm.kind for alarm in day.alarms} for day in judge(served, baseline).days]
