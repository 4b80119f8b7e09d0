"""Turn a dispatch policy into the arrays that the compiled loop reads, for some episodes' places."""

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Floats, Indices
from matchwright.data.travel import place_indices
from matchwright.errors import InputError
from matchwright.policies.dispatch.offers import MOST_OFFERS
from matchwright.policies.dispatch.plan import make_plan
from matchwright.policies.dispatch.roads import Roads
from matchwright.policies.dispatch.scores import Scorer
from matchwright.policies.dispatch.worth import CELL, FEATURES, NEIGHBOURS, SLOPES, STATE, Table
from matchwright.policies.engine.perceptron import NO_PERCEPTRON, Perceptron, pack
from matchwright.policies.policy import Policy

_NO_TABLE = Table(
    max_wait=0,
    unit=1.0,
    job_time=1.0,
    fading=1.0,
    centre=0.0,
    usual_worth=0.0,
    cells=np.zeros((0, 0), CELL),
    slopes=np.zeros((0, SLOPES), np.float32),
    rate=np.zeros(0),
    neighbours=np.zeros((0, NEIGHBOURS), np.int32),
)


def weighs_offers(policy: Policy) -> bool:
    return "worth" in policy.fitted


def make_scorer(policy: Policy, episodes: Episodes, roads: Roads) -> Scorer:
    rows, states = np.zeros((2 * MOST_OFFERS, len(FEATURES)), np.float32), np.zeros(2 * MOST_OFFERS, STATE)
    if not weighs_offers(policy):
        return Scorer(_NO_TABLE, NO_PERCEPTRON, make_plan(0.0, 1.0, 0), np.zeros(0, np.int32), rows, states)
    known = policy.settings["places"]
    slot = place_indices(episodes.place_ids, known)
    if np.all(slot == len(known)):
        raise InputError(
            f"policy {policy.name!r} knows none of this input's places, such as {episodes.place_ids[0]!r}. "
            f"It was fitted on places such as {known[0]!r}. Name them alike, or fit a policy on this city."
        )
    table = _table(policy, slot, roads)
    plan = make_plan(float(policy.settings.get("plan_share", 0.0)), table.job_time, len(slot))
    return Scorer(table, _network(policy), plan, slot, rows, states)


def _network(policy: Policy) -> Perceptron:
    if policy.is_rule:
        return NO_PERCEPTRON
    # The kernel writes every feature into rows as wide as the first layer, and checks no bounds.
    inputs = policy.arrays["layers.0.weight"].shape[1]
    if inputs != len(FEATURES):
        raise InputError(
            f"policy {policy.name!r} has weights for {inputs} inputs, and dispatch has {len(FEATURES)}. "
            "Train it again."
        )
    return pack(policy.arrays, len(policy.settings["places"]) + 1)


def _table(policy: Policy, slot: Indices, roads: Roads) -> Table:
    """A place that training never met is taken for one of those with the least demand."""
    settings, arrays = policy.settings, policy.fitted
    demand = arrays["rate"].sum(axis=1)
    is_quiet = demand <= np.quantile(demand, 0.1)

    def by_place(values: Floats) -> Floats:
        return np.vstack((values, values[is_quiet].mean(axis=0)))[slot]

    neighbours, rate = _neighbours(roads, settings["unit"]), by_place(arrays["rate"])
    nearby_rate = np.vstack((rate, np.zeros(rate.shape[1])))[neighbours].sum(axis=1)
    cells = np.zeros(rate.shape, CELL)
    cells["worth"], cells["rate"] = by_place(arrays["worth"]), rate
    cells["demand"] = np.log1p(rate) - settings["centre"]
    cells["nearby_demand"] = np.where(
        neighbours[:, :1] < 0, 0.0, np.log1p(nearby_rate) - settings["centre"] - 1
    )
    in_all = arrays["rate"].sum(axis=0)
    return Table(
        max_wait=roads.max_wait,
        unit=float(settings["unit"]),
        job_time=float(settings["job_time"] * SECOND),
        fading=1 / settings["horizon"],
        centre=float(settings["centre"]),
        usual_worth=float(settings["usual_worth"]),
        cells=np.ascontiguousarray(np.column_stack((cells, cells[:, 0]))),
        slopes=by_place(arrays["slopes"]).astype(np.float32),
        rate=np.append(in_all, in_all[0]),
        neighbours=neighbours,
    )


def _neighbours(roads: Roads, unit: float) -> Indices:
    """For each place, the first others from which a vehicle comes in time, for less than a typical gain."""
    neighbours = np.full((len(roads.drive), NEIGHBOURS), -1, np.int32)
    for place in range(len(roads.drive)):
        first, stop = roads.approach_start[place : place + 2]
        approaches = roads.approaches[first : min(stop, first + NEIGHBOURS + 1)]
        is_neighbour = (approaches["place"] != place) & (approaches["cost"] < unit)
        others = approaches["place"][is_neighbour][:NEIGHBOURS]
        neighbours[place, : len(others)] = others
    return neighbours
