"""The monitor's alarms on episodes that no server has seen."""

import numpy as np

from matchwright.bounds import solve_optima
from matchwright.data.arrays import Episodes
from matchwright.evaluation.monitoring.alarms import Baseline, judge, values_of
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.serving.database import EpisodeRow
from matchwright.serving.export import Served


def backtest(policy: Policy, episodes: Episodes) -> Baseline:
    return Baseline(
        episodes, solve_optima(episodes, policy.problem), {"": values_of(policy, episodes)}, "the past"
    )


def alarms(policy: Policy, episodes: Episodes, baseline: Baseline) -> list[set[str]]:
    """The kinds of alarm of each day. The backtest's loop stands in for the service, which decides alike."""
    rows = [EpisodeRow(0, name, "", None, "", 0, 0) for name in episodes.episode_ids]
    none = np.zeros(len(episodes), np.int64)
    served = Served(
        episodes, policy.problem, rollout(policy, episodes).gain, rows, {"": policy}, [], none, none > 0
    )
    return [{alarm.kind for alarm in day.alarms} for day in judge(served, baseline).days]
