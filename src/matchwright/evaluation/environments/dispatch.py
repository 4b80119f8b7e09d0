"""The `Specifics` of dispatch, with other fleets for a what-if, and how a policy uses its vehicles."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, SECOND, SKIP, Episodes, Floats, Indices, Offsets, owners
from matchwright.data.travel import with_estimates, with_given_travel
from matchwright.errors import InputError
from matchwright.evaluation import alterations as alter
from matchwright.evaluation.brief import counted, percent
from matchwright.policies.dispatch.city import city_of, without_stints
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import JobTimes, Outcome, job_times
from matchwright.problems import Problem, Trait
from matchwright.readers.notes import Doubt

SUPPLY, ONE_MORE = "The mean number of vehicles on shift", "One more vehicle at"
NO_OFFER = "No vehicle on shift could be relied on to pick it up within {.max_wait:g} seconds, at a gain."
COUNT_IS_IGNORED = "Dispatch policies ignore that count, and plan by the clock."
SIZES: tuple[str, ...] = ("places",)

_SHORT_TRIP = 60

_STRANDED_AFTER = 3.0
"""Idle time, in median trips."""

_WORTH_MOVING = 0.05
"""Moves are suggested from this share of lost requests, with as large a share of stranded vehicles."""


def offers(episodes: Episodes, problem: Problem) -> tuple[Offsets, Floats, Floats | None]:
    assert episodes.trip_value is not None
    return np.arange(len(episodes.trip_value)), episodes.trip_value, episodes.trip_duration


def groups(episodes: Episodes) -> dict[str, tuple[Indices | None, tuple[str, ...]]]:
    ends = {end: (getattr(episodes, end), episodes.place_ids) for end in ("origin", "destination")}
    return ends | {"type": (episodes.arrival_type, episodes.type_ids)}


def own_names(roster: list[str]) -> list[str]:
    return without_stints(roster)


def doubts(episodes: Episodes, problem: Problem) -> Iterator[Doubt]:
    assert episodes.trip_duration is not None and episodes.trip_value is not None
    assert episodes.travel_duration is not None and episodes.origin is not None
    stands = True if episodes.cancelled_after is None else np.isinf(episodes.cancelled_after)
    is_empty = (episodes.trip_duration == 0) | (episodes.trip_value <= 0)
    if blank := np.count_nonzero(is_empty & np.logical_not(stands)):
        yield Doubt(
            "blank-cancellations",
            f"Cancelled trips with no value or duration: {blank:,}. That tells a policy which will be "
            "cancelled. Give each the fare and the duration that were expected when it came.",
        )
    if empty := np.count_nonzero(is_empty & stands):
        yield Doubt(
            "empty-trips",
            f"Trips that take no time or earn nothing: {empty:,}. If they are refunds or were cancelled, "
            "leave them out with --drop-bad-rows.",
        )
    if 0 < (usual := float(np.median(episodes.trip_duration))) < _SHORT_TRIP:
        yield Doubt(
            "short-trips",
            f"The median trip takes {usual:g} seconds. If these are minutes, give --duration-unit.",
        )
    between = np.where(np.eye(len(episodes.place_ids), dtype=bool), np.inf, episodes.travel_duration)
    if np.isfinite(between).any() and between.min() > (problem.max_wait or 0):
        yield Doubt(
            "nobody-in-reach",
            f"The shortest drive between two places takes {between.min():g} seconds, and --max-wait is "
            f"{problem.max_wait:g}, so a vehicle can only serve its own place. Are both in seconds?",
        )
    is_cut_off = np.isinf(between).all(axis=0) & np.isinf(between).all(axis=1)
    if "travel" not in episodes.estimated and len(between) > 1 and is_cut_off.any():
        yield Doubt(
            "cut-off-places",
            f"No route leads to or from {counted(int(is_cut_off.sum()), 'place')}, such as "
            f"{episodes.place_ids[int(is_cut_off.argmax())]!r}. Are rows of the travel table missing?",
        )


def completed(episodes: Episodes, fit: Episodes | None, saved: Mapping[str, Policy]) -> tuple[Episodes, str]:
    if fit is not None or not episodes.estimated:
        return with_estimates(episodes, fit or episodes), "were estimated from the trips of --fit."
    for name, policy in saved.items():
        if city := city_of(policy):
            travel, scale, source = city.travel, episodes.map_scale, f"are those that {name} was trained with"
            if travel.cells and scale and scale.is_stated and scale.speed:
                duration, source = travel.cells.durations(scale.speed), f"{source}, at {scale.speed:g} km/h"
                travel = replace(travel, duration=duration, slowness=None, speed=scale.speed)
            return with_given_travel(episodes, travel, city.starting_place), f"{source}."
    source = "were estimated from these same trips. Give --fit DATA to take them from earlier ones."
    return with_estimates(episodes, episodes), source


def estimates(episodes: Episodes, source: str) -> str:
    names = [{"travel": "travel times", "place": "starting places"}[name] for name in episodes.estimated]
    return f"The {' and '.join(names)} {source}" if names else ""


def keep_resources(episodes: Episodes, share: float) -> Episodes:
    return alter.with_roster_rows(episodes, *alter.evenly_spaced(episodes.resource_start, share))


def keep_supply(thinned: Episodes, share: float, are_counted: bool) -> Episodes:
    return keep_resources(thinned, share)


def uneven_values(episodes: Episodes, problem: Problem, draw: Callable[[int], Floats]) -> Episodes:
    return alter.scaled(episodes, draw(len(episodes.place_ids))[episodes.origin], "trip_value")


def additions(episodes: Episodes) -> dict[str, Callable[[Episodes], Episodes]]:
    assert episodes.origin is not None
    names = [episodes.place_ids[index] for index in np.unique(episodes.origin)]
    return {name: partial(_with_vehicle_at, place=name) for name in names}


def reverse_demand(episodes: Episodes, *_: object) -> Episodes:
    """Every request goes the other way."""
    return replace(episodes, origin=episodes.destination, destination=episodes.origin)


def with_fleet(episodes: Episodes, size: int) -> Episodes:
    """The vehicles that stay, or that get a twin, are evenly spaced along each roster."""
    if not episodes.resource_counts.all():
        raise InputError("--set-fleet: an episode has no vehicle to copy. List one, or leave it out.")
    rows = []
    for first, count in zip(episodes.resource_start, episodes.resource_counts, strict=False):
        whole = np.arange(count if size > count else 0)
        rest = size - len(whole)
        rows.append(first + np.append(whole, (2 * np.arange(rest) + 1) * count // (2 * rest)))
    return _with_vehicles(episodes, rows)


def _with_vehicle_at(episodes: Episodes, place: str) -> Episodes:
    """One more vehicle, which starts at the place of this id and works throughout."""
    if place not in episodes.place_ids:  # The days to fit on may lack it.
        return episodes
    rosters = zip(episodes.resource_start, episodes.resource_counts, strict=False)
    larger = _with_vehicles(episodes, [np.append(first + np.arange(count), 0) for first, count in rosters])
    columns, start = larger.columns("resource"), episodes.place_ids.index(place)
    for name, cell in (
        ("place", start),
        ("shift_start", EARLIEST),
        ("shift_end", LATEST),
        ("breaks", LATEST),
    ):
        if name in columns:
            columns[name][larger.resource_start[1:] - 1] = cell
    return larger


def _with_vehicles(episodes: Episodes, rosters: list[Offsets]) -> Episodes:
    """Each roster is made of these rows. Those past its old length are new vehicles, with new ids."""
    sizes = np.array([len(roster) for roster in rosters])
    fleet = alter.with_roster_rows(episodes, np.concatenate(rosters), sizes)
    added = alter.positions(fleet.resource_start) - np.repeat(episodes.resource_counts, sizes)
    fleet.resource[added >= 0] = len(episodes.resource_ids) + added[added >= 0]
    new_ids = tuple(f"added-{number + 1}" for number in range(added.max() + 1))
    return replace(fleet, resource_ids=episodes.resource_ids + new_ids)


@dataclass(frozen=True)
class FleetUse:
    """What became of the vehicles under one policy."""

    lost: float  # the share of requests that were not served
    stranded: float  # the share of the vehicles on shift, at the moments of those requests
    stranded_after: float  # seconds of standing idle
    stranded_at: Floats  # [P] the mean number at each place, at those moments
    empty: float  # the share of all driving time that went to pick-ups and moves
    moving: float  # the part of that share that went to moves


def measure_fleet_use(episodes: Episodes, problem: Problem, outcome: Outcome) -> FleetUse:
    """Of the policy that had this outcome."""
    jobs, moves = job_times(episodes, problem, outcome.choice, outcome.moves), outcome.moves
    assert jobs and jobs.wait is not None and episodes.time is not None and episodes.trip_duration is not None
    is_served = outcome.choice != SKIP
    busy = (jobs.ends - jobs.leaves) / SECOND
    fetching = np.minimum((episodes.time - jobs.leaves) / SECOND + jobs.wait, busy)[is_served].sum()
    moving = (moves["arrives"] - moves["time"]).sum() / SECOND
    driving = busy.sum() + moving or 1.0
    after = _STRANDED_AFTER * float(np.median(episodes.trip_duration))
    on_shift, stranded_at = _stranded(episodes, outcome, jobs, after)
    return FleetUse(
        lost=float(1 - is_served.mean()),
        stranded=float(stranded_at.sum() / (on_shift or 1)),
        stranded_after=after,
        stranded_at=stranded_at / (int(np.sum(~is_served)) or 1),
        empty=float((fetching + moving) / driving),
        moving=float(moving / driving),
    )


def stranding(episodes: Episodes, problem: Problem, outcome: Outcome, policy: str) -> str:
    """It is said only of a fleet that never moves."""
    if problem.has(Trait.MOVES) or not len(outcome.choice):
        return ""
    use = measure_fleet_use(episodes, problem, outcome)
    if not use.lost:
        return f"{policy} loses no request, so no vehicle is missed."
    after = use.stranded_after
    idle = f"{after / 60:,.0f} minutes" if after >= 120 else f"{after:.0f} seconds"
    text = (
        f"{policy} loses {percent(use.lost)} of the requests. At those moments {percent(use.stranded)} "
        f"of the fleet is stranded: it has stood idle for over {idle}."
    )
    if min(use.lost, use.stranded) >= _WORTH_MOVING:
        text += " Values here assume that idle vehicles stay put. Give --moves to send them towards demand."
    return text


def _stranded(episodes: Episodes, outcome: Outcome, jobs: JobTimes, after: float) -> tuple[int, Floats]:
    """Summed over the lost requests: the vehicles on shift, and [P] those that are stranded."""
    start, end, time, moves = episodes.start, episodes.end, episodes.time, outcome.moves
    assert start is not None and end is not None and time is not None
    assert episodes.place is not None and episodes.destination is not None
    of_row, of_arrival = owners(episodes.resource_start), owners(episodes.arrival_start)
    span = (end - start).max() / SECOND + 1

    def clock(episode: Offsets, times: Offsets) -> Floats:
        """The episodes lie one after another, so that one search serves all."""
        return episode * span + (times.clip(start[episode], end[episode]) - start[episode]) / SECOND

    is_lost, served = outcome.choice == SKIP, np.flatnonzero(outcome.choice != SKIP)
    losses = clock(of_arrival[is_lost], time[is_lost])

    def lost_within(since: Floats, until: Floats) -> Offsets:
        return np.maximum(np.searchsorted(losses, until) - np.searchsorted(losses, since), 0)

    # A vehicle is away before its shift, on a job, on a move and in a break, and idle in between.
    vehicles, first_row = np.arange(len(of_row)), episodes.resource_start
    opens = start[of_row] if episodes.shift_start is None else episodes.shift_start
    closes = clock(of_row, end[of_row] if episodes.shift_end is None else episodes.shift_end)
    breaks = np.zeros((len(vehicles), 0, 2), np.int64) if episodes.breaks is None else episodes.breaks
    resting, breaks = vehicles.repeat(breaks.shape[1]), breaks.reshape(-1, 2)
    drivers = first_row[of_arrival[served]] + outcome.choice[served]
    movers = first_row[moves["episode"]] + moves["resource"]
    absences: tuple[tuple[np.ndarray, ...], ...] = (
        (vehicles, start[of_row], opens, episodes.place),
        (drivers, jobs.leaves[served], jobs.ends[served], episodes.destination[served]),
        (movers, moves["time"], moves["arrives"], moves["destination"]),
        (resting, breaks[:, 0], breaks[:, 1], np.full(len(resting), -1)),
    )
    columns = [np.concatenate(column) for column in zip(*absences, strict=True)]
    row, leaves, returns, place = (column[np.lexsort((columns[1], columns[0]))] for column in columns)
    place = place[np.maximum.accumulate(np.where(place < 0, 0, np.arange(len(place))))]
    idle_since = np.maximum.accumulate(clock(of_row[row], returns) + row * span) - row * span
    is_last = np.append(row[1:] != row[:-1], True)
    idle_until = np.minimum(closes[row], np.where(is_last, np.inf, np.roll(clock(of_row[row], leaves), -1)))
    on_shift = lost_within(clock(of_row, opens), closes).sum()
    on_shift -= lost_within(*(clock(of_row[resting], edge) for edge in breaks.T)).sum()
    stranded = lost_within(idle_since + after, idle_until)
    return int(on_shift), np.bincount(place, stranded, len(episodes.place_ids)).astype(float)
