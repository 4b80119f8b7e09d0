"""Where a comparison on a plain trip log gets its travel times and starting places."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from matchwright.data.arrays import Episodes, owners
from matchwright.data.travel import place_indices, with_estimates
from matchwright.evaluation.told import what_was_estimated
from matchwright.policies.dispatch.city import City, city_of
from matchwright.policies.policy import Policy


def with_roads(episodes: Episodes, fit: Episodes | None, saved: Mapping[str, Policy]) -> tuple[Episodes, str]:
    """Fill in what no table gave, from training days if there are any, and say from where."""
    if not episodes.estimated:
        return episodes, ""
    subject = what_was_estimated(episodes)
    if fit is not None:
        return with_estimates(episodes, fit), f"{subject} were estimated from the trips of --fit."
    for name, policy in saved.items():
        city = city_of(policy)
        if city:
            return _in_city(episodes, city), f"{subject} are those that {name} was trained with."
    caveat = (
        f"{subject} were estimated from these same trips. Give --fit DATA to take them from earlier ones."
    )
    return with_estimates(episodes, episodes), caveat


def _in_city(episodes: Episodes, city: City) -> Episodes:
    """No road leads to a place that the city does not know."""
    known = set(episodes.place_ids)
    place_ids = episodes.place_ids + tuple(name for name in city.place_ids if name not in known)
    if "travel" in episodes.estimated:
        source, rows = (city.travel_duration, city.travel_cost), place_indices(place_ids, city.place_ids)
    else:
        assert episodes.travel_duration is not None
        costs = (
            np.zeros_like(episodes.travel_duration) if episodes.travel_cost is None else episodes.travel_cost
        )
        source, rows = (episodes.travel_duration, costs), place_indices(place_ids, episodes.place_ids)
    pairs = np.ix_(rows, rows)
    durations = np.pad(source[0], (0, 1), constant_values=np.inf)[pairs]
    unknown = np.flatnonzero(rows == len(source[0]))
    durations[unknown, unknown] = 0.0
    episodes = replace(
        episodes, place_ids=place_ids, travel_duration=durations, travel_cost=np.pad(source[1], (0, 1))[pairs]
    )
    if "place" not in episodes.estimated:
        return episodes
    # A fleet of another size stands at even steps along the city's own.
    episode = owners(episodes.resource_start)
    position = np.arange(len(episode)) - episodes.resource_start[episode]
    like = (2 * position + 1) * len(city.starting_place) // (2 * episodes.resource_counts[episode])
    return replace(episodes, place=place_indices(city.place_ids, place_ids)[city.starting_place[like]])
