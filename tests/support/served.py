"""Episodes as a server would have recorded them."""

from dataclasses import replace

import numpy as np

from matchwright.monitoring.alarms import judge
from matchwright.monitoring.baseline import Baseline, values_of
from matchwright.policies.play import play
from matchwright.serving.active_policy import ActivePolicy, warmed_up
from matchwright.serving.database import EpisodeRow, open_database
from matchwright.serving.export import Served
from matchwright.serving.service import Service
from matchwright.simulator.optimum import solve_optima
from tests.serving.cases import calls, written


def serve(state, policy, episodes):
    """Through the real service, into its file."""
    episodes = replace(episodes, stated_forecast=np.full(len(episodes), np.nan))
    with open_database(state, to_serve=True) as database:
        service = Service(database, ActivePolicy(warmed_up(policy)))
        for number, name in enumerate(episodes.episode_ids):
            start, arrivals = calls(episodes, number)
            if episodes.has_clock:
                start["end"] = written(episodes.end[number])
            episode, _ = service.start(start)
            episode.decide_list(arrivals)
            service.close(name)
        database.commit()


def backtest(policy, episodes):
    return Baseline(
        episodes, solve_optima(episodes, policy.problem), {"": values_of(policy, episodes)}, "the past"
    )


def alarms(policy, episodes, baseline):
    """The kinds of alarm of each day. The backtest's loop stands in for the service, which decides alike."""
    rows = [EpisodeRow(0, name, "", None, "", 0, 0) for name in episodes.episode_ids]
    served = Served(episodes, policy.problem, play(policy, episodes).gain, rows, {"": policy}, [])
    return [{alarm.kind for alarm in day.alarms} for day in judge(served, baseline).days]
