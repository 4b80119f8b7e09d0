"""Pack a dispatch policy into the arrays that the compiled loop reads, for some episodes' places."""

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Floats, Indices
from matchwright.data.travel import place_indices
from matchwright.data.wall_clock import DAY
from matchwright.environments.dispatch.state import REQUEST, TravelMatrix
from matchwright.environments.dispatch.step import MOST_OFFERS
from matchwright.errors import InputError
from matchwright.policies.dispatch.forecast import NO_FORECAST, make_forecast
from matchwright.policies.dispatch.loop import Scorer
from matchwright.policies.dispatch.planning import SPANS, STRETCH, make_plan
from matchwright.policies.dispatch.region import MOVE_FEATURES, NO_REGION, make_region
from matchwright.policies.dispatch.value_function import CELL, FEATURES, NEIGHBOURS, SLOPES, STATE, ValueTable
from matchwright.policies.perceptron import NO_PERCEPTRON, Perceptron, pack
from matchwright.policies.policy import Policy

_NO_TABLE = ValueTable(
    max_wait=0,
    unit=1.0,
    job_time=1.0,
    fading=1.0,
    centre=0.0,
    usual_worth=0.0,
    follows_level=False,
    cells=np.zeros((0, 0), CELL),
    slopes=np.zeros((0, SLOPES), np.float32),
    rate=np.zeros(0),
    neighbours=np.zeros((0, NEIGHBOURS), np.int32),
)


def weighs_offers(policy: Policy) -> bool:
    """Whether a `policy` has a value function."""
    return "worth" in policy.fitted


def feature_names(policy: Policy) -> tuple[str, ...]:
    """The columns of a `policy`'s rows."""
    return FEATURES + MOVE_FEATURES if "rate_by_kind" in policy.fitted else FEATURES


def pack_scorer(policy: Policy, episodes: Episodes, travel: TravelMatrix) -> Scorer:
    """The `policy`'s value function, network and plan, for the `episodes`' places and their `travel`."""
    rows = np.zeros((2 * MOST_OFFERS, len(feature_names(policy))), np.float32)
    states, forecast, region = np.zeros(len(rows), STATE), NO_FORECAST, NO_REGION
    if not weighs_offers(policy):
        plan, slot = make_plan(0.0, 1.0, 0), np.zeros(0, np.int32)
        return Scorer(_NO_TABLE, NO_PERCEPTRON, plan, forecast, region, slot, rows, states)
    known = policy.settings["places"]
    slot = place_indices(episodes.place_ids, known)
    if np.all(slot == len(known)):
        raise InputError(
            f"policy {policy.name!r} knows none of this input's places, such as {episodes.place_ids[0]!r}. "
            f"It was fitted on places such as {known[0]!r}. Name them alike, or fit a policy on this city."
        )
    table = _table(policy, slot, travel)
    plan = make_plan(float(policy.settings.get("plan_share", 0.0)), table.job_time, len(slot))
    if "rate_by_kind" in policy.fitted:
        every = round(policy.problem.move_every * SECOND)
        forecast = make_forecast(every, _by_place(policy, "rate_by_kind", slot))
        if not policy.is_rule:
            region = make_region(table, travel, forecast, _by_place(policy, "fare", slot))
    return Scorer(table, _network(policy), plan, forecast, region, slot, rows, states)


def _network(policy: Policy) -> Perceptron:
    if policy.is_rule:
        return NO_PERCEPTRON
    # The kernel writes every feature into rows as wide as the first layer, and checks no bounds.
    inputs, features = policy.arrays["layers.0.weight"].shape[1], len(feature_names(policy))
    if inputs != features:
        raise InputError(
            f"policy {policy.name!r} has weights for {inputs} inputs, and dispatch has {features}. "
            "Train it again."
        )
    return pack(policy.arrays, len(policy.settings["places"]) + 1)


def _by_place(policy: Policy, name: str, slot: Indices) -> Floats:
    """A fitted array. A place that training never met is taken for one of those with the least demand."""
    values, demand = policy.fitted[name], policy.fitted["rate"].sum(axis=1)
    return np.concatenate((values, [values[demand <= np.quantile(demand, 0.1)].mean(axis=0)]))[slot]


def _table(policy: Policy, slot: Indices, travel: TravelMatrix) -> ValueTable:
    settings = policy.settings
    neighbours, rate = _neighbours(travel, settings["unit"]), _by_place(policy, "rate", slot)
    nearby_rate = np.vstack((rate, np.zeros(rate.shape[1])))[neighbours].sum(axis=1)
    cells = np.zeros(rate.shape, CELL)
    cells["worth"], cells["rate"] = _by_place(policy, "worth", slot), rate
    cells["demand"] = np.log1p(rate) - settings["centre"]
    cells["nearby_demand"] = np.where(
        neighbours[:, :1] < 0, 0.0, np.log1p(nearby_rate) - settings["centre"] - 1
    )
    in_all = policy.fitted["rate"].sum(axis=0)
    return ValueTable(
        max_wait=travel.max_wait,
        unit=float(settings["unit"]),
        job_time=float(settings["job_time"] * SECOND),
        fading=1 / settings["horizon"],
        centre=float(settings["centre"]),
        usual_worth=float(settings["usual_worth"]),
        follows_level=bool(settings.get("follows_level")),
        cells=np.ascontiguousarray(np.column_stack((cells, cells[:, 0]))),
        slopes=_by_place(policy, "slopes", slot).astype(np.float32),
        rate=np.append(in_all, in_all[0]),
        neighbours=neighbours,
    )


def _neighbours(travel: TravelMatrix, unit: float) -> Indices:
    """For each place, the first others from which a vehicle comes in time, for less than a typical gain."""
    neighbours = np.full((len(travel.drive), NEIGHBOURS), -1, np.int32)
    for place in range(len(travel.drive)):
        first, stop = travel.approach_start[place : place + 2]
        approaches = travel.approaches[first : min(stop, first + NEIGHBOURS + 1)]
        is_neighbour = (approaches["place"] != place) & (approaches["cost"] < unit)
        others = approaches["place"][is_neighbour][:NEIGHBOURS]
        neighbours[place, : len(others)] = others
    return neighbours


_MOST_TRIPS = 50_000
_FEWEST_TRIPS = 200  # from which a span's requests are drawn
_COLUMNS = ("time", "origin", "destination", "duration", "value")


def trips_as_arrays(trips: np.ndarray) -> dict[str, np.ndarray]:
    """An even sample of `trips`, which are in order of their time of day, for `lookahead` to keep."""
    kept = trips[:: max(1, -(-len(trips) // _MOST_TRIPS))]
    return {f"trip_{name}": kept[name].copy() for name in _COLUMNS}


class Futures:
    """The requests that a `policy` of `lookahead` expects in some `episodes`, drawn from its past trips."""

    def __init__(self, policy: Policy, episodes: Episodes) -> None:
        trips = np.zeros(len(policy.fitted["trip_time"]), REQUEST)
        for name in _COLUMNS:
            trips[name] = policy.fitted[f"trip_{name}"]
        place = place_indices(policy.settings["places"], episodes.place_ids)
        trips["origin"], trips["destination"] = place[trips["origin"]], place[trips["destination"]]
        self.trips = trips[np.maximum(trips["origin"], trips["destination"]) < len(episodes.place_ids)]
        self._times_of_day = self.trips["time"].copy()

    def stretches(self, job: np.void, now: int, span: float, rate: Floats) -> np.ndarray:
        """[SPANS] STRETCH from `now` on, at the `job`'s pace. `rate` is a `span`'s usual count, by knot."""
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
