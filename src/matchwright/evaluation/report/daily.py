"""Each test episode in a row: the forecast beside what came, and what was earned."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import UNTOLD, Episodes, Floats
from matchwright.evaluation.plays import Plays
from matchwright.policies.play import expected_to_come
from matchwright.policies.policy import Policy


@dataclass(frozen=True)
class DailyRow:
    episode: str
    arrivals: int
    forecast: float | None  # the whole count that the selected policy expected at the first arrival
    halfway_forecast: float | None  # and when half had come
    value: float
    opponent_value: float | None
    optimum: float


def daily_rows(plays: Plays, selected: str, opponent: str | None) -> list[DailyRow]:
    """No rows for episodes that are all alike in length and told so, as a generator's are."""
    episodes, counts = plays.episodes, plays.episodes.arrival_counts
    is_drawn = (
        not episodes.has_clock and np.all(episodes.forecast == counts[0]) and np.all(counts == counts[0])
    )
    if is_drawn or selected not in plays.players:
        return []
    forecasts = np.concatenate([_forecasts(*turn) for turn in plays.players[selected].turns(episodes)])
    return [
        DailyRow(
            episode=name,
            arrivals=int(counts[index]),
            forecast=float(forecasts[index, 0]) if counts[index] else None,
            halfway_forecast=float(forecasts[index, 1]) if counts[index] else None,
            value=float(plays.outcomes[selected].value[index]),
            opponent_value=float(plays.outcomes[opponent].value[index]) if opponent else None,
            optimum=float(plays.optima.value[index]),
        )
        for index, name in enumerate(episodes.episode_ids)
    ]


def _forecasts(policy: Policy, episodes: Episodes) -> Floats:
    """[E, 2] the count expected in all, after the first arrival and after the middle one."""
    forecasts = np.repeat(episodes.forecast[:, None], 2, axis=1).astype(np.float64)
    untold = np.flatnonzero((episodes.forecast == UNTOLD) & (episodes.arrival_counts > 0))
    if len(untold):
        steps = np.outer(episodes.arrival_counts[untold] // 2, [0, 1])
        to_come = expected_to_come(policy, episodes)[episodes.arrival_start[untold, None] + steps]
        forecasts[untold] = steps + 1 + to_come
    return forecasts
