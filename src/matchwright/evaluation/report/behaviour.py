"""How policies decide: whom they agree with, which resources they use, and when."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import SKIP, Floats, Indices, Offsets, owners
from matchwright.evaluation.plays import Plays
from matchwright.evaluation.statistics import jaccard
from matchwright.policies.play import Outcome, play, replay
from matchwright.policies.rules import fit_rule

_MOST_POINTS = 100


@dataclass(frozen=True)
class Habits:
    """One way of deciding, measured over all episodes. S is the number of points in `Behaviour.steps`."""

    matched: float  # the share of arrivals
    jaccard_with_selected: float
    jaccard_with_greedy: float
    jaccard_with_optimum: float
    agreement_with_greedy: Floats  # [S] the share of arrivals decided alike, joint skips included
    agreement_with_optimum: Floats  # [S]
    capacity_used: Floats  # [S] the share of all capacity used by then
    matches: Floats  # [len(resource_ids)] for each episode that lists the resource


@dataclass(frozen=True)
class Behaviour:
    steps: Offsets  # [S] the number of the last arrival in each stretch; long episodes have long stretches
    policies: dict[str, Habits]
    optimum: Habits


def measure_behaviour(plays: Plays, selected: str) -> Behaviour:
    episodes = plays.episodes
    longest = int(episodes.arrival_counts.max())
    width = max(1, -(-longest // _MOST_POINTS))
    stretch = episodes.steps() // width
    arrivals_in_stretch = np.bincount(stretch)
    points = len(arrivals_in_stretch)
    first_row = episodes.resource_start[owners(episodes.arrival_start)]
    listed = np.maximum(1, np.bincount(episodes.resource, minlength=len(episodes.resource_ids)))
    greedy = play(fit_rule("greedy", plays.problem, None), episodes).choice
    optimum = plays.optima.choice

    def agreement(choice: Indices, other: Indices) -> Floats:
        return 1 - np.bincount(stretch[choice != other], minlength=points) / arrivals_in_stretch

    def habits(outcome: Outcome) -> Habits:
        choice = outcome.choice
        matched = np.flatnonzero(choice != SKIP)
        rows = first_row[matched] + choice[matched]
        used = np.bincount(stretch[matched], outcome.used[matched], points)
        return Habits(
            matched=len(matched) / max(1, len(choice)),
            jaccard_with_selected=jaccard(choice, plays.outcomes[selected].choice),
            jaccard_with_greedy=jaccard(choice, greedy),
            jaccard_with_optimum=jaccard(choice, optimum),
            agreement_with_greedy=agreement(choice, greedy),
            agreement_with_optimum=agreement(choice, optimum),
            capacity_used=used.cumsum() / (episodes.capacity.sum() or 1),
            matches=np.bincount(episodes.resource[rows], minlength=len(listed)) / listed,
        )

    return Behaviour(
        steps=np.minimum((np.arange(points) + 1) * width, longest),
        policies={name: habits(outcome) for name, outcome in plays.outcomes.items()},
        optimum=habits(replay(episodes, plays.problem, optimum)),
    )
