"""A policy as a backtest plays it. In a walk forward, each block of episodes has a version of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from typing import Any

import numpy as np

from matchwright.data.arrays import UNTOLD, Episodes
from matchwright.policies.play import Outcome, play
from matchwright.policies.policy import Policy

Mapper = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], list[Any]]
"""Calls a function with each tuple of arguments, here or on workers, and gives the results in order."""


def in_turn(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
    return [function(*arguments) for arguments in calls]


@dataclass(frozen=True)
class Player:
    """Episodes are known by their ids, so a sample or an altered copy meets the same versions."""

    versions: tuple[Policy, ...]
    version_of: Mapping[str, int] = field(default_factory=dict)  # the last version plays any other episode
    expects: Mapping[str, int] = field(default_factory=dict)  # counts for a policy that carries no forecast

    @property
    def latest(self) -> Policy:
        return self.versions[-1]

    @property
    def is_rule(self) -> bool:
        return all(version.is_rule for version in self.versions)

    def changed(self, change: Callable[[Policy], Policy]) -> Player:
        return replace(self, versions=tuple(map(change, self.versions)))

    def turns(self, episodes: Episodes) -> Iterator[tuple[Policy, Episodes]]:
        """Each version in turn, with the run of episodes that it plays."""
        if self.expects:
            episodes = self._with_counts(episodes)
        if len(self.versions) == 1:
            yield self.latest, episodes
            return
        versions = [self.version_of.get(name, -1) for name in episodes.episode_ids]
        for version, run in groupby(range(len(episodes)), versions.__getitem__):
            yield self.versions[version], episodes.take(list(run))

    def play(self, episodes: Episodes, seed: int) -> Outcome:
        outcomes = [play(policy, part, seed) for policy, part in self.turns(episodes)]
        if len(outcomes) == 1:
            return outcomes[0]
        names = [column.name for column in fields(Outcome)]
        return Outcome(**{name: np.concatenate([getattr(one, name) for one in outcomes]) for name in names})

    def _with_counts(self, episodes: Episodes) -> Episodes:
        counts = np.array([self.expects[name] for name in episodes.episode_ids], np.float64)
        if episodes.scale is not None:
            counts *= episodes.scale
        if episodes.stated_forecast is not None:
            counts = np.where(np.isnan(episodes.stated_forecast), counts, episodes.stated_forecast)
        told = np.where(episodes.forecast == UNTOLD, np.maximum(1, np.rint(counts)), episodes.forecast)
        return replace(episodes, forecast=told.astype(np.int64))
