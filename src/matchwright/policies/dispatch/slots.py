"""Moves by rule: idle vehicles fill *slots* at the busiest places, by a minimum-cost flow at each tick.

A place's k-th slot is worth its mean fare, times the chance that the horizon brings at least k requests more
than the vehicles that are bound there already. Counts are Poisson. Quiet places that lie close together count
as one. The flow is found by successive shortest paths (Ahuja, Magnanti and Orlin, 1993), between places, so
that a larger fleet adds little work.
"""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import NONE, SECOND, Floats, Offsets
from matchwright.data.travel import place_indices
from matchwright.data.wall_clock import DAY
from matchwright.environments.dispatch.environment import DispatchEnvironment
from matchwright.environments.dispatch.state import TravelMatrix
from matchwright.environments.interface import MOVE
from matchwright.policies.dispatch.city import usual_counts
from matchwright.policies.dispatch.forecast import LEADS
from matchwright.policies.dispatch.loop import Scorer
from matchwright.policies.dispatch.planning import SPANS
from matchwright.policies.policy import Policy

_HUBS, _LARGE_FLEET = 60, 600
"""The places that have slots: this many, and more by the root of a larger fleet."""

_HORIZON = 2.0  # typical jobs
_RECENT = 4.0  # horizons, over which a rule with no training data counts today's requests


class Demand(NamedTuple):
    """What the horizon should bring, at each of P places."""

    requests: Floats
    fare: Floats
    horizon: int  # microseconds


class PlannedMover:
    """The rule `planned`. It expects the training days' demand, or with none that of today's last hours."""

    def __init__(self, policy: Policy, environment: DispatchEnvironment, scorer: Scorer) -> None:
        self._policy, self._environment, self._scorer = policy, environment, scorer
        if "rate" in policy.fitted:
            slot = place_indices(environment.episodes.place_ids, policy.settings["places"])
            self._rate = np.pad(policy.fitted["rate"], ((0, 1), (0, 0)))[slot]
            self._fare = np.append(policy.fitted["fare"], 0.0)[slot]

    def tick(self, given: np.ndarray | None) -> np.ndarray:
        """Make and return the MOVEs of the tick that has begun: the `given` ones, or else the rule's."""
        job, travel = self._environment.job[0], self._environment.travel
        if given is None:
            centre, demand = districts(travel, self._demand(job))
            vehicles = self._environment.fleet.vehicles[: job["size"]].copy()
            vehicles["place"] = centre[vehicles["place"]]
            count = round(_HUBS * math.sqrt(max(len(vehicles) / _LARGE_FLEET, 1.0)))
            hubs = np.argsort(-demand.requests, kind="stable")[:count]
            wanted = fill_slots(vehicles, job["time"], travel.drive, travel.cost, hubs, demand)
            [positions] = np.nonzero(wanted != NONE)
            given = np.zeros(len(positions), MOVE)
            given["time"], given["resource"], given["destination"] = job["time"], positions, wanted[positions]
        return self._environment.move(given)

    def _horizon(self, job: np.void, length: float) -> int:
        shortest = 2 * self._policy.problem.move_every * SECOND
        return int(min(max(length * SECOND, shortest), job["end"] - job["time"]))

    def _demand(self, job: np.void) -> Demand:
        if "rate" not in self._policy.fitted:
            return self._recent(job)
        job_time, now = self._policy.settings["job_time"], job["time"]
        horizon = self._horizon(job, _HORIZON * job_time)
        start = np.array([now + job["later_offset" if now >= job["change_at"] else "offset"]])
        return Demand(usual_counts(self._rate, job_time, start, start + horizon)[0], self._fare, horizon)

    def _recent(self, job: np.void) -> Demand:
        places = len(self._environment.travel.drive)
        today = self._environment.requests[job["next"] - job["step"] : job["next"]]
        if not len(today):
            return Demand(np.zeros(places), np.zeros(places), 0)
        horizon = self._horizon(job, _HORIZON * today["duration"].mean() / SECOND)
        since = max(job["start"], job["time"] - int(_RECENT * horizon))
        counts = np.bincount(today["origin"][today["time"] >= since], minlength=places)
        expected = counts * (horizon / (job["time"] - since))
        return Demand(expected, np.full(places, today["value"].mean()), horizon)


