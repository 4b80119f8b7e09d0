"""Policies rolled out side by side on the same episodes, and the forecast that each had."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from matchwright.bounds import Optima
from matchwright.data.arrays import UNTOLD, Episodes, Flags, Floats, Offsets
from matchwright.data.measures import edge_counts
from matchwright.data.splits import Forecast, in_order
from matchwright.data.wall_clock import day_numbers
from matchwright.environments.carry import as_played, in_a_chain
from matchwright.evaluation.environments import specifics
from matchwright.evaluation.progress import Mapper, in_turn
from matchwright.evaluation.statistics import by_day
from matchwright.evaluation.summary import Role
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import Outcome, replay_chosen, rollout
from matchwright.problems import Problem

CHOSEN = "chosen"
"""The decisions that the log says were really made."""

YARDSTICK = "best-online"

_MOST_PARTS, _FEWEST_IN_A_PART = 4, 500

_NEVER_PLAN = (
    "greedy",
    "nearest",
    "ranking",
    "perturbed-greedy",
    "balance",
    "msvv",
    "least-seen",
    "exponential-average",
)
"""Rules that need no fitting and read no forecast."""


@dataclass(frozen=True)
class Player:
    """A policy as a backtest rolls it out. In a walk forward, each block has a version of its own.

    Episodes are known by their ids, so a sample or an altered copy meets the same versions.
    """

    versions: tuple[Policy, ...]  # oldest first
    version_of: Mapping[str, int] = field(default_factory=dict)  # the last version takes any other episode
    expects: Mapping[str, int] = field(default_factory=dict)  # counts of arrivals, if it carries no forecast

    @property
    def latest(self) -> Policy:
        return self.versions[-1]

    def changed(self, change: Callable[[Policy], Policy]) -> Player:
        """The same player, with `change` applied to each version."""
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

    def rollout(self, episodes: Episodes, seed: int) -> Outcome:
        """Decide every arrival of `episodes`. A rule that draws lots draws them from `seed`."""

        def play(some: Episodes) -> Outcome:
            return _joined([rollout(policy, part, seed) for policy, part in self.turns(some)])

        return in_a_chain(play, episodes, self.latest.problem)

    def _with_counts(self, episodes: Episodes) -> Episodes:
        counts = np.array([self.expects[name] for name in episodes.episode_ids], np.float64)
        if episodes.scale is not None:
            counts *= episodes.scale
        if episodes.stated_forecast is not None:
            counts = np.where(np.isnan(episodes.stated_forecast), counts, episodes.stated_forecast)
        forecast = np.where(episodes.forecast == UNTOLD, np.maximum(1, np.rint(counts)), episodes.forecast)
        return replace(episodes, forecast=forecast.astype(np.int64))


@dataclass(frozen=True)
class Rollouts:
    """What each policy, by name, decided and earned in the same episodes."""

    episodes: Episodes
    optima: Optima
    problem: Problem
    players: dict[str, Player]
    outcomes: dict[str, Outcome]  # those of the players, and of CHOSEN where the log has it
    seed: int
    carried: dict[str, Episodes]  # by policy, with the jobs that it carried over

    def played_by(self, name: str) -> Episodes:
        """The episodes as each began for the policy `name`."""
        return self.carried.get(name, self.episodes)

    @property
    def policies(self) -> dict[str, Policy]:
        """The latest version of each."""
        return {name: player.latest for name, player in self.players.items()}

    def role(self, name: str) -> Role:
        if name not in self.players:
            return "log"
        if not all(version.is_rule for version in self.players[name].versions):
            return "learned"
        return "yardstick" if self.players[name].latest.name == YARDSTICK else "rule"

    @cached_property
    def days(self) -> Offsets:
        return day_numbers(self.episodes)

    def by_day(self, values: Floats) -> Floats:
        return by_day(values, self.days)

    def stranding(self, name: str) -> str:
        """In words, how much of a fleet strands under the policy `name`."""
        return specifics(self.problem).stranding(
            self.played_by(name), self.problem, self.outcomes[name], name
        )

    def told(self, forecast: Forecast) -> str:
        """What the players knew of the arrivals still to come, in sentences."""
        episodes, policies = self.episodes, self.policies.values()
        reads_clock = episodes.has_clock and bool(zones_learned(policies))
        if forecast != "learned":
            cost = "That count replaced the forecast by the clock, which can cost value."
            effect = specifics(self.problem).COUNT_IS_IGNORED or (cost if reads_clock else "")
            return f"{_describe_count(episodes, forecast)} {effect}".strip()
        sentences = ["No policy was told how many arrivals would come."]
        if episodes.stated_forecast is not None and not np.isnan(episodes.stated_forecast).all():
            sentences.append("They had the forecasts in your episodes table.")
        unfitted = [player.latest for player in self.players.values() if player.expects]
        if len(unfitted) < len(policies):
            clock = " and the clock" if reads_clock else ""
            subject = "A fitted one" if unfitted else "Each"
            sentences.append(f"{subject} made its own forecast, from its training data{clock}.")
        if any(map(may_plan, unfitted)):
            sentences.append(
                "A rule that plans and had no data to fit on expected the mean count of the earlier episodes."
            )
        if mismatch := clock_mismatch(episodes, policies):
            sentences.append(f"Take care: {mismatch}")
        return " ".join(sentences)

    def only(self, kept: Flags) -> Rollouts:
        """The same rollouts, of the episodes that are `kept`."""
        if kept.all():
            return self
        which = np.flatnonzero(kept)
        return replace(
            self,
            episodes=self.episodes.take(which),
            optima=self.optima.take(self.episodes, which),
            outcomes={name: outcome.take(self.episodes, which) for name, outcome in self.outcomes.items()},
            carried={name: episodes.take(which) for name, episodes in self.carried.items()},
        )


def roll_out_all(
    episodes: Episodes,
    optima: Optima,
    problem: Problem,
    policies: Mapping[str, Policy | Player],
    seed: int,
    mapper: Mapper = in_turn,
) -> Rollouts:
    """Roll out every policy, and replay the log's own choices if it has them."""
    players = {name: player_for(policy, episodes) for name, policy in policies.items()}
    outcomes = outcomes_of(players, episodes, seed, mapper)
    if episodes.chosen is not None:
        outcomes.setdefault(CHOSEN, in_a_chain(partial(replay_chosen, problem), episodes, problem))
    carried = {name: as_played(episodes, problem, outcomes[name]) for name in outcomes if problem.carry_over}
    return Rollouts(episodes, optima, problem, players, outcomes, seed, carried)


