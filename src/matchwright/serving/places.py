"""The places that a dispatch policy knows, by the names that callers give."""

import math

from matchwright.errors import InputError, suggest
from matchwright.policies.dispatch.city import city_of
from matchwright.policies.policy import Policy
from matchwright.serving.checks import as_text, folded, shown


class Places:
    def __init__(self, policy: Policy) -> None:
        city = city_of(policy)
        if city is None:
            raise InputError(
                f"policy: {policy.name!r} was made with no data, so it knows no places or travel times. "
                "Serve a folder that a run wrote, or give the tables with --fit DATA."
            )
        self.city, self.ids = city, city.place_ids
        self._indices = {folded(name): index for index, name in enumerate(self.ids)}
        self.training_fleet = {
            vehicle: self.ids[place]
            for vehicle, place in zip(city.vehicle_ids, city.starting_place, strict=True)
        }

    def index(self, name: object, where: str) -> int:
        if name is None:
            raise InputError(f"{where}: it is missing. Give one of the places that the policy was made with.")
        text = as_text(name, where)
        index = self._indices.get(folded(text))
        if index is None:
            raise InputError(f"{where}: the policy knows no place {shown(text)}. {suggest(text, self.ids)}")
        return index

    def travel(self, origin: int, destination: int) -> float:
        seconds = float(self.city.travel_duration[origin, destination])
        if math.isinf(seconds):
            raise InputError(
                f"duration: the travel table has no route from {shown(self.ids[origin])} to "
                f"{shown(self.ids[destination])}. Give the trip's duration in seconds."
            )
        return seconds
