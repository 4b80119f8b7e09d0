"""The past trips that the rule `lookahead` keeps, and the futures that it expects from them."""

import numpy as np

from matchwright.data.arrays import Episodes, Floats
from matchwright.data.travel import place_indices
from matchwright.data.wall_clock import DAY
from matchwright.policies.dispatch.offers import REQUEST
from matchwright.policies.dispatch.plan import SPANS
from matchwright.policies.dispatch.planning import STRETCH
from matchwright.policies.policy import Policy

_MOST_TRIPS = 50_000
_FEWEST_TRIPS = 200  # from which a span's requests are drawn
_COLUMNS = REQUEST.names or ()


def trips_as_arrays(trips: np.ndarray) -> dict[str, np.ndarray]:
    """An even sample of REQUESTs that are in order of their time of day."""
    kept = trips[:: max(1, -(-len(trips) // _MOST_TRIPS))]
    return {f"trip_{name}": kept[name].copy() for name in _COLUMNS}


class Futures:
    def __init__(self, policy: Policy, episodes: Episodes) -> None:
        trips = np.zeros(len(policy.fitted["trip_time"]), REQUEST)
        for name in _COLUMNS:
            trips[name] = policy.fitted[f"trip_{name}"]
        place = place_indices(policy.settings["places"], episodes.place_ids)
        trips["origin"], trips["destination"] = place[trips["origin"]], place[trips["destination"]]
        self.trips = trips[np.maximum(trips["origin"], trips["destination"]) < len(episodes.place_ids)]
        self._times_of_day = self.trips["time"].copy()

    def stretches(self, job: np.void, now: int, span: float, rate: Floats) -> np.ndarray:
        """[SPANS] STRETCH from `now` on, at today's pace. `rate` is the usual count of a span, by knot."""
        stretches = np.zeros(SPANS, STRETCH)
        if not len(self.trips):
            return stretches
        starts = span * np.arange(SPANS)
        offset = job["later_offset"] if now >= job["change_at"] else job["offset"]
        time_of_day = ((now + offset) % DAY + starts + span / 2) % DAY
        usual = np.interp(time_of_day, np.linspace(0, DAY, len(rate)), rate)
        before_the_end = np.clip((job["end"] - now - starts) / span, 0.0, 1.0)
        stretches["requests"] = usual * before_the_end * (job["pace"] if job["step"] else job["stated_pace"])
        window = np.array([time_of_day - span, time_of_day + span], np.int64)
        first, stop = np.searchsorted(self._times_of_day, window)
        stretches["count"] = np.maximum(stop - first, _FEWEST_TRIPS)
        stretches["first"] = (first + stop - stretches["count"]) // 2 % len(self.trips)
        return stretches
