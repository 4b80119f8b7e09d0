"""What every policy that moves vehicles promises, and the flow that the rules solve."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.stats import poisson

from matchwright.data.arrays import NONE, SECOND, offsets
from matchwright.data.store import load_episodes
from matchwright.environments.audit import audit
from matchwright.environments.dispatch.state import VEHICLE, make_travel_matrix
from matchwright.environments.interface import Outcome
from matchwright.policies.dispatch.run import DispatchRun
from matchwright.policies.dispatch.slots import Demand, districts, fill_slots
from matchwright.policies.rollout import job_times, replay, rollout
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.policies.store import read_policy, save_policy
from tests.support.cities import (
    DISPATCH,
    MOVERS,
    MOVING,
    fitted,
    is_weekend,
    mornings,
    random_network,
    with_shifts,
)
from tests.support.timed import random_rides, rides

FIXTURE = Path(__file__).parents[2] / "fixtures" / "policy-v3"
DAYS = with_shifts(mornings(4, "test"))


@pytest.fixture(params=[*MOVERS, "unfitted"])
def policy(request):
    return fit_rule("planned", MOVING, None) if request.param == "unfitted" else fitted(request.param)


def test_the_audit_and_a_replay_accept_the_moves_and_find_the_same_values(policy):
    outcome = rollout(policy, DAYS)
    assert set(outcome.moves["episode"]) == {0, 1, 2, 3} and not outcome.refused.any()
    assert outcome.value.sum() == pytest.approx(outcome.gain.sum() - outcome.moves["cost"].sum())
    assert audit(DAYS, MOVING, outcome.choice, outcome.moves) == pytest.approx(outcome.value)
    assert replay(DAYS, MOVING, outcome.choice, outcome.moves).value.tolist() == outcome.value.tolist()
    assert np.nanmax(job_times(DAYS, MOVING, outcome.choice, outcome.moves).wait) <= MOVING.max_wait


def test_later_requests_and_other_days_change_no_earlier_move(policy):
    whole = rollout(policy, DAYS).take(DAYS, np.array([2]))
    for count in (0, 30, 70):
        kept = DAYS.arrival_start[2] + np.arange(count)
        other = DAYS.arrival_start[2] + np.arange(count, count + 20)
        day = DAYS.rearrange(np.array([2]), np.append(kept, other), offsets([count + 20]), ["a"])
        day.origin[count:], day.trip_value[count:] = 5, 99.0
        changed, until = rollout(policy, day), day.time[count]
        before, after = (one.moves[one.moves["time"] <= until].tolist() for one in (whole, changed))
        assert before == after and np.array_equal(changed.choice[:count], whole.choice[:count])
    assert before and changed.moves.tolist() != whole.moves.tolist()


def forecast_after(day, policy, hours):
    """Each place's share of the expected requests, and their count, so many hours into a day."""
    run, time = DispatchRun(policy, day), day.start[0] + hours * 3600 * SECOND
    run.job = run.make_jobs()
    run.tick(day.start[0])
    run.job["stop"] = np.searchsorted(day.time, time)
    run.advance(run.job)
    run.tick(time)
    rate = run.scorer.forecast.rate[:, 0]
    return rate / rate.sum(), rate.sum()


def test_the_forecast_goes_by_the_calendar_and_then_takes_a_holiday_for_a_weekend():
    train = mornings(20, "train")
    train = replace(train, origin=np.where(is_weekend(train.time), 5, 0).astype(np.int32))
    policy = random_network(MOVING, train)
    weekday = train.take([np.argmin(is_weekend(train.start))])
    holiday = replace(weekday, origin=weekday.origin + 5)
    assert forecast_after(holiday, policy, 0)[0][0] > 0.85 and forecast_after(weekday, policy, 1)[0][0] > 0.9
    assert forecast_after(holiday, policy, 1)[0][5] > 0.9

    quiet = weekday.rearrange(np.array([0]), np.zeros(0, int), offsets([0]), ["quiet"])
    assert forecast_after(quiet, policy, 1)[1] < 0.5 * forecast_after(weekday, policy, 1)[1]


def test_a_stored_policy_moves_alike_and_stays_put_where_moves_are_off(policy, tmp_path):
    save_policy(policy, tmp_path / "policy")
    stored = read_policy(tmp_path / "policy")
    assert rollout(stored, DAYS).moves.tolist() == rollout(policy, DAYS).moves.tolist()
    assert not len(rollout(stored.for_problem(DISPATCH), DAYS).moves)


