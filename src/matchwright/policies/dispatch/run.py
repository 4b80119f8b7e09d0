"""A dispatch policy at work on some episodes: the arguments of the compiled loop, held together."""

import numpy as np

from matchwright.episodes.arrays import Episodes
from matchwright.policies.dispatch.fleet import idle_vehicles, make_fleet
from matchwright.policies.dispatch.loop import ENTRY, GREEDY, JOB, NEAREST, REPLAY, Dispatcher, advance
from matchwright.policies.dispatch.offers import MOST_OFFERS, OFFER, REQUEST
from matchwright.policies.dispatch.roads import make_roads, microseconds
from matchwright.policies.policy import Policy

_KINDS = {"replay": REPLAY, "greedy": GREEDY, "nearest": NEAREST}


class DispatchRun:
    """The episodes' own travel table decides what is legal, whatever the policy was fitted with."""

    def __init__(self, policy: Policy, episodes: Episodes) -> None:
        policy.problem.check(episodes)
        assert episodes.travel_duration is not None and policy.problem.max_wait is not None
        self.policy, self.episodes = policy, episodes
        self.roads = make_roads(episodes.travel_duration, episodes.travel_cost, policy.problem.max_wait)
        self.requests = _requests(episodes)
        self.vehicles = idle_vehicles(episodes)
        self.fleet = make_fleet(len(episodes.place_ids), int(episodes.resource_counts.max(initial=0)))
        self.dispatcher = Dispatcher(
            _KINDS[policy.name], policy.settings.get("ties") == "random", np.zeros(0, np.int32)
        )
        self.offers = np.zeros(MOST_OFFERS + 1, OFFER)
        self.log = np.zeros(len(self.requests), ENTRY)

    def make_jobs(self) -> np.ndarray:
        """A job for each whole episode."""
        episodes = self.episodes
        jobs = np.zeros(len(episodes), JOB)
        jobs["first_row"], jobs["size"] = episodes.resource_start[:-1], episodes.resource_counts
        jobs["next"], jobs["stop"] = episodes.arrival_start[:-1], episodes.arrival_start[1:]
        jobs["start"], jobs["end"], jobs["fresh"] = episodes.start, episodes.end, True
        return jobs

    def advance(self, jobs: np.ndarray) -> None:
        advance(
            jobs, self.requests, self.vehicles, self.roads, self.fleet, self.dispatcher, self.offers, self.log
        )


def _requests(episodes: Episodes) -> np.ndarray:
    assert episodes.trip_duration is not None
    requests = np.zeros(episodes.arrival_start[-1], REQUEST)
    requests["time"], requests["value"] = episodes.time, episodes.trip_value
    requests["origin"], requests["destination"] = episodes.origin, episodes.destination
    requests["duration"] = microseconds(episodes.trip_duration)
    return requests
