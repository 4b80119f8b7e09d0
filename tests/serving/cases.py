"""Random episodes and policies of every kind, and the live calls that equal an episode."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, SECOND, UNTOLD, Extras, from_matrices, owners
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem

PROBLEMS = {
    "matching": Problem(),
    "weighted": Problem(),  # with uses other than 1
    "disposal": Problem(free_disposal=True),
    "pooled": Problem(pooled=True),
    "adwords": Problem("adwords"),
    "part-pay": Problem("adwords", part_pay=True),
    "coverage": Problem("coverage"),
}
CAPACITIES = [2, 1, 3, 1]
RETURNING, DISPATCH = Problem(returning=True), Problem("dispatch", max_wait=600)
BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_CHANGE = [datetime(2025, 3, 30, tzinfo=BERLIN), datetime(2025, 10, 26, tzinfo=BERLIN)]


def draw(kind, count, seed, arrivals=20, capacities=CAPACITIES, features=False):
    random, problem, size = np.random.default_rng(seed), PROBLEMS[kind], len(capacities)
    values = random.integers(-1, 20, (count, arrivals, size)) / 20  # coarse, so that there are ties
    uses = np.maximum(values, 0) if problem.kind == "adwords" else 1.0
    if kind == "weighted":
        uses = random.integers(0, 8, values.shape) / 4
    values = np.where(random.random(values.shape) < 0.6, values, np.nan)
    episodes = from_matrices(values, capacities, uses)
    if problem.pooled:
        episodes = replace(episodes, group=np.tile(np.array([0, -1, 0, 3], np.int32), count))
    if problem.kind == "coverage":
        episodes = replace(
            episodes,
            value=np.zeros_like(episodes.value),
            topic_ids=("jazz", "rock", "folk"),
            topics=np.tile(np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]], bool), (count, 1)),
            type_ids=("a", "b", "c"),
            arrival_type=random.integers(0, 3, count * arrivals).astype(np.int32),
            interests=np.array([[0.5, 0.2, 0.0], [0.1, 0.9, 0.4], [0.3, 0.3, 0.7]]),
        )
    if not features:
        return episodes

    def extras(rows, *names):
        numbers = random.normal(5, 3, (rows, len(names))).astype(np.float32)
        return Extras(names, np.where(random.random(numbers.shape) < 0.1, np.float32("nan"), numbers))

    return replace(
        episodes,
        resource_extras=extras(count * size, "rating"),
        arrival_extras=extras(count * arrivals, "age", "size"),
        edge_extras=extras(len(episodes.value), "distance"),
    )


def on_a_clock(episodes, midnights=None, seed=0):
    """The episodes as days in Berlin, busiest in the small hours. The second has a forecast of its own."""
    random, count = np.random.default_rng(seed), len(episodes)
    midnights = midnights or [datetime(2025, 1, 1 + day, tzinfo=BERLIN) for day in range(count)]
    start, end = (
        np.array([int((midnight + timedelta(days)).timestamp()) * SECOND for midnight in midnights])
        for days in (0, 1)
    )
    shares = np.sort(random.random((count, episodes.arrival_counts[0])) ** 2)
    time = start[:, None] + (shares * (end - start)[:, None]).astype(np.int64)
    stated = np.where(np.arange(count) == 1, 35.0, np.nan)
    clock = {"start": start, "end": end, "time": time.ravel(), "time_zone": BERLIN.key}
    return replace(episodes, forecast=np.full(count, UNTOLD), stated_forecast=stated, **clock)


def draw_jobs(count, seed, midnights=None):
    """Returning resources. The first works a shift, and a job takes from half to twice its estimate."""
    episodes, random = on_a_clock(draw("weighted", count, seed), midnights, seed), np.random.default_rng(seed)
    duration = random.integers(0, 30_000, len(episodes.value)).astype(float)
    shift_start, shift_end = np.full((count, 4), EARLIEST), np.full((count, 4), LATEST)
    shift_start[:, 0], shift_end[:, 0] = episodes.start + 3600 * SECOND, episodes.start + 40_000 * SECOND
    return replace(
        episodes,
        duration=duration,
        actual_duration=duration * random.choice([0.5, 1, 2], len(duration)),
        shift_start=shift_start.ravel(),
        shift_end=shift_end.ravel(),
    )


def draw_trips(count, seed):
    """Days of dispatch in one city. The first vehicle works only the middle of the day."""
    settings = GeneratorSettings(name="city", resources=5, arrivals=60)
    days = generate(settings, DISPATCH, 8, 0, "train").take(range(4 * seed, 4 * seed + count))
    shift_start, shift_end = np.full((count, 5), EARLIEST), np.full((count, 5), LATEST)
    third = (days.end - days.start) // 3
    shift_start[:, 0], shift_end[:, 0] = days.start + third, days.end - third
    stated = np.where(np.arange(count) == 1, 90.0, np.nan)
    return replace(days, shift_start=shift_start.ravel(), shift_end=shift_end.ravel(), stated_forecast=stated)


def written(moment):
    """A time as JSON holds it."""
    if moment in (EARLIEST, LATEST):
        return None
    return (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(moment))).isoformat()


def with_guard(policy, train, expert="greedy", rho=0.8, **settings):
    guard = make_guard(GuardSettings(rho=rho, **settings), fit_rule(expert, policy.problem, train), train)
    return guarded(policy, guard)


def random_networks(names, problem, train, guard=None):
    from matchwright.training.dispatch.training_set import DispatchTemplate
    from matchwright.training.matching.training_set import PolicyTemplate
    from matchwright.training.models import build_model, weights_of
    from matchwright.training.settings import NetworkSettings

    template = (
        DispatchTemplate(train, problem, 0)
        if problem == DISPATCH
        else PolicyTemplate(train, problem, guard, 0)
    )
    random = np.random.default_rng(0)
    for name in names:
        network = NetworkSettings(network=name, hidden=16)
        shapes = weights_of(build_model(template, network))
        spread = 0.12 if name == "price" else 0.4
        weights = {key: random.normal(0, spread, old.shape).astype(old.dtype) for key, old in shapes.items()}
        yield template.policy(network, weights)


def _features(extras, row):
    values = extras.values[row].tolist()
    return {
        name: None if np.isnan(value) else value for name, value in zip(extras.names, values, strict=True)
    }


def calls(episodes, episode):
    """The arguments of `start`, and of each `decide`. Edges come in the reverse order of the roster."""
    roster = episodes.roster(episode)
    rows = dict(zip(roster, range(*episodes.resource_start[episode : episode + 2]), strict=True))
    start = {
        "id": episodes.episode_ids[episode],
        "capacities": {name: float(episodes.capacity[row]) for name, row in rows.items()},
    }
    if episodes.resource_extras.names:
        start["features"] = {name: _features(episodes.resource_extras, row) for name, row in rows.items()}
    if episodes.has_clock:
        start["start"] = written(episodes.start[episode])
        if not np.isnan(episodes.stated_forecast[episode]):
            start["arrivals"] = int(episodes.stated_forecast[episode])
    if episodes.shift_start is not None:
        start["shifts"] = {
            name: [written(episodes.shift_start[row]), written(episodes.shift_end[row])]
            for name, row in rows.items()
        }
    if episodes.place is not None:
        start["places"] = {name: episodes.place_ids[episodes.place[row]] for name, row in rows.items()}
    arrivals = range(*episodes.arrival_start[episode : episode + 2])
    return start, [_arrival(episodes, roster, arrival) for arrival in arrivals]


def _arrival(episodes, roster, arrival):
    call = {"time": written(episodes.time[arrival])} if episodes.has_clock else {}
    if episodes.origin is not None:
        return call | {
            "origin": episodes.place_ids[episodes.origin[arrival]],
            "destination": episodes.place_ids[episodes.destination[arrival]],
            "value": float(episodes.trip_value[arrival]),
            "duration": float(episodes.trip_duration[arrival]),
        }
    rows = reversed(range(*episodes.edge_start[arrival : arrival + 2]))
    edges = {roster[episodes.edge_resource[row]]: row for row in rows}
    for field, column in (("edges", episodes.value), ("uses", episodes.use), ("duration", episodes.duration)):
        if column is not None:
            call[field] = {name: float(column[row]) for name, row in edges.items()}
    if episodes.arrival_type is not None:
        call["type"] = episodes.type_ids[episodes.arrival_type[arrival]]
    if episodes.arrival_extras.names:
        call["features"] = _features(episodes.arrival_extras, arrival)
        call["edge_features"] = {name: _features(episodes.edge_extras, row) for name, row in edges.items()}
    return call


def real_ends(episodes, episode):
    """For each arrival, by resource: when the job would really end. Empty where all go as expected."""
    roster, ends = episodes.roster(episode), []
    for arrival in range(*episodes.arrival_start[episode : episode + 2]):
        ends.append({})
        for row in range(*episodes.edge_start[arrival : arrival + 2]):
            if (
                episodes.actual_duration is not None
                and episodes.actual_duration[row] != episodes.duration[row]
            ):
                end = episodes.time[arrival] + round(episodes.actual_duration[row] * SECOND)
                ends[-1][roster[episodes.edge_resource[row]]] = written(end)
    return ends


def chosen_names(episodes, choices):
    """The ids of the chosen resources, with None for a skip."""
    rosters = [episodes.roster(episode) for episode in owners(episodes.arrival_start)]
    return [None if choice < 0 else roster[choice] for roster, choice in zip(rosters, choices, strict=True)]
