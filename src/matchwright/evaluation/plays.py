"""Policies played side by side on the same episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from matchwright.bounds import Optima
from matchwright.data.arrays import UNTOLD, Episodes, Floats, Offsets
from matchwright.data.days import day_numbers
from matchwright.evaluation.players import Mapper, Player, in_turn
from matchwright.evaluation.summary import Role
from matchwright.evaluation.told import earlier_means
from matchwright.policies.play import Outcome, replay
from matchwright.policies.policy import Policy
from matchwright.problems import Problem

CHOSEN = "chosen"
"""The decisions that the log says were really made."""

YARDSTICK = "best-online"

BEST_TO_DATE = "best-to-date"
"""In a walk forward whose blocks chose different policies: the one that each chose."""


@dataclass(frozen=True)
class Plays:
    episodes: Episodes
    optima: Optima
    problem: Problem
    players: dict[str, Player]
    outcomes: dict[str, Outcome]  # those of the players, and of CHOSEN where the log has it
    seed: int

    @property
    def policies(self) -> dict[str, Policy]:
        """The latest version of each."""
        return {name: player.latest for name, player in self.players.items()}

    def role(self, name: str) -> Role:
        if name not in self.players:
            return "log"
        if not self.players[name].is_rule:
            return "learned"
        return "yardstick" if self.players[name].latest.name == YARDSTICK else "rule"

    @cached_property
    def days(self) -> Offsets:
        return day_numbers(self.episodes)

    def by_day(self, values: Floats) -> Floats:
        """Each day's total, scaled so that the mean over days is the mean over episodes."""
        totals = np.bincount(self.days, values).astype(np.float64)
        return totals * (len(totals) / len(values))


def play_all(
    episodes: Episodes,
    optima: Optima,
    problem: Problem,
    policies: Mapping[str, Policy | Player],
    seed: int,
    mapper: Mapper = in_turn,
) -> Plays:
    players = {name: player_for(policy, episodes) for name, policy in policies.items()}
    played = mapper(Player.play, [(player, episodes, seed) for player in players.values()])
    outcomes = dict(zip(players, played, strict=True))
    if episodes.chosen is not None:
        outcomes.setdefault(CHOSEN, replay(episodes, problem, episodes.chosen))
    return Plays(episodes, optima, problem, players, outcomes, seed)


def player_for(policy: Policy | Player, episodes: Episodes) -> Player:
    """A policy with no forecast of its own expects the mean of the earlier episodes."""
    player = policy if isinstance(policy, Player) else Player((policy,))
    if player.latest.catalogue.forecast is None and UNTOLD in episodes.forecast:
        return replace(player, expects=earlier_means(episodes))
    return player
