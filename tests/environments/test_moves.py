"""The rules of a move: in the engine, in the audit and in the bound."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import EARLIEST, LATEST, SECOND, SKIP
from matchwright.environments.audit import AuditError, audit
from matchwright.environments.interface import MOVE
from matchwright.environments.registry import make_environment
from matchwright.errors import InputError
from matchwright.policies.rollout import replay
from matchwright.problems import Problem
from tests.support.timed import random_rides, rides

MOVING = Problem("dispatch", max_wait=60, moves=True, move_every=100)
ROADS = [[0, 150, np.inf], [150, 0, 50], [50, 50, 0]]


def day_of(requests, shifts=None):
    day = rides(requests, [0], ROADS, cost=2 * (1 - np.eye(3)), shifts=shifts)
    return replace(day, end=day.start + 1000 * SECOND)


def moves_of(day, *moves):
    """From (second, vehicle, destination)."""
    made = np.zeros(len(moves), MOVE)
    for move, (second, vehicle, place) in zip(made, moves, strict=True):
        move["time"], move["resource"], move["destination"] = day.start[0] + second * SECOND, vehicle, place
    return made


def test_a_move_is_paid_at_once_and_counts_as_a_job_that_one_request_may_follow():
    day = day_of([(100, 1, 1, 10, 0), (110, 1, 1, 7, 5)])
    moves, both = moves_of(day, (0, 0, 1)), np.array([0, 0], np.int32)
    assert replay(day, MOVING, both).refused.all()
    outcome = replay(day, MOVING, both, moves)
    assert (outcome.choice.tolist(), outcome.value[0]) == ([0, SKIP], 8)
    assert audit(day, MOVING, outcome.choice, moves) == [8]
    with pytest.raises(AuditError, match="two unfinished jobs"):
        audit(day, MOVING, both, moves)


def test_a_tick_comes_before_a_request_of_the_same_moment():
    day = day_of([(100, 0, 0, 10, 5)])
    moves, choice = moves_of(day, (100, 0, 1)), np.array([0], np.int32)
    assert replay(day, MOVING, choice, moves).refused.all()
    with pytest.raises(AuditError, match="would pick up after 300"):
        audit(day, MOVING, choice, moves)


@pytest.mark.parametrize(
    ("moves", "shift", "fault"),
    [
        ([(50, 0, 1)], None, "no tick"),
        ([(1000, 0, 1)], None, "no tick"),
        ([(0, 0, 1), (100, 0, 2)], None, "not idle"),
        ([(0, 0, 0)], None, "there already"),
        ([(0, 0, 2)], None, "no route"),
        ([(0, 1, 1)], None, "no such vehicle"),
        ([(0, 0, 3)], None, "no such place"),
        ([(0, 0, 1)], (10, None), "has not begun"),
        ([(100, 0, 1)], (0, 100), "has ended"),
    ],
)
def test_an_illegal_move_is_refused(moves, shift, fault):
    day = day_of([(900, 0, 0, 1, 1)], shift and [shift])
    moves = moves_of(day, *moves)
    with pytest.raises(AuditError, match=fault):
        audit(day, MOVING, [SKIP], moves)
    if fault != "no tick":  # live, the caller says when a tick falls
        assert replay(day, MOVING, np.array([SKIP], np.int32), moves).value == [-2 * (len(moves) - 1)]


def test_moves_need_the_flag_and_a_price():
    day = day_of([(900, 1, 0, 5, 1)])
    free, moves = replace(day, travel_cost=0 * day.travel_cost), moves_of(day, (0, 0, 1))
    with pytest.raises(AuditError, match="dispatch allows no moves"):
        audit(day, Problem("dispatch", max_wait=60), [SKIP], moves)
    with pytest.raises(InputError, match="--empty-cost PER_HOUR"):
        make_environment(MOVING, free)
    for episode in (day, free):
        priced, choice = replace(MOVING, empty_cost=24), np.array([0], np.int32)
        assert replay(episode, priced, choice, moves).value == audit(episode, priced, choice, moves) == [4]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "matching", "max_wait": None}, "moves is a variant of dispatch"),
        ({"moves": False}, "Add --moves"),
        ({"move_every": 0}, "move-every 0 will not do"),
        ({"move_every": np.nan}, "move-every nan will not do"),
        ({"empty_cost": -1}, "empty-cost -1 is no cost"),
    ],
)
def test_settings_that_make_no_sense_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        replace(MOVING, **keys)


def optimum_with_moves(day, problem):
    """By trying everything. A vehicle is its place, and the ends of its last two jobs."""
    drive, cost, step = day.travel_duration * SECOND, day.travel_cost, int(problem.move_every * SECOND)
    events = [(time, -1) for time in range(day.start[0], day.time[-1] + 1, step)]
    events = sorted([*events, *zip(day.time.tolist(), itertools.count())])
    begins = [EARLIEST] * 2 if day.shift_start is None else day.shift_start
    ends = [LATEST] * 2 if day.shift_end is None else day.shift_end

    def options(number, vehicle, time, request):
        place, earlier, free = vehicle
        if not begins[number] <= time < ends[number]:
            return
        if request < 0 and free <= time:
            for to in {0, 1, 2} - {place}:
                if np.isfinite(drive[place, to]):
                    yield -cost[place, to], (to, 0, time + drive[place, to])
        if request >= 0 and earlier <= time:
            pick_up = max(time, free) + drive[place, day.origin[request]]
            if pick_up - time <= problem.max_wait * SECOND:
                after = (day.destination[request], free, pick_up + day.trip_duration[request] * SECOND)
                yield day.trip_value[request] - cost[place, day.origin[request]], after

    @cache
    def best(index, fleet):
        if index == len(events):
            return 0.0
        each = [[(0.0, one), *options(number, one, *events[index])] for number, one in enumerate(fleet)]
        return max(
            first + second + best(index + 1, (one, other))
            for (first, one), (second, other) in itertools.product(*each)
            if events[index][1] < 0 or one is fleet[0] or other is fleet[1]
        )

    return best(0, tuple((place, 0, 0) for place in day.place.tolist()))


def test_the_bound_allows_for_moves():
    gained, optima, bounds = 0, 0.0, 0.0
    for seed in range(40):
        day, still = random_rides(seed)[0], Problem("dispatch", max_wait=seed % 2)
        problem = replace(still, moves=True, move_every=2 + seed % 3)
        best, bound = optimum_with_moves(day, problem), solve_optima(day, problem)
        assert audit(day, problem, bound.choice)[0] <= best <= bound.value[0] + 1e-9
        gained += best > solve_optima(day, still).value[0]
        optima, bounds = optima + best, bounds + bound.value[0]
    assert gained >= 3 and bounds < 1.5 * optima