FLOW_NUMBERS = {
    "slot_share": 0.5,  # of a slot's fare that counts, since its vehicle could have earned elsewhere
    "slot_horizon": 1.25,  # in typical jobs
    "scarce_price": 0.9,  # of a typical job's time when no vehicle is idle, in typical gains
    "few_idle": 0.15,  # the idle share of the fleet at which that has fallen to 1 / e
    "time_price": 0.05,  # of that time, however many are idle
    "way_back": 0.3,  # the share of the drive to the city's core that a trip is charged for
}
"""Where the fit of the rule `flow` starts."""

_CORE = 0.6  # the share of all requests that the places of the city's core have


class FlowMover(PlannedMover):
    """The rule `flow`. It follows today's forecast, and at each tick puts a price on the vehicles' time.

    Until the next tick, matches go by that price, so it turns down poor trips when few vehicles are idle.
    """

    def __init__(self, policy: Policy, environment: DispatchEnvironment, scorer: Scorer) -> None:
        super().__init__(policy, environment, scorer)
        travel, demand = environment.travel, self._rate.sum(axis=1)
        busiest = np.argsort(-demand, kind="stable")
        core = busiest[: np.searchsorted(demand[busiest].cumsum(), _CORE * demand.sum()) + 1]
        way = np.arange(len(demand)), core[travel.drive[:, core].argmin(axis=1)]
        self._way_cost, self._way = travel.cost[way], travel.drive[way].clip(max=SPANS * scorer.plan.span)
        self._knots = scorer.plan.span * np.arange(SPANS + 1)

    def tick(self, given: np.ndarray | None) -> np.ndarray:
        job, numbers, plan = self._environment.job[0], self._policy.settings, self._scorer.plan
        scarcity = math.exp(-job["free_now"] / numbers["few_idle"])
        of_time = (numbers["time_price"] + numbers["scarce_price"] * scarcity) / self._scorer.table.job_time
        left = np.maximum(min(job["end"] - job["time"], self._knots[-1]) - self._knots, 0.0)
        way = numbers["way_back"] * (self._way_cost / job["unit"] + of_time * self._way)
        plan.start[0], plan.worth[:] = job["time"], of_time * left - way[:, None]
        return super().tick(given)

    def _demand(self, job: np.void) -> Demand:
        numbers, table = self._policy.settings, self._scorer.table
        horizon = self._horizon(job, numbers["slot_horizon"] * numbers["job_time"])
        jobs = np.diff((np.arange(LEADS + 1) - 0.5).clip(0.0, horizon / table.job_time))  # around each lead
        fare = self._fare * (numbers["slot_share"] * job["unit"] / table.unit)
        return Demand(self._scorer.forecast.rate @ jobs, fare, horizon)


@kernel(allocates=True)
def districts(travel: TravelMatrix, demand: Demand) -> tuple[Offsets, Demand]:
    """[P] the centre of each place's district, and the demand as if it all arose at those.

    A vehicle serves its neighbours too, so small places with few requests each can be worth a drive together.
    Busiest first, a place that expects less than one request takes in those within half of the longest wait.
    """
    centre, requests, fare = np.full(len(demand.fare), NONE), np.zeros(len(demand.fare)), demand.fare.copy()
    for place in np.argsort(-demand.requests, kind="mergesort"):
        if centre[place] != NONE:
            continue
        centre[place], requests[place] = place, demand.requests[place]
        for approach in travel.approaches[travel.approach_start[place] : travel.approach_start[place + 1]]:
            other = approach.place
            if not 0.0 < requests[place] < 1.0:
                break
            if (
                centre[other] == NONE
                and 2 * max(approach.drive, travel.drive[place, other]) <= travel.max_wait
            ):
                centre[other] = place
                requests[place] += demand.requests[other]
                fare[place] += (demand.fare[other] - fare[place]) * demand.requests[other] / requests[place]
    return centre, Demand(requests, fare, demand.horizon)


@inlined
def _chance(count: int, mean: float) -> float:
    return math.exp(count * math.log(max(mean, 1e-300)) - mean - math.lgamma(count + 1.0))


