"""What the policies of a backtest knew of the arrivals still to come."""

from collections.abc import Mapping

import numpy as np

from matchwright.backtest.players import Player
from matchwright.episodes.arrays import UNTOLD, Episodes
from matchwright.episodes.splits import Forecast, in_order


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
    counts = episodes.arrival_counts
    if forecast == "exact" and len(counts) > 1 and counts.min() == counts.max():
        return f"Every episode has {counts[0]:,} arrivals, and every policy was told so."
    if forecast == "exact":
        return (
            "Every policy was told each episode's exact number of arrivals. "
            "If nobody knows that number in advance, policies that plan will earn less than this."
        )
    if forecast != "learned":
        basis = ", the mean of the training data" if forecast == "mean" else ""
        return f"Every policy was told to expect {episodes.forecast[0]:,} arrivals an episode{basis}."
    forecasts = [player.latest.forecast for player in players.values()]
    zones = {one.time_zone for one in forecasts if one and one.has_clock and episodes.has_clock}
    sentences = ["No policy was told how many arrivals would come."]
    if episodes.stated_forecast is not None and not np.isnan(episodes.stated_forecast).all():
        sentences.append("They had the forecasts in your episodes table.")
    unfitted = [bool(player.expects) for player in players.values()]
    if not all(unfitted):
        clock = " and the clock" if zones else ""
        subject = "A fitted one" if any(unfitted) else "Each"
        sentences.append(f"{subject} made its own forecast, from its training data{clock}.")
    if any(unfitted):
        sentences.append(
            "A rule that plans and had no data to fit on expected the mean of the earlier episodes, "
            "and in the first, nothing more."
        )
    for zone in sorted(zones - {episodes.time_zone}):
        sentences.append(
            f"Take care: a policy learned the time of day in {zone}, and here it read it in "
            f"{episodes.time_zone}. Add --time-zone {zone}, unless you meant that."
        )
    return " ".join(sentences)
