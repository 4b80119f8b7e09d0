"""What a dispatch policy remembers of its training data's places, roads and fleet."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matchwright.data.arrays import Episodes, Floats, Indices
from matchwright.policies.policy import Policy


@dataclass(frozen=True, eq=False)
class City:
    """Lets a live episode start with no tables. The fleet is that of the last training episode."""

    place_ids: tuple[str, ...]
    travel_duration: Floats  # [P, P] seconds; inf where there is no route
    travel_cost: Floats  # [P, P]
    vehicle_ids: tuple[str, ...]
    starting_place: Indices  # [vehicles] into place_ids


def with_city(policy: Policy, train: Episodes) -> Policy:
    policy.problem.check(train)
    assert train.travel_duration is not None and train.place is not None
    cost = np.zeros_like(train.travel_duration) if train.travel_cost is None else train.travel_cost
    arrays: dict[str, Any] = {
        "travel_duration": train.travel_duration,
        "travel_cost": cost,
        "starting_place": train.place[train.resource_start[-2] :],
    }
    policy = policy.with_settings(places=list(train.place_ids), vehicles=train.roster(len(train) - 1))
    return replace(policy, fitted={**policy.fitted, **arrays})


def city_of(policy: Policy) -> City | None:
    """None for a rule that was made with no training data."""
    if "places" not in policy.settings:
        return None
    arrays = policy.fitted
    return City(
        place_ids=tuple(policy.settings["places"]),
        travel_duration=arrays["travel_duration"],
        travel_cost=arrays["travel_cost"],
        vehicle_ids=tuple(policy.settings["vehicles"]),
        starting_place=arrays["starting_place"],
    )
