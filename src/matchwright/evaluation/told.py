"""What the policies of a backtest knew of the arrivals still to come."""

from collections.abc import Iterable, Mapping

import numpy as np

from matchwright.data.arrays import UNTOLD, Episodes
from matchwright.data.splits import Forecast, in_order
from matchwright.evaluation.players import Player
from matchwright.policies.policy import Policy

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


def earlier_means(episodes: Episodes) -> dict[str, int]:
    """By id, the mean count of the episodes before each, or 1: all that an unfitted rule can know."""
    order = in_order(episodes)
    means = np.cumsum(episodes.arrival_counts[order]) / np.arange(1, len(order) + 1)
    counts = [1, *np.maximum(1, np.rint(means[:-1])).astype(int).tolist()]
    return {episodes.episode_ids[index]: count for index, count in zip(order, counts, strict=True)}


def what_was_estimated(episodes: Episodes) -> str:
    """What no table of a trip log gave, as the subject of a sentence."""
    names = {"travel": "travel times", "place": "starting places"}
    return f"The {' and '.join(names[name] for name in episodes.estimated)}"


def forecast_of(episodes: Episodes) -> Forecast:
    """The setting that these episodes were prepared with. A mean shows as its number."""
    if np.all(episodes.forecast == UNTOLD):
        return "learned"
    if np.array_equal(episodes.forecast, episodes.arrival_counts):
        return "exact"
    return round(float(episodes.forecast.mean()))


def describe_told(episodes: Episodes, forecast: Forecast, players: Mapping[str, Player]) -> str:
    policies = [player.latest for player in players.values()]
    reads_clock = episodes.has_clock and bool(_zones_learned(policies))
    if forecast != "learned":
        told = _describe_count(episodes, forecast)
        if episodes.origin is not None:
            return f"{told} Dispatch policies ignore that count, and plan by the clock."
        if reads_clock:
            return f"{told} That count replaced the forecast by the clock, which can cost value."
        return told
    sentences = ["No policy was told how many arrivals would come."]
    if episodes.stated_forecast is not None and not np.isnan(episodes.stated_forecast).all():
        sentences.append("They had the forecasts in your episodes table.")
    unfitted = [player.latest for player in players.values() if player.expects]
    if len(unfitted) < len(players):
        clock = " and the clock" if reads_clock else ""
        subject = "A fitted one" if unfitted else "Each"
        sentences.append(f"{subject} made its own forecast, from its training data{clock}.")
    if any(map(_may_plan, unfitted)):
        sentences.append(
            "A rule that plans and had no data to fit on expected the mean count of the earlier episodes. "
            "In the first episode it expected one arrival."
        )
    if mismatch := clock_mismatch(episodes, policies):
        sentences.append(f"Take care: {mismatch}")
    return " ".join(sentences)


def clock_mismatch(episodes: Episodes, policies: Iterable[Policy]) -> str:
    """How these episodes differ from the days on which a policy learned the time, if they do."""
    zones = _zones_learned(policies)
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


def _zones_learned(policies: Iterable[Policy]) -> set[str]:
    forecasts = [policy.forecast for policy in policies]
    return {forecast.time_zone for forecast in forecasts if forecast and forecast.has_clock}


def _may_plan(policy: Policy) -> bool:
    return policy.name not in _NEVER_PLAN or (policy.guard is not None and _may_plan(policy.guard.expert))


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