@kernel(allocates=True)
def fill_slots(
    vehicles: np.ndarray, now: int, drive: np.ndarray, cost: Floats, hubs: Offsets, demand: Demand
) -> Offsets:
    """The hub of each of the `vehicles`, whose shifts are up to date, or NONE if it is to stay."""
    # Sources are the places with idle vehicles. After the hubs comes staying, which is free and worth 0.
    stay, sources = len(hubs), 0
    bound, source_of = np.zeros(len(drive), np.int64), np.full(len(drive), NONE)
    costs = np.zeros((min(len(vehicles), len(drive)), stay + 1))
    for vehicle in vehicles:
        place = vehicle.place
        if vehicle.is_queued and vehicle.free > now:
            bound[place] += vehicle.free <= now + demand.horizon
        elif vehicle.is_queued and source_of[place] == NONE:
            for hub in range(stay):
                there = hubs[hub]
                if there != place:
                    costs[sources, hub] = cost[place, there] if drive[place, there] < DAY else math.inf
            source_of[place] = sources
            sources += 1

    filled, slot = np.zeros(stay + 1, np.int64), np.zeros(stay + 1)  # the next slot's number and worth
    own_slot = np.zeros(len(drive))  # the worth of the next one at each place
    for hub in range(stay):
        place = hubs[hub]
        filled[hub], slot[hub] = bound[place], demand.fare[place]
        for count in range(bound[place] + 1):
            slot[hub] -= demand.fare[place] * _chance(count, demand.requests[place])
        own_slot[place] = slot[hub]

    # Any order gives the best flow. With those first that are worth most where they are, few are displaced.
    staying = np.full(len(vehicles), -math.inf)
    for position, vehicle in enumerate(vehicles):
        if vehicle.is_queued and vehicle.free <= now:
            place = vehicle.place
            staying[position], bound[place] = own_slot[place], bound[place] + 1
            own_slot[place] -= demand.fare[place] * _chance(bound[place], demand.requests[place])
    price, flow = slot.copy(), np.zeros((stay + 1, sources), np.int64)
    path = np.zeros((stay + 1, 2), np.int64)
    for position in np.argsort(-staying, kind="mergesort")[: np.isfinite(staying).sum()]:
        hub = _add_vehicle(source_of[vehicles[position].place], costs, flow, price, slot, path)
        if hub != stay:
            filled[hub] += 1
            slot[hub] -= demand.fare[hubs[hub]] * _chance(filled[hub], demand.requests[hubs[hub]])

    wanted = np.full(len(vehicles), NONE)
    for position in range(len(vehicles) - 1, -1, -1):
        vehicle = vehicles[position]
        if vehicle.is_queued and vehicle.free <= now:
            hub, source = 0, source_of[vehicle.place]
            while not flow[hub, source]:
                hub += 1
            flow[hub, source] -= 1
            if hub != stay and hubs[hub] != vehicle.place:
                wanted[position] = hubs[hub]
    return wanted


@kernel(allocates=True)
def _add_vehicle(
    source: int, costs: Floats, flow: np.ndarray, price: Floats, slot: Floats, path: np.ndarray
) -> int:
    """Dijkstra's search for the best chain of vehicles that displace each other. Returns where it ends.

    Every vehicle is at a hub where its price less its cost is highest, and no price is below the next slot.
    `path` is scratch, for the source that enters each hub and the hub that it leaves.
    """
    count = len(price)
    distance, is_done = np.empty(count), np.zeros(count, np.bool_)
    is_met = np.zeros(flow.shape[1], np.bool_)
    for hub in range(count):
        distance[hub], path[hub, 0], path[hub, 1] = costs[source, hub] - price[hub], source, NONE
    is_met[source], end, shortest = True, NONE, math.inf
    while True:
        nearest, least = NONE, math.inf
        for hub in range(count - 1, -1, -1):  # staying wins a tie
            if not is_done[hub] and distance[hub] < least:
                nearest, least = hub, distance[hub]
        if least >= shortest:
            break
        is_done[nearest] = True
        if least + (price[nearest] - slot[nearest]) < shortest:
            end, shortest = nearest, least + (price[nearest] - slot[nearest])
        for other in range(len(is_met) if least < shortest else 0):
            if flow[nearest, other] and not is_met[other]:
                is_met[other], base = True, least + price[nearest] - costs[other, nearest]
                for hub in range(count):
                    through = base + costs[other, hub] - price[hub]
                    if through < distance[hub] and not is_done[hub]:
                        distance[hub], path[hub, 0], path[hub, 1] = through, other, nearest

    for hub in range(count):
        if is_done[hub]:
            price[hub] -= shortest - distance[hub]
    hub = end
    while hub != NONE:
        mover, left = path[hub, 0], path[hub, 1]
        flow[hub, mover] += 1
        if left != NONE:
            flow[left, mover] -= 1
        hub = left
    return end