def outcomes_of(
    players: Mapping[str, Player], episodes: Episodes, seed: int, mapper: Mapper = in_turn
) -> dict[str, Outcome]:
    """Each player's rollout, by name.

    One rule can take longer than all the others together, so workers get many episodes in parts.
    """
    count = 1 if mapper is in_turn else min(len(episodes) // _FEWEST_IN_A_PART, _MOST_PARTS)
    parts = [episodes]
    if count > 1 and not any(player.latest.problem.carry_over for player in players.values()):
        parts = [episodes.take(part) for part in np.array_split(np.arange(len(episodes)), count)]
    found = iter(mapper(Player.rollout, [(one, part, seed) for one in players.values() for part in parts]))
    return {name: _joined([next(found) for _ in parts]) for name in players}


def _joined(outcomes: list[Outcome]) -> Outcome:
    return outcomes[0] if len(outcomes) == 1 else Outcome.join(outcomes)


def player_for(policy: Policy | Player, episodes: Episodes) -> Player:
    """A policy with no forecast of its own expects the mean count of the earlier episodes.

    In the first it expects 1, and is scored only if that changes no decision: see `lacks_forecast`.
    """
    player = policy if isinstance(policy, Player) else Player((policy,))
    if player.latest.catalogue.forecast is not None or UNTOLD not in episodes.forecast:
        return player
    order = in_order(episodes)
    means = np.cumsum(episodes.arrival_counts[order]) / np.arange(1, len(order) + 1)
    counts = [1, *np.maximum(1, np.rint(means[:-1])).astype(int).tolist()]
    return replace(player, expects={episodes.episode_ids[at]: n for at, n in zip(order, counts, strict=True)})


def lacks_forecast(player: Player, episodes: Episodes, seed: int) -> Flags:
    """[E] where the player's decisions turn on a count of arrivals that nothing earlier could give.

    That can only be the first episode. Whether a user's rule reads the count shows only by trying it.
    """
    lacking = np.zeros(len(episodes), bool)
    if not player.expects or not may_plan(player.latest):
        return lacking
    index = in_order(episodes)[0]
    first = episodes.take([index])
    is_stated = first.stated_forecast is not None and not np.isnan(first.stated_forecast[0])
    if first.forecast[0] == UNTOLD and not is_stated:
        count = max(1, int(first.arrival_counts[0]))
        tries = [replace(first, forecast=np.array([guess])) for guess in (1, count, 100 * count)]
        choices = {player.rollout(one, seed).choice.tobytes() for one in tries}
        lacking[index] = len(choices) > 1
    return lacking


def forecast_of(episodes: Episodes) -> Forecast:
    """The setting that these episodes were prepared with. A mean shows as its number."""
    if np.all(episodes.forecast == UNTOLD):
        return "learned"
    if np.array_equal(episodes.forecast, episodes.arrival_counts):
        return "exact"
    return round(float(episodes.forecast.mean()))


def clock_mismatch(episodes: Episodes, policies: Iterable[Policy]) -> str:
    """How these episodes differ from the days on which a policy learned the time, if they do."""
    zones = zones_learned(policies)
    if zones and not episodes.has_clock:
        return (
            "a policy learned the time of day, and these episodes have no clock, so it could only count "
            "arrivals. Give the --cut or the episodes table that it was fitted with, unless you meant that."
        )
    other_zones = zones - {episodes.time_zone}
    if not other_zones:
        return ""
    zone = min(other_zones)
    return (
        f"a policy learned the time of day in {zone}, and here it read it in {episodes.time_zone}. "
        f"Add --time-zone {zone}, unless you meant that."
    )


def zones_learned(policies: Iterable[Policy]) -> set[str]:
    """The time zones in which these policies learned the time of day."""
    forecasts = [policy.forecast for policy in policies]
    return {forecast.time_zone for forecast in forecasts if forecast and forecast.has_clock}


def may_plan(policy: Policy) -> bool:
    """Whether the policy may decide by a forecast, or by anything else that it learned."""
    return policy.name not in _NEVER_PLAN or (policy.guard is not None and may_plan(policy.guard.expert))


def _describe_count(episodes: Episodes, forecast: Forecast) -> str:
    counts = episodes.arrival_counts
    if forecast == "exact" and len(counts) > 1 and counts.min() == counts.max():
        return f"Every episode has {counts[0]:,} arrivals, and every policy was told so."
    if forecast == "exact":
        return (
            "Every policy was told each episode's exact number of arrivals. "
            "If nobody knows that number in advance, policies that plan may earn less than this."
        )
    basis = ", the mean of the training data" if forecast == "mean" else ""
    return f"Every policy was told to expect {episodes.forecast[0]:,} arrivals an episode{basis}."


def sizes(episodes: Episodes) -> Offsets:
    """[E] the work in each episode: its resources, arrivals and edges."""
    return episodes.resource_counts + episodes.arrival_counts + edge_counts(episodes)


def sample_indices(episodes: Episodes, most_episodes: int, most_size: int = sys.maxsize) -> Offsets:
    """Evenly spaced episodes within both limits. There is always one, however large."""
    size = sizes(episodes)
    count = int(np.clip(most_size // max(size.mean(), 1), 1, min(most_episodes, len(episodes))))
    which = np.arange(count) * len(episodes) // count
    return which[: max(1, int(np.searchsorted(np.cumsum(size[which]), most_size, side="right")))]