@pytest.mark.parametrize("name", ["flow", "price"])
def test_the_fixture_moves_as_when_it_was_stored(name):
    expected = json.loads((FIXTURE / "moves/moves.json").read_text())[name]
    outcome = rollout(read_policy(FIXTURE / "moves" / name), load_episodes(FIXTURE / "dispatch"))
    assert outcome.moves[["time", "resource", "destination"]].tolist() == list(map(tuple, expected["moves"]))
    assert outcome.choice.tolist() == expected["choices"] and expected["moves"]


def test_outcomes_keep_their_moves_when_they_are_cut_and_joined():
    whole = rollout(fitted("planned"), DAYS)
    parts = [whole.take(DAYS, np.array(which)) for which in ([0], [1, 2], [3])]
    assert parts[1].moves.tolist() == rollout(fitted("planned"), DAYS.take([1, 2])).moves.tolist()
    assert Outcome.join(parts).moves.tolist() == whole.moves.tolist()


def test_a_policy_made_without_moves_makes_none_and_is_no_default_rival():
    still, moving = (rollout(fitted("supply").for_problem(one), DAYS) for one in (DISPATCH, MOVING))
    assert still.choice.tolist() == moving.choice.tolist() and not len(moving.moves)
    assert {"supply", "planned"} & set(suitable_rules(MOVING, DAYS)) == {"planned"}


@pytest.mark.parametrize("name", MOVERS)
def test_awkward_episodes_are_fitted_and_played_legally(name):
    for seed in range(6):
        day, problem = random_rides(seed)
        day, problem = replace(day, end=day.start + 24 * SECOND), replace(problem, moves=True, move_every=3)
        policy = random_network(problem, day) if name == "moving price" else fit_rule(name, problem, day)
        outcome = rollout(policy, day)
        assert audit(day, problem, outcome.choice, outcome.moves) == pytest.approx(outcome.value)


def test_quiet_places_within_half_a_wait_count_as_one():
    """Along a road, 100 seconds apart. The first has enough by itself, and the last is too far."""
    travel = make_travel_matrix(100.0 * abs(np.arange(5) - np.arange(5)[:, None]), None, 300)
    demand = Demand(np.array([2, 0.1, 0.3, 0.2, 0.1]), np.array([9.0, 16, 10, 10, 7]), 0)
    centre, pooled = districts(travel, demand)
    assert centre.tolist() == [0, 2, 2, 2, 4]
    assert pooled.requests == pytest.approx([2, 0, 0.6, 0, 0.1]) and pooled.fare[2] == pytest.approx(11)


@pytest.mark.parametrize("name", ["planned", "flow"])
def test_a_rule_drives_to_many_quiet_places_of_which_none_is_worth_it_alone(name):
    """Seven places get a fare of 10 every 10 minutes between them. The way there costs 3, and 10 minutes."""
    is_far = np.arange(8) == 7
    crossing = is_far != is_far[:, None]
    trips = [(600 * number, number % 7, (number + 1) % 7, 10, 600) for number in range(144)]
    day = rides(trips, [7], np.where(crossing, 600, 60) * (1 - np.eye(8)), 3 * crossing)
    day = replace(day, end=day.start + 86_400 * SECOND)
    assert np.mean(rollout(fit_rule(name, MOVING, day), day).choice == 0) > 0.5


@pytest.mark.parametrize("seed", range(12))
def test_slots_are_filled_as_well_as_by_a_linear_assignment(seed):
    random, places, hubs = np.random.default_rng(seed), 7, np.arange(4)
    vehicles = np.zeros(14, VEHICLE)
    vehicles["place"], vehicles["is_queued"] = random.integers(places, size=14), True
    vehicles["free"] = random.choice([0, 0, 0, 5, 50], 14)
    cost = random.uniform(0.5, 4, (places, places)) * (1 - np.eye(places))
    demand = Demand(random.uniform(0, 4, places), random.uniform(5, 15, places), 10)
    wanted = fill_slots(vehicles, np.int64(0), np.ones(cost.shape, np.int64), cost, hubs, demand)

    bound = np.bincount(vehicles["place"][vehicles["free"] == 5], minlength=places)
    start = vehicles["place"][vehicles["free"] == 0]
    slots = np.array(
        [demand.fare[hub] * poisson.sf(bound[hub] + np.arange(14), demand.requests[hub]) for hub in hubs]
    )
    gains = slots.ravel() - cost[start][:, hubs.repeat(14)]
    best = gains.clip(min=0)[linear_sum_assignment(gains.clip(min=0), maximize=True)].sum()
    end = np.where(wanted == NONE, vehicles["place"], wanted)[vehicles["free"] == 0]
    earned = sum(slots[hub, : np.sum(end == hub)].sum() for hub in hubs) - cost[start, end].sum()
    assert earned == pytest.approx(best) and np.all(wanted[vehicles["free"] > 0] == NONE)
